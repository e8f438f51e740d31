//! `coevo compare`: several methods or settings, over several seeds, at one budget.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::harness::is_relative_path;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use coevo_journal::Store;

use crate::args::{Machine, TaskArgs};
use crate::comparison::Comparison;
use crate::console::Console;
use crate::output;
use crate::run::{self, Run, RunResult};
use crate::task::{Change, Task};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    task: TaskArgs,
    /// The methods to compare [default: the task's]
    #[arg(long, value_name = "METHOD,...", value_delimiter = ',')]
    methods: Vec<String>,
    /// A named variant of the settings; repeat a name to give it more keys, or give a name alone to change nothing
    #[arg(long, value_name = "NAME[:KEY=VALUE]")]
    variant: Vec<String>,
    /// The seed of each run of a method or variant
    #[arg(
        long,
        value_name = "N,...",
        value_delimiter = ',',
        default_value = "1,2,3"
    )]
    seeds: Vec<u64>,
    /// The budget of every run [default: the task's]
    #[arg(long, value_name = "N")]
    budget: Option<u32>,
    /// The folder of the runs; the same command continues the runs that it holds
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    machine: Machine,
    /// Print the table as JSON
    #[arg(long)]
    json: bool,
}

/// One row of the table: a name, and how it differs from the task.
type Arm = (String, Vec<Change>);

pub async fn main(mut args: Args, console: Arc<Console>) -> Result<ExitCode> {
    let base = Task::open(
        &args.task,
        args.budget
            .iter()
            .map(|budget| Change::new("search.budget", *budget))
            .collect(),
    )?;
    let budget = Change::new(
        "search.budget",
        i64::try_from(base.file.search.budget).unwrap_or(i64::MAX),
    );
    let task = |changes: &[Change]| {
        Task::open(
            &args.task,
            [changes, std::slice::from_ref(&budget)].concat(),
        )
    };
    let arms = arms(
        &args.methods,
        &args.variant,
        &base.file.search.method.to_string(),
    )?;
    args.seeds.sort_unstable();
    args.seeds.dedup();
    let folder = |name: &str, seed: u64| args.out.join(name).join(format!("seed-{seed}"));

    // The last run's faults are found before the first is paid for.
    for (name, changes) in &arms {
        let task = task(changes)?;
        run::check(&task, args.seeds[0], &args.machine, &console)
            .and_then(|loaded| run::admit(&task, args.seeds[0], loaded, &console))
            .map_err(|e| e.context(format!("`{name}`")))?;
        args.seeds
            .iter()
            .try_for_each(|seed| check_stored(&folder(name, *seed), &task))?;
    }

    let mut results: Vec<_> = arms
        .iter()
        .map(|(name, _)| (name.clone(), Vec::new()))
        .collect();
    for seed in args.seeds.iter().copied() {
        for ((name, changes), (_, runs)) in arms.iter().zip(&mut results) {
            console.say(&format!("{name}, seed {seed}"));
            let result = finish(
                &folder(name, seed),
                task(changes)?,
                seed,
                &args.machine,
                &console,
            )
            .await;
            runs.push(result.map_err(|error| {
                let again = "the same command continues the comparison";
                let hint = error
                    .hint
                    .as_ref()
                    .map_or(again.into(), |hint| format!("{hint}\n      {again}"));
                error.context(format!("`{name}`, seed {seed}")).hint(hint)
            })?);
        }
    }
    let comparison = Comparison::new(&results);
    output::save(
        &args.out.join("comparison.json"),
        &(output::json(&comparison)? + "\n"),
    )?;
    if args.json {
        output::print_json(&comparison)
    } else {
        output::print(comparison.to_string().trim_end())
    }?;
    Ok(ExitCode::SUCCESS)
}

/// Each method with each variant.
fn arms(methods: &[String], variants: &[String], own_method: &str) -> Result<Vec<Arm>> {
    let mut named: Vec<Arm> = Vec::new();
    for variant in variants {
        let (name, setting) = variant
            .split_once(':')
            .map_or((variant.as_str(), None), |(a, b)| (a, Some(b)));
        let change = setting.map(Change::parse).transpose()?;
        if !is_relative_path(name)
            || name.contains(['/', '='])
            || change.as_ref().is_some_and(|c| c.key == "search.budget")
        {
            return Err(Error::input(format!("`--variant {variant}` is not a name with a setting"))
                .hint("write it as `--variant frozen:search.evo2.train=none`; every variant has the one `--budget`"));
        }
        match named.iter_mut().find(|(known, _)| known == name) {
            Some((_, changes)) => changes.extend(change),
            None => named.push((name.into(), change.into_iter().collect())),
        }
    }
    let mut by_method: Vec<Arm> = Vec::new();
    for method in methods {
        if !by_method.iter().any(|(known, _)| known == method) {
            by_method.push((
                method.clone(),
                vec![Change::new("search.method", method.as_str())],
            ));
        }
    }
    Ok(match (by_method.is_empty(), named.is_empty()) {
        (true, true) => vec![(own_method.into(), Vec::new())],
        (true, false) => named,
        (false, true) => by_method,
        (false, false) => {
            let pairs = by_method
                .iter()
                .flat_map(|method| named.iter().map(move |variant| (method, variant)));
            pairs
                .map(|(a, b)| (format!("{}+{}", a.0, b.0), [a.1.as_slice(), &b.1].concat()))
                .collect()
        }
    })
}

/// Refuses a stored run that is not the one asked for.
fn check_stored(folder: &Path, task: &Task) -> Result<()> {
    if !Store::exists(folder) {
        return Ok(());
    }
    let record = RunResult::open(folder)?.1.record;
    let (stored, asked) = (&record.task, &task.snapshot);
    if record.budget() == task.file.search.budget
        && (stored.table(), &stored.harness, &stored.scripts)
            == (asked.table(), &asked.harness, &asked.scripts)
    {
        return Ok(());
    }
    Err(Error::input(format!(
        "`{}` holds a run with other settings",
        folder.display()
    ))
    .hint("repeat the command that made it, or choose another `--out`"))
}

/// The results of the run in `folder`, after starting or continuing it where it needs that.
async fn finish(
    folder: &Path,
    task: Task,
    seed: u64,
    machine: &Machine,
    console: &Arc<Console>,
) -> Result<RunResult> {
    let ending = if Store::exists(folder) {
        let (_, stored) = RunResult::open(folder)?;
        if stored.has_ended() {
            return Ok(stored);
        }
        Run::reopen(folder, &[])?.resume(machine, console).await?
    } else {
        Run::start(task, seed, Some(folder), machine, console).await?
    };
    ending.error.map_or(Ok(ending.result), Err)
}
