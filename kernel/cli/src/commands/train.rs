//! `coevo train`: train one policy on many tasks.

use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::Result;
use coevo_run::task::Change;
use coevo_run::{DEFAULT_SEED, Run, Task};

use crate::app::App;
use crate::args::{CacheArgs, ChangeArgs, MachineArgs};

#[derive(clap::Args)]
#[command(mut_arg("ray", |ray| ray.hide(true)))]
pub struct Args {
    /// Tasks' folders, or names of built-in templates; the first gives the budget and the caps
    #[arg(required = true, value_name = "TASK")]
    tasks: Vec<String>,
    #[command(flatten)]
    changes: ChangeArgs,
    /// How many edits to ask of the policy, over all tasks
    #[arg(long, value_name = "N")]
    budget: Option<u32>,
    /// Fixes the subsets, the splits, the search and WebAssembly guests' random numbers
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SEED)]
    seed: u64,
    /// The run's folder, which must not exist [default: runs/TASK-train-N]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, app: &App) -> Result<ExitCode> {
    let context = app.context_with_cache(&args.machine, &args.cache);
    let mut changes = args.changes.changes()?;
    if let Some(budget) = args.budget {
        changes.push(Change::new("search.budget", budget));
    }
    let mut tasks = Vec::new();
    for name in &args.tasks {
        tasks.push(Task::open_for_training(name, &changes, &context.defaults)?);
    }
    let ending = Run::train(tasks, args.seed, args.out.as_deref(), &context).await?;
    app.report(ending, args.json)
}
