//! `coevo compare`: several methods or settings, over several seeds, at one budget.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use coevo_core::harness::is_relative_path;
use coevo_core::service::progress::Progress;
use coevo_core::spend::Caps;
use coevo_core::{Error, Result};
use coevo_journal::Store;
use coevo_run::task::Change;
use coevo_run::{Context, Run, RunResult, Task};

use crate::app::{App, add_hint};
use crate::args::{CacheArgs, MachineArgs, TaskArgs};
use crate::comparison::{ArmResults, Comparison};
use crate::output;

/// The folder, in `--out`, of the cache that the rows share.
const CACHE: &str = "cache";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    task: TaskArgs,
    /// The methods to compare [default: the task's]
    #[arg(long, value_name = "METHOD,...", value_delimiter = ',')]
    methods: Vec<String>,
    /// A named variant of the settings; repeat a name to give it more keys, or give a name alone
    /// to change nothing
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
    machine: MachineArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Print the table as JSON
    #[arg(long)]
    json: bool,
}

/// One row of the table: a name, and how it differs from the task.
struct Arm {
    name: String,
    changes: Vec<Change>,
}

pub async fn main(mut args: Args, app: &App) -> Result<ExitCode> {
    let context = app.context_with_cache(&args.machine, &args.cache);
    args.seeds.sort_unstable();
    args.seeds.dedup();

    // Every arm has the budget of the unchanged task, whatever else it changes.
    let asked_budget = args
        .budget
        .map(|budget| Change::new("search.budget", budget));
    let base = args
        .task
        .open(Vec::from_iter(asked_budget), &context)?
        .file
        .search;
    let budget = Change::new(
        "search.budget",
        i64::try_from(base.budget).unwrap_or(i64::MAX),
    );
    let mut arms = arms(&args, &base.method.to_string())?;
    for arm in &mut arms {
        arm.changes.push(budget.clone());
    }
    let open = |arm: &Arm| args.task.open(arm.changes.clone(), &context);
    let folder = |arm: &Arm, seed: u64| args.out.join(&arm.name).join(format!("seed-{seed}"));

    // The last run's faults are found before the first is paid for.
    let mut has_caps = false;
    for arm in &arms {
        let task = open(arm)?;
        has_caps |= task.file.caps != Caps::default();
        coevo_run::check(&task, args.seeds[0], &context)
            .map_err(|e| e.context(format!("`{}`", arm.name)))?;
        for seed in &args.seeds {
            check_stored(&folder(arm, *seed), &task, &context)?;
        }
    }

    let context = Context {
        cache: shared_cache(&args, has_caps, &*app.console),
        ..context.clone()
    };

    let mut results: Vec<_> = arms
        .iter()
        .map(|arm| ArmResults {
            name: arm.name.clone(),
            runs: Vec::new(),
        })
        .collect();
    for seed in args.seeds.iter().copied() {
        for (arm, results) in arms.iter().zip(&mut results) {
            app.console.say(&format!("{}, seed {seed}", arm.name));
            let result = finish(&folder(arm, seed), open(arm)?, seed, &context).await;
            app.console.clear();
            results.runs.push(result.map_err(|error| {
                let error = error.context(format!("`{}`, seed {seed}", arm.name));
                add_hint(error, "the same command continues the comparison")
            })?);
        }
    }

    let comparison = Comparison::new(&results);
    let json = coevo_run::json::pretty(&comparison)?;
    coevo_run::replace_file(&args.out.join("comparison.json"), &format!("{json}\n"))?;
    coevo_viewer::write_comparison_report(&args.out)?;
    if args.json {
        output::print_raw(&json)?;
    } else {
        output::print(comparison.to_string().trim_end())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The cache that the rows share, if any.
///
/// A reused reply costs nothing against a cap, so under one a later row could search further than
/// an earlier one. The rows then share only if the user asks for that.
fn shared_cache(args: &Args, has_caps: bool, progress: &dyn Progress) -> Option<PathBuf> {
    if let Some(folder) = &args.cache.cache {
        if has_caps {
            progress.warn(
                "reused replies cost nothing against a cap, so a row that runs later may search \
                 further before it meets one",
            );
        }
        return Some(folder.clone());
    }
    if args.cache.no_cache {
        return None;
    }
    if has_caps {
        progress.say(
            "The rows share no replies, so that a cap holds each alike; `--cache DIR` shares them.",
        );
        return None;
    }
    Some(args.out.join(CACHE))
}

/// Each method with each variant.
fn arms(args: &Args, own_method: &str) -> Result<Vec<Arm>> {
    let variants = variant_arms(&args.variant)?;
    let methods = method_arms(&args.methods);
    if methods.is_empty() && variants.is_empty() {
        return Ok(vec![Arm {
            name: own_method.into(),
            changes: Vec::new(),
        }]);
    }
    if methods.is_empty() {
        return Ok(variants);
    }
    if variants.is_empty() {
        return Ok(methods);
    }
    let mut arms = Vec::new();
    for method in &methods {
        for variant in &variants {
            arms.push(Arm {
                name: format!("{}+{}", method.name, variant.name),
                changes: [method.changes.as_slice(), &variant.changes].concat(),
            });
        }
    }
    Ok(arms)
}

fn method_arms(methods: &[String]) -> Vec<Arm> {
    let mut arms: Vec<Arm> = Vec::new();
    for method in methods {
        if !arms.iter().any(|arm| arm.name == *method) {
            arms.push(Arm {
                name: method.clone(),
                changes: vec![Change::new("search.method", method.as_str())],
            });
        }
    }
    arms
}

/// One arm for each name, with the changes of every `--variant` of that name.
fn variant_arms(variants: &[String]) -> Result<Vec<Arm>> {
    let mut arms: Vec<Arm> = Vec::new();
    for variant in variants {
        let (name, change) = match variant.split_once(':') {
            Some((name, setting)) => (name, Some(Change::parse(setting)?)),
            None => (variant.as_str(), None),
        };
        let is_folder_name = is_relative_path(name) && !name.contains(['/', '=']);
        let changes_budget = change
            .as_ref()
            .is_some_and(|change| change.key == "search.budget");
        if !is_folder_name || changes_budget {
            return Err(Error::input(format!(
                "`--variant {variant}` is not a name with a setting"
            ))
            .hint(
                "write it as `--variant frozen:search.evo2.train=none`; every variant has the one \
                 `--budget`",
            ));
        }
        match arms.iter_mut().find(|arm| arm.name == name) {
            Some(arm) => arm.changes.extend(change),
            None => arms.push(Arm {
                name: name.into(),
                changes: Vec::from_iter(change),
            }),
        }
    }
    Ok(arms)
}

/// Refuses a stored run that is not the one asked for, and warns of one with another recipe.
fn check_stored(folder: &Path, task: &Task, context: &Context) -> Result<()> {
    if !Store::exists(folder) {
        return Ok(());
    }
    let record = RunResult::open(folder)?.record;
    let stored = &record.snapshot;
    let asked = &task.snapshot;
    let is_same = !record.is_training()
        && record.budget() == task.file.search.budget
        && stored.table() == asked.table()
        && stored.harness == asked.harness
        && stored.scripts == asked.scripts;
    if !is_same {
        return Err(Error::input(format!(
            "`{}` holds a run with other settings",
            folder.display()
        ))
        .hint("repeat the command that made it, or choose another `--out`"));
    }
    if !record.recipe.agrees_with(&task.recipe) {
        context.progress.warn(
            "some stored runs began in a release with other defaults, prompts or revisions, and \
             keep those; to compare like with like, choose another `--out`",
        );
    }
    Ok(())
}

/// The results of the run in `folder`, after starting or continuing it where it needs that.
async fn finish(folder: &Path, task: Task, seed: u64, context: &Context) -> Result<RunResult> {
    let ending = if Store::exists(folder) {
        let stored = RunResult::open(folder)?;
        if stored.has_ended() {
            return Ok(stored);
        }
        Run::reopen(folder, &[], context)?.resume(context).await?
    } else {
        Run::start(task, seed, Some(folder), context).await?
    };
    match ending.error {
        // A policy that is of no use is a finding of the comparison, and must not hold it up.
        Some(error) if ending.result.is_wasted() => {
            context.progress.warn(&error.cause);
            Ok(ending.result)
        }
        Some(error) => Err(error),
        None => Ok(ending.result),
    }
}
