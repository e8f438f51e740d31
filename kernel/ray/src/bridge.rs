//! The Python process that holds the connection to Ray. Its program is `bridge.py`.
//!
//! Each job goes to it as a line with a number, and each answer comes back as a line with that
//! number, in any order. The first line that it writes says whether it could connect.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use coevo_core::{Error, Result, lock};
use coevo_run::json::parse_deep;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::oneshot;

use crate::job::{Job, Scored};

type Answer = Result<Vec<Scored>>;
/// Where the answer to each unfinished job goes, by its number. It is `None` once the bridge ends.
type Pending = Mutex<Option<HashMap<u64, oneshot::Sender<Answer>>>>;

#[derive(Deserialize)]
struct AnswerLine {
    id: u64,
    answer: Answer,
}

pub struct Bridge {
    input: tokio::sync::Mutex<ChildStdin>,
    pending: Arc<Pending>,
    next_id: AtomicU64,
    _process: Child,
}

impl Bridge {
    /// Connects to the cluster at `address`, with the `ray` package of the `python3` on PATH.
    pub async fn open(address: &str) -> Result<Self> {
        let started = Instant::now();
        let mut process = spawn(address)?;
        let input = process.stdin.take().ok_or_else(connection_lost)?;
        let output = process.stdout.take().ok_or_else(connection_lost)?;
        let mut lines = BufReader::new(output).lines();
        let greeting = next_answer(&mut lines).await.ok_or_else(connection_lost)?;
        greeting.answer?;
        tracing::info!(
            milliseconds = started.elapsed().as_millis(),
            "connected to Ray"
        );

        let pending = Arc::new(Pending::new(Some(HashMap::new())));
        tokio::spawn(deliver_answers(lines, pending.clone()));
        Ok(Self {
            input: tokio::sync::Mutex::new(input),
            pending,
            // The greeting was number 0.
            next_id: AtomicU64::new(1),
            _process: process,
        })
    }

    /// Runs `job` on some node.
    pub async fn run(&self, job: &Job) -> Answer {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let started = Instant::now();
        tracing::debug!(job = id, items = job.assignments.len(), "a job goes to Ray");
        let answer = self.send(id, job).await;
        let milliseconds = started.elapsed().as_millis();
        match &answer {
            Ok(results) => {
                let exchanges: usize = results.iter().map(|scored| scored.exchanges.len()).sum();
                tracing::debug!(
                    job = id,
                    exchanges,
                    milliseconds,
                    "a job came back from Ray"
                );
            }
            // The cause may quote a node's output, so only its kind is logged.
            Err(error) => {
                tracing::warn!(job = id, kind = ?error.kind, milliseconds, "a job failed on Ray");
            }
        }
        answer
    }

    async fn send(&self, id: u64, job: &Job) -> Answer {
        let (sender, receiver) = oneshot::channel();
        match lock(&self.pending).as_mut() {
            Some(pending) => pending.insert(id, sender),
            None => return Err(connection_lost()),
        };
        let line = format!("{id} {}\n", json!(job));
        let written = self.input.lock().await.write_all(line.as_bytes()).await;
        written.map_err(|_| connection_lost())?;
        receiver.await.map_err(|_| connection_lost())?
    }
}

fn spawn(address: &str) -> Result<Child> {
    Command::new("python3")
        .args(["-c", include_str!("bridge.py"), address])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        // Its own process group keeps Ctrl-C from it. It ends when its input closes.
        .process_group(0)
        .spawn()
        .map_err(|e| {
            Error::input(format!("cannot start `python3` for `--ray`: {e}"))
                .hint("activate the environment that has Ray")
        })
}

/// The next answer, unless the bridge has ended or has written something else.
async fn next_answer(lines: &mut Lines<BufReader<ChildStdout>>) -> Option<AnswerLine> {
    let line = lines.next_line().await.ok()??;
    parse_deep(&line).ok()
}

/// Hands each answer to the job that waits for it, until the bridge ends.
async fn deliver_answers(mut lines: Lines<BufReader<ChildStdout>>, pending: Arc<Pending>) {
    while let Some(AnswerLine { id, answer }) = next_answer(&mut lines).await {
        if let Some(pending) = lock(&pending).as_mut()
            && let Some(sender) = pending.remove(&id)
        {
            // Sending fails only where the caller has gone, and so needs no answer.
            let _ = sender.send(answer);
        }
    }
    // Dropping the senders tells each unfinished job that the connection was lost.
    let unfinished = lock(&pending).take().unwrap_or_default();
    tracing::info!(
        unfinished_jobs = unfinished.len(),
        "the connection to Ray ended"
    );
}

fn connection_lost() -> Error {
    Error::outage("the connection to Ray was lost").hint("check the cluster with `ray status`")
}
