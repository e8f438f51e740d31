//! The Python process that holds the SDK. Its program is `main.py`, which describes the lines
//! that pass between the two.
//!
//! The key goes to it on its standard input, and is masked in all that comes back.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::TrainingServer;
use coevo_core::text::cut;
use coevo_core::{Error, Result, lock};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio::sync::{mpsc, oneshot};

use super::Sdk;

/// The names and the sources of the modules beside `main.py`. Each imports only earlier ones.
const MODULES: [[&str; 2]; 4] = [
    ["failures", include_str!("failures.py")],
    ["sessions", include_str!("sessions.py")],
    ["weights", include_str!("weights.py")],
    ["operations", include_str!("operations.py")],
];
/// The only variables of coevo's environment that the helper gets, besides those of a proxy.
const VARIABLES: [&str; 4] = [
    "LD_LIBRARY_PATH",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
    "TINKER_PROJECT_ID",
];
/// They count in lower case too.
const PROXY_VARIABLES: [&str; 4] = ["ALL_PROXY", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];
/// The most bytes of a server's words that a message quotes.
const QUOTED_BYTES: usize = 1000;

/// One line from the helper.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Line {
    Answer {
        id: u64,
        result: Result<Value>,
    },
    /// For the user, such as that the server has no capacity just now.
    Notice(String),
    /// Why the helper ends.
    End(Error),
}

#[derive(Default)]
struct Calls {
    next_id: u64,
    /// Where the answer to each unfinished call goes.
    pending: HashMap<u64, oneshot::Sender<Result<Value>>>,
    /// Set once the helper has ended. Every call then fails with it.
    end: Option<Error>,
}

pub struct Helper {
    /// Dropping it closes the helper's input. The helper then frees what it holds on the server, and
    /// ends. It does the same if coevo is killed.
    input: mpsc::UnboundedSender<Value>,
    calls: Arc<Mutex<Calls>>,
}

impl Helper {
    pub fn start(sdk: &Sdk, server: &TrainingServer, progress: Arc<dyn Progress>) -> Result<Self> {
        let key = server.key.clone()?;
        let mut process = command(sdk, server).spawn().map_err(|error| {
            let python = sdk.python.display();
            Error::outage(format!("cannot start `{python}`: {error}")).hint("check that it runs")
        })?;
        let stdin = process.stdin.take().ok_or_else(ended)?;
        let stdout = process.stdout.take().ok_or_else(ended)?;
        tracing::info!(process = process.id(), "started the Tinker SDK's helper");

        let (input, lines) = mpsc::unbounded_channel();
        let helper = Self {
            input,
            calls: Arc::default(),
        };
        helper.send(json!({
            "packages": sdk.packages.to_string_lossy(),
            "modules": MODULES,
            "base_url": server.base_url,
            "model": server.model,
            "key": key,
            "patience": server.patience,
            "timeout": server.timeout,
        }));
        let reader = Reader {
            calls: helper.calls.clone(),
            key,
            progress,
        };
        tokio::spawn(write_lines(lines, stdin));
        tokio::spawn(reader.read_lines(stdout));
        Ok(helper)
    }

    /// Calls the method `operation` of `Server` in `operations.py`.
    pub async fn call<T: DeserializeOwned>(&self, operation: &str, arguments: Value) -> Result<T> {
        let (sender, answer) = oneshot::channel();
        let id = {
            let mut calls = lock(&self.calls);
            if let Some(end) = &calls.end {
                return Err(end.clone());
            }
            let id = calls.next_id;
            calls.next_id += 1;
            calls.pending.insert(id, sender);
            id
        };
        tracing::debug!(id, operation, "a request goes to the Tinker SDK");
        self.send(json!({ "id": id, "operation": operation, "arguments": arguments }));
        let value = answer.await.map_err(|_| ended())??;
        serde_json::from_value(value).map_err(|_| malformed(operation))
    }

    pub fn has_ended(&self) -> bool {
        lock(&self.calls).end.is_some()
    }

    fn send(&self, line: Value) {
        // This fails only if the helper has ended, and the reader tells the caller that.
        let _ = self.input.send(line);
    }
}

fn command(sdk: &Sdk, server: &TrainingServer) -> Command {
    let is_passed = |name: &str| {
        let is_of_proxy = PROXY_VARIABLES.contains(&name.to_uppercase().as_str());
        VARIABLES.contains(&name) || (is_of_proxy && !server.is_loopback)
    };
    let variables = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed));
    let mut command = Command::new(&sdk.python);
    command
        // It imports only the standard library and the pinned packages.
        .args(["-I", "-S", "-c", include_str!("main.py")])
        .env_clear()
        .envs(variables)
        .env("TINKER_TELEMETRY", "0")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        // Its own process group keeps Ctrl-C from it.
        .process_group(0);
    command
}

/// Writes from a task of its own, so that a caller who gives up leaves no half of a line.
async fn write_lines(mut lines: mpsc::UnboundedReceiver<Value>, mut stdin: ChildStdin) {
    while let Some(line) = lines.recv().await {
        if stdin
            .write_all(format!("{line}\n").as_bytes())
            .await
            .is_err()
        {
            return;
        }
    }
}

struct Reader {
    calls: Arc<Mutex<Calls>>,
    key: Option<String>,
    progress: Arc<dyn Progress>,
}

impl Reader {
    /// Hands each answer to its caller, until the helper ends.
    async fn read_lines(self, stdout: ChildStdout) {
        let mut lines = BufReader::new(stdout).lines();
        let end = loop {
            let Ok(Some(line)) = lines.next_line().await else {
                break ended();
            };
            match serde_json::from_str(&line) {
                Ok(Line::Answer { id, result }) => {
                    if let Some(caller) = lock(&self.calls).pending.remove(&id) {
                        // Sending fails only where the caller has gone.
                        let _ = caller.send(result.map_err(|error| self.masked(error)));
                    }
                }
                Ok(Line::Notice(text)) => self.progress.warn(&self.quoted(&text)),
                Ok(Line::End(error)) => break self.masked(error),
                Err(_) => break ended(),
            }
        };
        let mut calls = lock(&self.calls);
        for (_, caller) in calls.pending.drain() {
            let _ = caller.send(Err(end.clone()));
        }
        calls.end = Some(end);
    }

    fn masked(&self, error: Error) -> Error {
        Error {
            cause: self.quoted(&error.cause),
            ..error
        }
    }

    /// `text` without the key, which a server may repeat.
    fn quoted(&self, text: &str) -> String {
        let masked = match &self.key {
            Some(key) => text.replace(key, "[key]"),
            None => text.into(),
        };
        cut(&masked, QUOTED_BYTES).to_string()
    }
}

fn ended() -> Error {
    Error::outage("the process that holds the Tinker SDK has ended")
        .hint("check that the machine has memory to spare, and try again")
}

pub fn malformed(operation: &str) -> Error {
    Error::outage(format!(
        "the Tinker-API server's answer to `{operation}` is malformed"
    ))
    .hint("check that the server's version is one that `docs/tinker.md` names")
}
