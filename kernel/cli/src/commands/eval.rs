//! `coevo eval`: score one harness, or the data's own reference solutions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::abi::Status;
use coevo_core::evaluate::Evaluation;
use coevo_core::json::Json;
use coevo_core::service::progress::Progress;
use coevo_core::service::verifier::Split;
use coevo_core::spend::Spend;
use coevo_core::unanswered::Unanswered;
use coevo_core::{Error, Result, text};
use coevo_run::task::Change;
use coevo_run::{DEFAULT_SEED, EvalOptions, Evaluated, Unfinished};
use indicatif::HumanCount;
use serde::Serialize;
use serde_json::{Value, json};

use crate::app::{App, add_hint};
use crate::args::{CacheArgs, MachineArgs, TaskArgs};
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
    #[command(flatten)]
    cache: CacheArgs,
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
    let context = app.context_with_cache(&args.machine, &args.cache);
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
        save_replies: !args.cache.no_cache,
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
        if let Some(reused) = output::reused(&evaluated.spend) {
            app.console.say(&format!("Reused: {reused}"));
        }
    } else {
        output::print(&describe(&evaluated).join("\n"))?;
    }
    match evaluated.unfinished {
        Some(unfinished) => Err(with_way_on(unfinished, &evaluated.spend)),
        None => Ok(ExitCode::SUCCESS),
    }
}

/// The error that cut the evaluation short, with the way to finish it.
fn with_way_on(unfinished: Unfinished, spend: &Spend) -> Error {
    let mut error = unfinished.error;
    if let Some(higher) = error.higher_cap {
        // A cap's own hint is about a run.
        error = error.hint(format!("`{higher}` raises the cap"));
    }
    if spend.roles.is_empty() {
        error
    } else if unfinished.replies_are_kept {
        add_hint(error, "repeat the command; it pays only for the rest")
    } else {
        add_hint(error, "no cache kept the replies, so a repeat pays again")
    }
}

/// What `--json` prints.
#[derive(Serialize)]
pub(super) struct Report<'a> {
    #[serde(flatten)]
    figures: Value,
    items: Vec<ItemReport<'a>>,
}

#[derive(Serialize)]
struct ItemReport<'a> {
    id: &'a str,
    status: Status,
    score: Option<f64>,
    output: &'a Json,
    feedback: &'a str,
    metrics: &'a BTreeMap<String, f64>,
    unanswered: Unanswered,
}

pub(super) fn to_json(evaluated: &Evaluated) -> Report<'_> {
    let evaluation = &evaluated.evaluation;
    let mut items = Vec::new();
    for (item, verdict) in evaluated.items.iter().zip(&evaluation.verdicts) {
        items.push(ItemReport {
            id: &item.id,
            status: verdict.status,
            score: verdict.score,
            output: &verdict.output,
            feedback: &verdict.feedback,
            metrics: &verdict.metrics,
            unanswered: verdict.unanswered(),
        });
    }
    // The figures of some items must not pass for those of the whole split.
    let mut whole = evaluation;
    let mut partial = Value::Null;
    let no_verdicts = Evaluation::default();
    if let Some(unfinished) = &evaluated.unfinished {
        whole = &no_verdicts;
        partial = json!({
            "reason": unfinished.error.cause,
            "scored": items.len(),
            "total": unfinished.total_items,
            "score": evaluation.score(),
            "metrics": evaluation.metrics(),
            "usage": evaluation.usage(),
        });
    }
    let figures = json!({
        "score": whole.score(),
        "metrics": whole.metrics(),
        "usage": whole.usage(),
        "partial": partial,
        "shared_process": evaluated.shared_process,
        "spend": evaluated.spend,
    });
    Report { figures, items }
}

fn headline(evaluated: &Evaluated) -> String {
    let scored = evaluated.items.len();
    let mut size = count(scored as u64, "item");
    if let Some(unfinished) = &evaluated.unfinished {
        let total = count(unfinished.total_items as u64, "item");
        size = format!("only {} of {total}", HumanCount(scored as u64));
        if scored == 0 {
            return format!("No score: it stopped before any of {total} was scored.");
        }
    }
    match evaluated.evaluation.score() {
        None => format!("No score on {size}, because of the failures below."),
        score => format!("Score {} on {size}", output::score(score)),
    }
}

/// The score, the metrics, the first failure of each kind, the usage and the spend.
pub(super) fn describe(evaluated: &Evaluated) -> Vec<String> {
    let Evaluated {
        items, evaluation, ..
    } = evaluated;
    let mut lines = vec![headline(evaluated)];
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
    lines.extend(unanswered(evaluated, output::REFUSED, |all| all.refused));
    lines.extend(unanswered(evaluated, output::FILTERED, |all| all.filtered));
    lines.extend(unanswered(evaluated, output::CUT, |all| all.cut));

    if evaluated.shared_process {
        lines.push("The tests share a process with the code under test.".into());
    }
    if let Some(usage) = evaluation.usage().filter(|usage| usage.calls > 0.0) {
        lines.push(format!("Usage: {}", output::usage(&usage)));
    }
    if !evaluated.spend.roles.is_empty() {
        lines.push(format!("Spent: {}", output::spend(&evaluated.spend)));
    }
    if let Some(reused) = output::reused(&evaluated.spend) {
        lines.push(format!("Reused: {reused}"));
    }
    lines
}

/// A line on the items that had `requests` with no answer, for this `cause`, if there are any.
fn unanswered(
    evaluated: &Evaluated,
    cause: &str,
    requests: fn(Unanswered) -> u64,
) -> Option<String> {
    let pairs = evaluated.items.iter().zip(&evaluated.evaluation.verdicts);
    let mut affected = pairs.filter(|(_, verdict)| requests(verdict.unanswered()) > 0);
    let (first, _) = affected.next()?;
    let items = count(1 + affected.count() as u64, "item");
    Some(format!(
        "On {items} {cause}; the first has the id `{}`",
        first.id
    ))
}
