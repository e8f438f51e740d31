//! The command line.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

use crate::commands;

/// Evolve the harness around a fixed model, and train the model that edits it.
#[derive(Parser)]
#[command(
    name = "coevo",
    version,
    after_help = "Start with `coevo run intents`."
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Search for a better harness
    Run(commands::run::Args),
    /// Score one harness
    Eval(commands::eval::Args),
    /// Run one guest once
    Exec(commands::exec::Args),
    /// Continue a run, or extend its budget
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
    Job,
}

/// A task, and changes to its settings.
#[derive(Clone, Default, clap::Args)]
pub struct TaskArgs {
    /// A task's folder, or the name of a built-in template
    pub task: String,
    #[command(flatten)]
    pub changes: Changes,
}

#[derive(Clone, Default, clap::Args)]
pub struct Changes {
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

/// How this machine does the work. Nothing here changes what a run asks of its models.
#[derive(Clone, clap::Args)]
pub struct Machine {
    /// The most items in flight at once
    #[arg(long, value_name = "N", default_value_t = Machine::WORKERS, value_parser = clap::value_parser!(u16).range(1..=4096))]
    pub workers: u16,
    /// Where local models run: cpu, cuda[:N] or metal
    #[arg(long, default_value = "cpu")]
    pub device: String,
    /// Score on the Ray cluster at this address
    #[arg(long, value_name = "ADDRESS")]
    pub ray: Option<String>,
}

impl Machine {
    pub const WORKERS: u16 = 64;
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            workers: Self::WORKERS,
            device: "cpu".into(),
            ray: None,
        }
    }
}

/// The seed of a command that is given none.
pub const SEED: u64 = 42;
