//! `coevo resume`: continue a run, extend it, or steer it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use coevo_core::Result;
use coevo_run::task::{Change, Overrides};
use coevo_run::{Context, Run};

use crate::app::App;
use crate::args::{CacheArgs, MachineArgs};

#[derive(clap::Args)]
pub struct Args {
    /// The run's folder
    run: PathBuf,
    /// Extend the run to this many proposals in all
    #[arg(long, value_name = "N")]
    budget: Option<u32>,
    /// Add advice to the search's later prompts; may be repeated
    #[arg(long, value_name = "TEXT")]
    hint: Vec<String>,
    /// Score a harness of your own as a candidate, outside the budget; may be repeated
    #[arg(long, value_name = "PATH")]
    add: Vec<PathBuf>,
    #[command(flatten)]
    amendments: Amendments,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// What may differ from when a run began.
#[derive(clap::Args)]
pub struct Amendments {
    /// Where the run's data is now
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Change a cap, the target, or how a model is reached; may be repeated
    #[arg(long, value_name = "SECTION.KEY=VALUE")]
    set: Vec<String>,
}

impl Amendments {
    /// The changes, if none of them would make the run in `folder` a different run.
    pub fn changes(self, folder: &Path, context: &Context) -> Result<Vec<Change>> {
        let overrides = Overrides {
            data: self.data,
            set: self.set,
            ..Overrides::default()
        };
        let changes = overrides.changes()?;
        coevo_run::amend::check(folder, &changes, context)?;
        Ok(changes)
    }
}

pub async fn main(args: Args, app: &App) -> Result<ExitCode> {
    let context = app.context_with_cache(&args.machine, &args.cache);
    let changes = args.amendments.changes(&args.run, &context)?;
    let mut run = Run::reopen(&args.run, &changes, &context)?;
    if let Some(budget) = args.budget {
        run.extend(budget.into())?;
    }
    for text in &args.hint {
        run.hint(text)?;
    }
    for path in &args.add {
        run.add(path)?;
    }
    let ending = run.resume(&context).await?;
    app.report(ending, args.json)
}
