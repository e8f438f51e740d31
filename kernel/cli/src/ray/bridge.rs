//! The Python process that holds the connection to Ray.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use coevo_core::{Error, Result, lock};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, Command};
use tokio::sync::oneshot;

use super::job::{Done, Job};

type Answer = Result<Vec<Done>>;
/// The jobs that have been sent, by number. It is unset once the bridge has ended.
type Sent = Mutex<Option<HashMap<u64, oneshot::Sender<Answer>>>>;

#[derive(Deserialize)]
struct Line {
    id: u64,
    answer: Answer,
}

pub struct Bridge {
    jobs: tokio::sync::Mutex<ChildStdin>,
    sent: Arc<Sent>,
    count: AtomicU64,
    _process: Child,
}

impl Bridge {
    /// Connects to the cluster at `address`, with the `ray` package of the `python3` on PATH.
    pub async fn open(address: &str) -> Result<Self> {
        let mut command = Command::new("python3");
        command
            .args(["-c", include_str!("bridge.py"), address])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        // It ends when its input closes, so Ctrl-C need not reach it.
        let mut process = command.process_group(0).spawn().map_err(|e| {
            Error::input(format!("cannot start `python3` for `--ray`: {e}"))
                .hint("activate the environment that has Ray")
        })?;
        let (Some(jobs), Some(answers)) = (process.stdin.take(), process.stdout.take()) else {
            return Err(lost());
        };
        let mut answers = BufReader::new(answers).lines();
        let greeting = answers.next_line().await.ok().flatten().ok_or_else(lost)?;
        serde_json::from_str::<Line>(&greeting)
            .map_err(|_| lost())?
            .answer?;

        let sent = Arc::new(Sent::new(Some(HashMap::new())));
        let waiting = sent.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = answers.next_line().await
                && let Ok(Line { id, answer }) = crate::output::parse_deep(&line)
            {
                if let Some(waiter) = lock(&waiting)
                    .as_mut()
                    .and_then(|waiting| waiting.remove(&id))
                {
                    let _ = waiter.send(answer);
                }
            }
            lock(&waiting).take();
        });
        Ok(Self {
            jobs: jobs.into(),
            sent,
            count: AtomicU64::new(1),
            _process: process,
        })
    }

    pub async fn run(&self, job: &Job) -> Answer {
        let id = self.count.fetch_add(1, Ordering::Relaxed);
        let (waiter, answer) = oneshot::channel();
        lock(&self.sent)
            .as_mut()
            .ok_or_else(lost)?
            .insert(id, waiter);
        let line = format!("{id} {}\n", json!(job));
        self.jobs
            .lock()
            .await
            .write_all(line.as_bytes())
            .await
            .map_err(|_| lost())?;
        answer.await.map_err(|_| lost())?
    }
}

fn lost() -> Error {
    Error::outage("the connection to Ray was lost").hint("check the cluster with `ray status`")
}
