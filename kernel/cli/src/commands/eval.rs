//! `coevo eval`: score one harness, or the data's own reference solutions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::abi::Status;
use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result, text};
use coevo_run::task::Change;
use coevo_run::{DEFAULT_SEED, EvalOptions, Evaluated};
use serde_json::{Value, json};

use crate::app::App;
use crate::args::{MachineArgs, TaskArgs};
use crate::output::{self, count};

/// The most bytes shown of why an item failed.
const REASON_BYTES: usize = 600;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    task: TaskArgs,
    /// Score this harness: a file, a folder, or a run's folder for its best
    #[arg(long, value_name = "PATH")]
    harness: Option<PathBuf>,
    /// Which items to score
    #[arg(long, value_enum, default_value = "validation")]
    split: Part,
    /// Score the data's own reference solutions, to check a set-up
    #[arg(long, conflicts_with_all = ["harness", "ray"])]
    reference: bool,
    /// Write the benchmark's official predictions file
    #[arg(long, value_name = "FILE")]
    predictions: Option<PathBuf>,
    /// Fixes the splits and WebAssembly guests' random numbers
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SEED)]
    seed: u64,
    #[command(flatten)]
    machine: MachineArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Train,
    Validation,
    Test,
    All,
}

pub async fn main(args: Args, app: &App) -> Result<ExitCode> {
    if let Some(path) = args.predictions.as_ref().filter(|path| path.exists()) {
        return Err(Error::input(format!("`{}` already exists", path.display()))
            .hint("choose another `--predictions`"));
    }
    let context = app.context(&args.machine);
    let mut changes = Vec::new();
    if let Some(path) = &args.harness {
        changes.push(Change::path("harness", path)?);
    }
    let task = args.task.open(changes, &context)?;
    let options = EvalOptions {
        seed: args.seed,
        split: match args.split {
            Part::Train => Some(Split::Train),
            Part::Validation => Some(Split::Validation),
            Part::Test => Some(Split::Test),
            Part::All => None,
        },
        reference: args.reference,
        predictions: args.predictions.is_some(),
    };
    let evaluated = coevo_run::evaluate(&task, &options, &context).await?;
    app.console.clear();

    if let Some(path) = &args.predictions
        && let Some(predictions) = &evaluated.predictions
    {
        coevo_run::replace_file(path, predictions)?;
    }
    if args.json {
        output::print_json(&to_json(&evaluated))?;
    } else {
        output::print(&describe(&evaluated).join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn to_json(evaluated: &Evaluated) -> Value {
    let evaluation = &evaluated.evaluation;
    let mut items = Vec::new();
    for (item, verdict) in evaluated.items.iter().zip(&evaluation.verdicts) {
        items.push(json!({
            "id": item.id,
            "status": verdict.status,
            "score": verdict.score,
            "output": verdict.output,
            "feedback": verdict.feedback,
            "metrics": verdict.metrics,
        }));
    }
    json!({
        "score": evaluation.score(),
        "metrics": evaluation.metrics(),
        "usage": evaluation.usage(),
        "shared_process": evaluated.shared_process,
        "spend": evaluated.spend,
        "items": items,
    })
}

/// The score, the metrics, the first failure of each kind, the usage and the spend.
fn describe(evaluated: &Evaluated) -> Vec<String> {
    let Evaluated {
        items, evaluation, ..
    } = evaluated;
    let size = count(items.len() as u64, "item");
    let mut lines = vec![match evaluation.score() {
        None => format!("No score on {size}, because of the failures below."),
        score => format!("Score {} on {size}", output::score(score)),
    }];
    for (name, mean) in evaluation.metrics() {
        lines.push(format!("  {name} {}", output::score(Some(mean))));
    }

    let mut failures = BTreeMap::<Status, Vec<usize>>::new();
    for (index, verdict) in evaluation.verdicts.iter().enumerate() {
        if verdict.status != Status::Ok {
            failures.entry(verdict.status).or_default().push(index);
        }
    }
    for (status, indices) in failures {
        let failed = count(indices.len() as u64, "item");
        let first = indices[0];
        let id = &items[first].id;
        let reason = text::cut(evaluation.verdicts[first].feedback.trim(), REASON_BYTES);
        lines.push(format!(
            "{failed} ended with `{status}`, first {id}: {reason}"
        ));
    }

    if evaluated.shared_process {
        lines.push("The tests share a process with the code under test.".into());
    }
    if let Some(usage) = evaluation.usage().filter(|usage| usage.calls > 0.0) {
        lines.push(format!("Usage: {}", output::usage(&usage)));
    }
    if !evaluated.spend.roles.is_empty() {
        lines.push(format!("Spent: {}", output::spend(&evaluated.spend)));
    }
    lines
}
