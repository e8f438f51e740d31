//! `coevo api`: one call of the Python API. It is private, and speaks lines of JSON.
//!
//! The first line that it reads is the [`Request`]. It then writes events, and requests to the
//! caller's scorer, and ends with one line that holds its result, its error, or both.

mod events;
mod scorer;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result};
use coevo_journal::Store;
use coevo_run::task::{self, Draft};
use coevo_run::{Cancel, Context, EvalOptions, RunResult, Subject, export};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader, Lines, Stdin};

use self::events::Events;
use self::scorer::{Scored, Scorer};
use super::eval;
use crate::app::App;
use crate::args::MachineArgs;
use crate::output;
use crate::summary::Summary;

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Request {
    Optimize { work: Work, out: Option<PathBuf> },
    Evaluate { work: Work, split: Option<Split> },
    Load(PathBuf),
    Candidates(PathBuf),
    Verdicts(PathBuf),
}

/// A task, and how this machine is to work on it.
#[derive(Deserialize)]
struct Work {
    draft: Draft,
    seed: u64,
    workers: u16,
    device: String,
    cache: Option<PathBuf>,
}

/// A later line from the caller.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Message {
    Scored(Scored),
    Cancel,
}

/// Work that was cut short has both.
struct Response {
    result: Value,
    error: Option<Error>,
}

impl From<Value> for Response {
    fn from(result: Value) -> Self {
        Self {
            result,
            error: None,
        }
    }
}

pub async fn main(app: &App) -> Result<ExitCode> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let first = lines.next_line().await.ok().flatten().unwrap_or_default();
    let scorer = Arc::new(Scorer::default());
    let mut context = app.context(&MachineArgs::default());
    let events = Arc::new(Events::default());
    context.progress = events.clone();
    context.hooks.push(events);
    context.score_function = Some(scorer.clone());
    tokio::spawn(listen(lines, scorer, context.cancel.clone()));

    let response = respond(&first, context).await;
    let Response { result, error } = response.unwrap_or_else(|error| Response {
        result: Value::Null,
        error: Some(error),
    });
    let error = error.as_ref().map(output::error_json);
    send(&json!({"result": result, "error": error}));
    Ok(ExitCode::SUCCESS)
}

fn send(line: &Value) {
    // With the caller gone, `listen` cancels the work.
    let _ = output::print_raw(&line.to_string());
}

/// Follows the caller's later lines. A caller that has gone cancels the work too.
async fn listen(mut lines: Lines<BufReader<Stdin>>, scorer: Arc<Scorer>, cancel: Cancel) {
    while let Ok(Some(line)) = lines.next_line().await {
        match serde_json::from_str(&line) {
            Ok(Message::Scored(scored)) => scorer.deliver(scored),
            Ok(Message::Cancel) | Err(_) => cancel.cancel(),
        }
    }
    cancel.cancel();
}

async fn respond(line: &str, context: Context) -> Result<Response> {
    let request = serde_json::from_str(line).map_err(|e| task::explain(&e.to_string()))?;
    let rows = |rows| Response::from(Value::Array(rows));
    match request {
        Request::Optimize { work, out } => {
            let context = work.within(context);
            let ending = coevo_run::optimize(&work.draft, work.seed, out.as_deref(), &context);
            let ending = ending.await?;
            Ok(Response {
                result: describe(&ending.result),
                error: ending.error,
            })
        }
        Request::Evaluate { work, split } => evaluate(&work, split, &work.within(context)).await,
        Request::Load(run) => load(&run),
        Request::Candidates(run) => export::candidate_rows(&Store::read_only(&run)?).map(rows),
        Request::Verdicts(run) => export::verdict_rows(&Store::read_only(&run)?).map(rows),
    }
}

impl Work {
    fn within(&self, mut context: Context) -> Context {
        context.machine.workers = self.workers;
        context.machine.device = self.device.clone();
        context.cache = self.cache.clone();
        context
    }
}

fn describe(result: &RunResult) -> Value {
    json!({
        "folder": result.folder.to_string_lossy(),
        "report": result,
        "summary": Summary(result).to_string().trim_end(),
    })
}

fn load(run: &Path) -> Result<Response> {
    let result = RunResult::open(run)?;
    if result.record.is_training() {
        let run = run.display();
        let cause = format!("`{run}` is a training run, which has no best harness");
        return Err(Error::input(cause).hint(format!("`coevo report {run} --json` reads it")));
    }
    Ok(describe(&result).into())
}

async fn evaluate(work: &Work, split: Option<Split>, context: &Context) -> Result<Response> {
    let folder = tempfile::tempdir().map_err(|e| Error::unwritable(&std::env::temp_dir(), e))?;
    let task = work.draft.write(folder.path(), context)?;
    let options = EvalOptions {
        split,
        reference: false,
        predictions: false,
        mistakes: EvalOptions::DEFAULT_MISTAKES,
        save_replies: false,
    };
    let evaluated = coevo_run::evaluate(&Subject::of(task, work.seed), &options, context).await?;
    let result = json!({
        "report": eval::json::report(&evaluated),
        "summary": eval::text::describe(&evaluated).join("\n"),
    });
    Ok(Response {
        result,
        error: evaluated.unfinished.map(|unfinished| unfinished.error),
    })
}
