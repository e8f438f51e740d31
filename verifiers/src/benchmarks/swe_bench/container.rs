//! A container with no network and no host files. It ends when its owner does, even by `kill -9`.

use std::process::Stdio;
use std::time::{Duration, Instant};

use coevo_core::abi::Status;
use coevo_core::service::sandbox::Outcome;
use coevo_core::{Allowance, Error, Limits, Result, text};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use crate::benchmarks::host;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
    fn command(self) -> Command {
        let mut command = Command::new(if self == Self::Docker {
            "docker"
        } else {
            "podman"
        });
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// The `chosen` engine, or else the first that answers.
    pub async fn find(chosen: Option<Self>) -> Result<Self> {
        let mut causes = Vec::new();
        for engine in [Self::Docker, Self::Podman]
            .into_iter()
            .filter(|engine| chosen.is_none_or(|chosen| chosen == *engine))
        {
            match host::output(engine.command().arg("info")).await {
                Ok(_) => return Ok(engine),
                Err(error) => causes.push(text::cut(&error.cause, 200).into_owned()),
            }
        }
        Err(Error::input(format!("no container engine runs here: {}", causes.join("; ")))
            .hint("start Docker or Podman, or set `verifier.options.repositories` to a folder of local clones"))
    }
}

pub struct Container {
    engine: Engine,
    name: String,
    /// The container's first process reads this one's standard input, and exits when that closes.
    _anchor: Child,
}

fn lost(error: std::io::Error) -> Error {
    Error::outage(format!("the container engine failed: {error}"))
        .hint("check that it still runs, then resume")
}

impl Container {
    pub async fn start(engine: Engine, image: &str, limits: Limits) -> Result<Self> {
        let name = format!("coevo-{:016x}", rand::random::<u64>());
        let mut anchor = engine
            .command()
            .args([
                "run",
                "--rm",
                "-i",
                "--quiet",
                "--network=none",
                "--security-opt=no-new-privileges",
                "--pids-limit=4096",
            ])
            .args([
                &format!("--memory={}", limits.memory),
                "--name",
                &name,
                "--entrypoint=sh",
                "--",
                image,
            ])
            .args(["-c", "echo; cat >/dev/null"])
            .spawn()
            .map_err(lost)?;
        let started = match &mut anchor.stdout {
            Some(stdout) => stdout.read_u8().await.is_ok(),
            None => false,
        };
        if !started {
            let said = anchor.wait_with_output().await.map_err(lost)?.stderr;
            let said = String::from_utf8_lossy(&said);
            return Err(Error::outage(format!("the image `{image}` does not start: {}", text::cut(said.trim(), 800)))
                .hint("pull it yourself, or set `verifier.options.repositories` to work without containers"));
        }
        Ok(Self {
            engine,
            name,
            _anchor: anchor,
        })
    }

    pub async fn run(&self, script: &str, stdin: String, limits: Limits) -> Result<Outcome> {
        let (time, started) = (
            limits.allowance().time.max(Duration::from_millis(1)),
            Instant::now(),
        );
        let mut command = self.engine.command();
        command.args([
            "exec",
            "-i",
            &self.name,
            "timeout",
            "-s",
            "KILL",
            &format!("{:.3}", time.as_secs_f64()),
        ]);
        let mut child = command
            .args(["bash", "-c", script])
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .map_err(lost)?;
        let (input, output, mut printed) = (child.stdin.take(), child.stdout.take(), Vec::new());
        let write = async {
            // A script need not read all of its input.
            let _ = input?.write_all(stdin.as_bytes()).await;
            Some(())
        };
        let read = async {
            output?
                .take(limits.output)
                .read_to_end(&mut printed)
                .await
                .ok()
        };
        let finish = async {
            tokio::join!(write, read);
            child.wait().await
        };
        // The `timeout` inside is the guest's to replace, so the host keeps a clock too.
        let exit = tokio::time::timeout(time + Duration::from_secs(5), finish)
            .await
            .ok()
            .transpose()
            .map_err(lost)?;
        let (status, reason) = match exit {
            _ if printed.len() as u64 >= limits.output => {
                (Status::OverBudget, "it printed too much")
            }
            Some(exit) if exit.success() => (Status::Ok, ""),
            Some(_) if started.elapsed() < time => (Status::Error, "it failed"),
            _ => (Status::Timeout, "it ran out of time"),
        };
        if status == Status::Error {
            // An engine that has stopped fails every command, which says nothing of the candidate.
            host::output(self.engine.command().arg("info"))
                .await
                .map_err(|e| e.hint("start it again, then resume"))?;
        }
        let used = Allowance {
            fuel: 0,
            time: started.elapsed(),
        };
        Ok(Outcome {
            stdout: String::from_utf8_lossy(&printed).into(),
            used,
            ..Outcome::failed(status, reason)
        })
    }
}
