//! A Docker or Podman container with none of the host's files, and by default no network.
//!
//! It ends when coevo does, even if coevo is killed.

use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use coevo_core::abi::Status;
use coevo_core::service::sandbox::Outcome;
use coevo_core::{Allowance, Error, Limits, Result, text};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, Command};

use super::image::Image;
use crate::benchmarks::host;

/// Docker 20.10 has each of these, and so does Podman.
const RUN_FLAGS: [&str; 4] = [
    "--rm",
    "-i",
    "--security-opt=no-new-privileges",
    "--pids-limit=4096",
];
/// The container's first process. It prints a line once it runs, and then waits for the end of its
/// standard input.
const KEEP_ALIVE: &str = "echo; cat >/dev/null";
/// How long the host waits beyond a script's time limit for the container to end the script.
const GRACE: Duration = Duration::from_secs(5);
/// The most bytes of an engine's message that an error quotes, for `info` and for `run`.
const INFO_ERROR_BYTES: usize = 200;
const RUN_ERROR_BYTES: usize = 800;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    fn program(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    fn command(self) -> Command {
        let mut command = Command::new(self.program());
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// Fails unless the engine answers.
    async fn ping(self) -> Result<()> {
        host::output(self.command().arg("info")).await?;
        Ok(())
    }

    /// The `chosen` engine, or else the first that answers.
    pub async fn find(chosen: Option<Self>) -> Result<Self> {
        let engines = match chosen {
            Some(engine) => vec![engine],
            None => vec![Self::Docker, Self::Podman],
        };
        let mut causes = Vec::new();
        for engine in engines {
            match engine.ping().await {
                Ok(()) => return Ok(engine),
                Err(error) => causes.push(text::cut(&error.cause, INFO_ERROR_BYTES).into_owned()),
            }
        }
        let cause = format!("no container engine runs here: {}", causes.join("; "));
        Err(Error::input(cause).hint(
            "start Docker or Podman, \
             or set `verifier.options.repositories` to a folder of local clones",
        ))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    None,
    /// Whatever the engine gives a container, as under the official harness.
    EnginesDefault,
}

pub struct Container {
    engine: Engine,
    name: String,
    /// The engine's `run` command. Its standard input closes when this is dropped or coevo dies,
    /// and that ends the container.
    _keep_alive: Child,
}

fn engine_failed(error: std::io::Error) -> Error {
    Error::outage(format!("the container engine failed: {error}")).hint("check that it still runs")
}

impl Container {
    pub async fn start(
        engine: Engine,
        image: &Image,
        network: Network,
        limits: Limits,
    ) -> Result<Self> {
        let name = format!("coevo-{:016x}", rand::random::<u64>());
        tracing::debug!(engine = engine.program(), name, "starting a container");
        let mut command = engine.command();
        command.arg("run").args(RUN_FLAGS);
        if network == Network::None {
            command.arg("--network=none");
        }
        if let Some(platform) = image.platform() {
            command.arg(format!("--platform={platform}"));
        }
        let mut keep_alive = command
            .arg(format!("--memory={}", limits.memory))
            .args(["--name", &name, "--entrypoint=sh"])
            .args(["--", &image.name, "-c", KEEP_ALIVE])
            .spawn()
            .map_err(engine_failed)?;
        // The progress of a pull goes to standard error, and would block on a full pipe.
        let message = tokio::spawn(read_end(keep_alive.stderr.take()));
        let has_started = match &mut keep_alive.stdout {
            Some(stdout) => stdout.read_u8().await.is_ok(),
            None => false,
        };
        if !has_started {
            keep_alive.wait().await.map_err(engine_failed)?;
            let message = message.await?;
            let cause = format!("the image `{}` does not start: {message}", image.name);
            return Err(Error::outage(cause).hint(
                "pull it yourself, \
                 or set `verifier.options.repositories` to work without containers",
            ));
        }
        Ok(Self {
            engine,
            name,
            _keep_alive: keep_alive,
        })
    }

    /// Runs a Bash script in the container, within the time and output of `limits`.
    pub async fn run(&self, script: &str, stdin: String, limits: Limits) -> Result<Outcome> {
        // To `timeout`, zero means no limit.
        let time = limits.allowance().time.max(Duration::from_millis(1));
        let started = Instant::now();
        let child = self
            .engine
            .command()
            .args(["exec", "-i", &self.name])
            .args(["timeout", "-s", "KILL"])
            .arg(format!("{:.3}", time.as_secs_f64()))
            .args(["bash", "-c", script])
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map_err(engine_failed)?;
        let mut printed = Vec::new();
        let finished = communicate(child, &stdin, &mut printed, limits.output);
        // A guest can replace the `timeout` in its container, so the host keeps a clock too.
        let exit = match tokio::time::timeout(time + GRACE, finished).await {
            Ok(exit) => Some(exit.map_err(engine_failed)?),
            Err(_) => None,
        };
        let outcome = match exit {
            _ if printed.len() as u64 >= limits.output => {
                Outcome::failed(Status::OverBudget, "it printed too much")
            }
            Some(exit) if exit.success() => Outcome {
                reason: None,
                ..Outcome::failed(Status::Ok, "")
            },
            Some(_) if started.elapsed() < time => {
                // Every command fails once the engine has stopped, and that is not a verdict.
                let answer = self.engine.ping().await;
                answer.map_err(|e| e.hint("start it again"))?;
                Outcome::failed(Status::Error, "it failed")
            }
            _ => Outcome::failed(Status::Timeout, "it ran out of time"),
        };
        let used = Allowance {
            fuel: 0,
            time: started.elapsed(),
        };
        Ok(Outcome {
            stdout: String::from_utf8_lossy(&printed).into(),
            used,
            ..outcome
        })
    }
}

/// Reads `stderr` until it closes, and gives its last bytes, which hold any error.
async fn read_end(stderr: Option<ChildStderr>) -> String {
    let mut end = Vec::new();
    if let Some(mut stderr) = stderr {
        while stderr.read_buf(&mut end).await.is_ok_and(|count| count > 0) {
            end.drain(..end.len().saturating_sub(RUN_ERROR_BYTES));
        }
    }
    String::from_utf8_lossy(&end).trim().into()
}

/// Sends `input` to `child`, reads up to `max_bytes` of its output into `printed`, and waits.
async fn communicate(
    mut child: Child,
    input: &str,
    printed: &mut Vec<u8>,
    max_bytes: u64,
) -> std::io::Result<ExitStatus> {
    let stdin = child.stdin.take();
    let stdout = child.stdout.take();
    // Errors on the pipes are ignored, because a script may close either before its end.
    let write = async {
        if let Some(mut stdin) = stdin {
            let _ = stdin.write_all(input.as_bytes()).await;
        }
    };
    let read = async {
        if let Some(stdout) = stdout {
            let _ = stdout.take(max_bytes).read_to_end(printed).await;
        }
    };
    tokio::join!(write, read);
    child.wait().await
}
