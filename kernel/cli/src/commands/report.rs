//! `coevo report`: the results of a run, finished or not, and its exports.

use std::fs::{self, File};
use std::num::ParseIntError;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use coevo_core::{Error, Result};
use coevo_journal::Store;
use coevo_run::{Difference, RunResult, export};
use coevo_viewer::Answers;

use crate::app::App;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The run's folder
    run: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Write every candidate to a new CSV file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write prompts, replies and rewards to a new JSON Lines file that TRL reads
    #[arg(long, value_name = "FILE")]
    trajectories: Option<PathBuf>,
    /// Write the run's page to a new HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Leave the items' expected answers out of that page
    #[arg(long, requires = "html")]
    no_answers: bool,
    /// Print what this candidate changes [default: the best]
    #[arg(long, value_name = "ID", conflicts_with = "json")]
    candidate: Option<u64>,
    /// The candidate to compare it with [default: `initial`, which is 0]
    #[arg(long, value_name = "ID", conflicts_with = "json", value_parser = candidate_id)]
    against: Option<u64>,
}

fn candidate_id(text: &str) -> Result<u64, ParseIntError> {
    if text == "initial" {
        Ok(0)
    } else {
        text.parse()
    }
}

pub fn main(args: &Args, app: &App) -> Result<ExitCode> {
    let store = Store::read_only(&args.run)?;
    let result = RunResult::read(&args.run, &store)?;
    for path in [&args.csv, &args.trajectories, &args.html]
        .into_iter()
        .flatten()
    {
        if path.symlink_metadata().is_ok() {
            return Err(Error::input(format!("`{}` already exists", path.display()))
                .hint("name a new file, or remove it"));
        }
    }
    let change = describe_change(args, &result, &store)?;
    let mut created = Vec::new();
    if let Err(error) = write_exports(args, &store, &mut created) {
        // A file that stayed would refuse the corrected command.
        for path in created {
            let _ = fs::remove_file(path);
        }
        return Err(error);
    }
    app.print_result(&result, args.json)?;
    if let Some(change) = change {
        output::print(change.trim_end())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The diff between the two candidates that `args` names, and its effect, unless they are one.
fn describe_change(args: &Args, result: &RunResult, store: &Store) -> Result<Option<String>> {
    let new = args.candidate.unwrap_or(result.summary.best.id);
    let old = args.against.unwrap_or(0);
    if args.json || (new == old && args.candidate.or(args.against).is_none()) {
        return Ok(None);
    }
    let direction = result.record.manifest.direction;
    let Difference { diff, moves } = Difference::between(store, old, new, direction)?;
    let name = |id| {
        if id == 0 {
            "the initial harness".into()
        } else {
            format!("candidate {id}")
        }
    };
    let mut splits = result.record.manifest.splits.values();
    let remark = if splits.any(|split| split.repeats.is_some()) {
        ", counting repeats"
    } else {
        ""
    };
    Ok(Some(format!(
        "Change    from {} to {}: {} fixed and {} broken, of {}{remark}\n\n{diff}",
        name(old),
        name(new),
        moves.fixed,
        moves.broken,
        output::count(moves.compared as u64, "validation item"),
    )))
}

/// Writes each file that `args` asks for, and adds its path to `created`.
fn write_exports(args: &Args, store: &Store, created: &mut Vec<PathBuf>) -> Result<()> {
    let mut create = |path: &Path| -> Result<File> {
        let file = File::create_new(path).map_err(|e| {
            Error::input(format!("cannot create `{}`: {e}", path.display()))
                .hint("name a new file in a folder that exists")
        })?;
        created.push(path.into());
        Ok(file)
    };
    if let Some(path) = &args.csv {
        export::candidates(store, create(path)?, path)?;
    }
    if let Some(path) = &args.trajectories {
        export::trajectories(store, create(path)?, path)?;
    }
    if let Some(path) = &args.html {
        let answers = if args.no_answers {
            Answers::LeftOut
        } else {
            Answers::Shown
        };
        coevo_viewer::write_report(&args.run, store, answers, create(path)?, path)?;
    }
    Ok(())
}
