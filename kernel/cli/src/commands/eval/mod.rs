//! `coevo eval`: score one harness, compare two, or score the data's own reference solutions.

pub(super) mod json;
pub(super) mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::service::progress::Progress;
use coevo_core::service::verifier::Split;
use coevo_core::spend::Spend;
use coevo_core::{Error, Result};
use coevo_run::{EvalOptions, EvalRequest, Subject, Unfinished};

use crate::app::{App, add_hint};
use crate::args::{CacheArgs, ChangeArgs, MachineArgs};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A task's folder, a built-in template, or a run's folder for its task, splits and best harness
    task: String,
    #[command(flatten)]
    changes: ChangeArgs,
    /// Score this harness: a file, a folder, a run's folder for its best, or `initial`
    #[arg(long, value_name = "PATH")]
    harness: Option<PathBuf>,
    /// Score this harness too, named in the same way, and give the gain over it
    #[arg(long, value_name = "PATH")]
    against: Option<PathBuf>,
    /// How many of the worst items to show, with their inputs and answers
    #[arg(long, value_name = "N", default_value_t = EvalOptions::DEFAULT_MISTAKES)]
    mistakes: usize,
    /// Which items to score
    #[arg(long, value_enum, default_value = "validation")]
    split: Part,
    /// Score the data's own reference solutions, to check a set-up
    #[arg(long, conflicts_with_all = ["harness", "against", "ray"])]
    reference: bool,
    /// Write the benchmark's official predictions file
    #[arg(long, value_name = "FILE")]
    predictions: Option<PathBuf>,
    /// Fixes the splits and WebAssembly guests' random numbers [default: 42, or the named run's]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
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
    let request = EvalRequest {
        task: &args.task,
        changes: args.changes.changes()?,
        harness: args.harness.as_deref(),
        against: args.against.as_deref(),
        seed: args.seed,
    };
    let subject = Subject::open(&request, &context)?;
    let options = EvalOptions {
        split: match args.split {
            Part::Train => Some(Split::Train),
            Part::Validation => Some(Split::Validation),
            Part::Test => Some(Split::Test),
            Part::All => None,
        },
        reference: args.reference,
        predictions: args.predictions.is_some(),
        mistakes: args.mistakes,
        save_replies: !args.cache.no_cache,
    };
    let evaluated = coevo_run::evaluate(&subject, &options, &context).await?;
    app.console.clear();

    if let Some(path) = &args.predictions
        && let Some(predictions) = &evaluated.predictions
    {
        coevo_run::replace_file(path, predictions)?;
    }
    if args.json {
        output::print_json(&json::report(&evaluated))?;
        if let Some(reused) = output::reused(&evaluated.spend) {
            app.console.say(&format!("Reused: {reused}"));
        }
    } else {
        output::print(&text::describe(&evaluated).join("\n"))?;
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
