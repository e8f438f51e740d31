//! Runs untrusted SQL in the native sandbox, with the `sqlite3` module of the task's Python.
//!
//! Each query gets a fresh process that runs `driver.py`, and that can read one database and
//! nothing else of the benchmark. So a candidate's query never shares a process with the reference.

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use coevo_core::abi::Status;
use coevo_core::service::sandbox::{Command, Job, NoHost, Outcome, Program, Sandbox};
use coevo_core::{Error, ErrorKind, Limits, Result, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::database;
use crate::benchmarks::cores;
use crate::kinds::reason;

/// The driver holds a query to its limits. The sandbox's own limits catch what the driver cannot
/// interrupt, and are higher by these amounts, which leave room for Python itself.
const PYTHON_SECONDS: f64 = 2.0;
const PYTHON_MEMORY: u64 = 128 << 20;
/// The most bytes in the driver's reply. A full table fits even if JSON escapes all of its text.
const REPLY_BYTES: u64 = 8 << 20;
const ERROR_BYTES: usize = 400;

/// One query runs on each core, so that a time limit means the same however many items are in
/// flight.
static FREE_CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores()));

pub struct Query<'a> {
    pub sandbox: &'a dyn Sandbox,
    /// The database, by its canonical path.
    pub file: &'a Path,
    pub text: &'a str,
    pub time: Duration,
    pub memory: u64,
}

/// What came of a query.
pub struct Finished<T> {
    /// The error says why the query failed.
    pub result: Result<T, String>,
    pub time: Duration,
    /// Whether its process died, which only a hostile query or a failing machine can cause.
    pub crashed: bool,
}

/// The first rows of a result, as the `sql` tool returns them.
#[derive(Serialize, Deserialize)]
pub struct Table {
    columns: Vec<String>,
    rows: Vec<Vec<Value>>,
    truncated: bool,
}

/// The distinct rows of a result. Two results with the same set of rows have equal values.
#[derive(PartialEq, Deserialize)]
pub struct RowSet {
    pub count: usize,
    sha256: String,
}

/// The form in which the driver is to return the rows.
#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum Want {
    Table { max_rows: usize, max_bytes: usize },
    RowSet { max_rows: Option<usize> },
}

/// What the driver prints.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply<T> {
    Done(T),
    /// SQLite refused the query, with this message.
    Failed(String),
    /// The query reached a limit.
    Stopped(Status),
    /// The database cannot be opened, whatever the query.
    Unopened(String),
}

impl Query<'_> {
    pub async fn table(&self, max_rows: usize, max_bytes: usize) -> Result<Finished<Table>> {
        self.run(Want::Table {
            max_rows,
            max_bytes,
        })
        .await
    }

    /// The query is stopped once it has given more than `max_rows` distinct rows.
    pub async fn row_set(&self, max_rows: Option<usize>) -> Result<Finished<RowSet>> {
        self.run(Want::RowSet { max_rows }).await
    }

    async fn run<T: DeserializeOwned>(&self, want: Want) -> Result<Finished<T>> {
        let _core = FREE_CORES.acquire().await;
        let outcome = self.sandbox.run(self.job(want), Arc::new(NoHost)).await?;
        tracing::debug!(status = %outcome.status, time = ?outcome.used.time, "ran an SQL query");
        let reply = match outcome.status {
            Status::Ok => {
                serde_json::from_str(&outcome.stdout).unwrap_or(Reply::Stopped(Status::Error))
            }
            status => Reply::Stopped(status),
        };
        let crashed = matches!(reply, Reply::Stopped(Status::Error));
        let result = match reply {
            Reply::Done(rows) => Ok(rows),
            Reply::Failed(message) => Err(text::cut(&message, ERROR_BYTES).into()),
            Reply::Stopped(status) => Err(self.why_stopped(status, &outcome)),
            Reply::Unopened(message) => return Err(Error::unreadable(self.file, message)),
        };
        Ok(Finished {
            result,
            time: outcome.used.time.min(self.time),
            crashed,
        })
    }

    fn job(&self, want: Want) -> Job {
        let request = json!({
            "uri": database::uri(self.file),
            "query": self.text,
            "want": want,
            "seconds": self.time.as_secs_f64(),
            "memory": self.memory,
        });
        // `-I` and `-S` keep the task's packages out, and make Python start sooner.
        let argv = ["python", "-I", "-S", "-c", include_str!("driver.py")];
        let command = Command {
            argv: argv.map(String::from).into(),
            stdin: request.to_string(),
            readable: vec![self.file.into()],
            ..Command::default()
        };
        let limits = Limits {
            // Only time limits a query.
            fuel: u64::MAX,
            seconds: self.time.as_secs_f64() + PYTHON_SECONDS,
            memory: self.memory.saturating_add(PYTHON_MEMORY),
            output: REPLY_BYTES,
            ..Limits::default()
        };
        Job {
            program: Program::Command(command),
            limits,
            seed: 0,
            backend: None,
        }
    }

    fn why_stopped(&self, status: Status, outcome: &Outcome) -> String {
        match status {
            Status::Timeout => format!("it ran for more than {:.0} s", self.time.as_secs_f64()),
            Status::OutOfMemory => format!("it needed more than {} MiB", self.memory >> 20),
            _ if outcome.status == Status::Ok => "its result cannot be read".into(),
            _ => text::cut(&reason(outcome), ERROR_BYTES).into(),
        }
    }
}

/// Fails unless a query can read `file` on this machine, so that no candidate is blamed for that.
pub async fn check(sandbox: &dyn Sandbox, file: &Path, limits: Limits) -> Result<()> {
    let query = Query {
        sandbox,
        file,
        text: "SELECT count(*) FROM sqlite_master",
        time: limits.allowance().time,
        memory: limits.memory,
    };
    let finished = query.row_set(None).await.map_err(|error| {
        let error = error.context("`bird` runs its queries in the native sandbox");
        match error.kind {
            // The sandbox's own hint offers WebAssembly, which would not help here.
            ErrorKind::Outage => {
                error.hint("on Linux, install bubblewrap; `coevo doctor` says what works here")
            }
            _ => error,
        }
    })?;
    match finished.result {
        Ok(_) => Ok(()),
        Err(cause) => Err(Error::input(format!(
            "native Python cannot query `{}`: {cause}",
            file.display()
        ))
        .hint("set `sandbox.python` to a Python that has a recent `sqlite3` module")),
    }
}
