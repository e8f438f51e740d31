//! The command line.

use std::path::PathBuf;

use clap::builder::RangedI64ValueParser;
use clap::{ArgAction, Parser, Subcommand};
use coevo_core::Result;
use coevo_run::task::{Change, Overrides};
use coevo_run::{Context, Machine, Task};

use crate::commands;

/// Evolve the harness around a fixed model, and train the model that edits it.
#[derive(Parser)]
#[command(
    name = "coevo",
    version,
    after_help = "Start with `coevo run keywords`."
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Show diagnostics on standard error; twice shows each request and verdict
    #[arg(long, short, global = true, action = ArgAction::Count, display_order = 1000)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Search for a better harness
    Run(commands::run::Args),
    /// Train one policy on many tasks, and write its adapter
    Train(commands::train::Args),
    /// Score one harness, or compare two
    Eval(commands::eval::Args),
    /// Run one guest once
    Exec(commands::exec::Args),
    /// Continue a run, extend its budget, or give it hints and harnesses
    Resume(commands::resume::Args),
    /// Recompute a run with no model or network, and check its verdicts
    Replay(commands::replay::Args),
    /// Show a run's results, or export them
    Report(commands::report::Args),
    /// Serve a live page for a run, or for a folder of runs
    View(commands::view::Args),
    /// Run several methods or settings over several seeds, and tabulate them
    Compare(commands::compare::Args),
    /// Run an OpenEvolve project as it is
    Openevolve(Box<commands::openevolve::Args>),
    /// Start a task from a template or a data file
    New(commands::new::Args),
    /// Print the host ABI, or what a compiled guest imports
    Abi(commands::abi::Args),
    /// Check the sandboxes, the cache and a task's models
    Doctor(commands::doctor::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Host,
    #[command(hide = true)]
    Api,
    #[command(hide = true)]
    Job,
}

impl Command {
    /// Whether it may pay for replies, which Ctrl-C should then let it store.
    pub fn can_be_cancelled(&self) -> bool {
        use Command::{Compare, Eval, Exec, Openevolve, Replay, Resume, Run, Train};
        matches!(
            self,
            Run(_)
                | Train(_)
                | Eval(_)
                | Exec(_)
                | Resume(_)
                | Replay(_)
                | Compare(_)
                | Openevolve(_)
        )
    }
}

/// A task, and changes to its settings.
#[derive(Clone, Default, clap::Args)]
pub struct TaskArgs {
    /// A task's folder, or the name of a built-in template
    pub task: String,
    #[command(flatten)]
    pub changes: ChangeArgs,
}

impl TaskArgs {
    /// Reads the task, and applies the flags' changes and then `more`.
    pub fn open(&self, more: Vec<Change>, context: &Context) -> Result<Task> {
        let mut changes = self.changes.changes()?;
        changes.extend(more);
        Task::open(&self.task, &changes, &context.defaults)
    }
}

#[derive(Clone, Default, clap::Args)]
pub struct ChangeArgs {
    /// The data to use in place of `data.path`
    #[arg(long, value_name = "PATH")]
    pub data: Option<PathBuf>,
    /// The model that harnesses call
    #[arg(long, value_name = "MODEL")]
    pub executor: Option<String>,
    /// The model that proposes edits
    #[arg(long, value_name = "MODEL")]
    pub policy: Option<String>,
    /// Change one setting of task.toml; may be repeated
    #[arg(long, value_name = "SECTION.KEY=VALUE")]
    pub set: Vec<String>,
}

impl ChangeArgs {
    pub fn changes(&self) -> Result<Vec<Change>> {
        let Self {
            data,
            executor,
            policy,
            set,
        } = self.clone();
        Overrides {
            data,
            executor,
            policy,
            set,
        }
        .changes()
    }
}

/// How this machine does the work. Nothing here changes what a run asks of its models.
#[derive(Clone, clap::Args)]
pub struct MachineArgs {
    /// The most items in flight at once
    #[arg(long, value_name = "N", value_parser = workers())]
    #[arg(default_value_t = Machine::DEFAULT_WORKERS)]
    pub workers: u16,
    /// Where local models run: cpu, cuda[:N] or metal
    #[arg(long, default_value = "cpu")]
    pub device: String,
    /// Score on the Ray cluster at this address
    #[arg(long, value_name = "ADDRESS")]
    pub ray: Option<String>,
}

impl Default for MachineArgs {
    fn default() -> Self {
        let Machine { workers, device } = Machine::default();
        Self {
            workers,
            device,
            ray: None,
        }
    }
}

/// Where replies are shared with other commands. With neither flag, each command has its own rule.
#[derive(Clone, clap::Args)]
pub struct CacheArgs {
    /// Reuse the executor's and the judge's replies in this folder, and add new ones to it
    #[arg(long, value_name = "DIR", conflicts_with = "ray")]
    pub cache: Option<PathBuf>,
    /// Reuse no reply that another command or run paid for, and share none
    #[arg(long, overrides_with = "cache")]
    pub no_cache: bool,
}

/// The parser of `--workers`.
pub fn workers() -> RangedI64ValueParser<u16> {
    clap::value_parser!(u16).range(1..=4096)
}
