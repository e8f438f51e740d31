//! `coevo resume`: continue a run, or extend it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::gateway::{bare_name, stored_spend};
use coevo_core::service::model::ModelSettings;
use coevo_core::{Error, Result};

use crate::args::{Changes, Machine};
use crate::console::Console;
use crate::run::{Record, Run};
use crate::task::{Change, Models, Task};

/// Settings that no stored reply or verdict depends on.
const FREE: [&str; 6] = [
    "caps.",
    "models.",
    "data.path",
    "search.target",
    "sandbox.python",
    "sandbox.runner",
];

#[derive(clap::Args)]
pub struct Args {
    /// The run's folder
    run: PathBuf,
    /// Extend the run to this many proposals in all
    #[arg(long, value_name = "N")]
    budget: Option<u32>,
    #[command(flatten)]
    moved: Moved,
    #[command(flatten)]
    machine: Machine,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// What may differ from when a run began.
#[derive(clap::Args)]
pub struct Moved {
    /// Where the run's data is now
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
    /// Change a cap, the target, or how a model is reached; may be repeated
    #[arg(long, value_name = "SECTION.KEY=VALUE")]
    set: Vec<String>,
}

impl Moved {
    /// The changes, if none of them would make the run in `folder` a different run.
    pub fn changes(self, folder: &Path) -> Result<Vec<Change>> {
        let changes = Change::all(&Changes {
            data: self.data,
            set: self.set,
            ..Changes::default()
        })?;
        let refuse = |what: String| {
            Error::input(format!("{what} would make this a different run")).hint(
                "start a new run for that; a stored run can change `caps`, `search.target`, and a model's base URL, \
                 `api_key_env`, `server`, `prices`, `concurrency`, `timeout` and `retries`",
            )
        };
        if let Some(change) = changes
            .iter()
            .find(|change| !FREE.iter().any(|free| change.key.starts_with(free)))
        {
            return Err(refuse(change.to_string()));
        }
        let store = coevo_journal::Store::read_only(folder)?;
        let (stored, spend) = (Record::load(&store)?.task, stored_spend(&store)?);
        let (before, after) = (
            Task::restore(stored.clone(), &[])?,
            Task::restore(stored, &changes)?,
        );
        // A role that has never answered can still be corrected.
        let mut answered = Models::ROLES
            .into_iter()
            .filter(|role| spend.roles.contains_key(*role));
        match answered.find(|role| behaviour(&before, role) != behaviour(&after, role)) {
            Some(role) => Err(refuse(format!("that change to `models.{role}`"))),
            None => Ok(changes),
        }
    }
}

/// The settings of `role` that shape its replies.
pub fn behaviour(task: &Task, role: &str) -> Vec<ModelSettings> {
    let shaping = |settings: ModelSettings| ModelSettings {
        name: bare_name(&settings.name).into(),
        prices: None,
        api_key_env: None,
        server: None,
        concurrency: None,
        timeout: None,
        retries: None,
        ..settings
    };
    task.file
        .models
        .of(role, &task.snapshot.folder)
        .into_iter()
        .map(shaping)
        .collect()
}

pub async fn main(args: Args, console: Arc<Console>) -> Result<ExitCode> {
    let mut run = Run::reopen(&args.run, &args.moved.changes(&args.run)?)?;
    let budget = run.record.budget();
    match args.budget.map(u64::from) {
        Some(more) if more > budget => run.record.budgets.push(more),
        Some(less) if less < budget => {
            return Err(Error::input(format!(
                "`--budget {less}` is below this run's budget of {budget}"
            ))
            .hint("a budget counts every proposal of the run, and can only grow"));
        }
        _ => {}
    }
    run.resume(&args.machine, &console).await?.report(args.json)
}
