//! `--checkpoint`: a run to continue, or a best program to start from.

use std::path::{Path, PathBuf};

use coevo_core::gateway::bare_name;
use coevo_core::service::model::ModelSettings;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use coevo_journal::Store;

use super::{Args, best};
use crate::commands::resume::behaviour;
use crate::run::{Run, RunResult};
use crate::task::{Change, Task};

/// The run that `path` names: its folder, or the `checkpoints/checkpoint_N` that OpenEvolve would have made in it.
pub fn run_folder(path: &Path) -> Option<PathBuf> {
    let name = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let mut folder = path
        .ancestors()
        .find(|path| !name(path).starts_with("checkpoint") || Store::exists(path))?;
    if folder.as_os_str().is_empty() {
        folder = Path::new(".");
    }
    Store::exists(folder).then(|| folder.into())
}

/// The best program in a checkpoint or an output folder of either tool.
pub fn best_program(path: &Path, initial: &Path) -> Result<PathBuf> {
    let (folder, name) = (
        run_folder(path).unwrap_or(path.into()),
        best::name(&initial.to_string_lossy()),
    );
    [folder.join(&name), folder.join("best").join(&name)]
        .into_iter()
        .find(|file| file.is_file())
        .ok_or_else(|| {
            Error::input(format!(
                "`{}` holds neither a run with these settings nor a `{name}`",
                path.display()
            ))
            .hint("name an output folder, or one of OpenEvolve's `checkpoints/checkpoint_N`")
        })
}

/// The run in `folder`, ready to go on, unless `task` would make it a different run. Unless the command
/// `has_settings`, the run keeps its own.
pub fn reopen(
    folder: &Path,
    task: &Task,
    has_settings: bool,
    seed: u64,
    args: &Args,
    progress: &dyn Progress,
) -> Result<Option<Run>> {
    let (_, past) = RunResult::open(folder)?;
    let stored = Task::restore(past.record.task.clone(), &[])?;
    let mut changes: Vec<_> = args
        .target_score
        .map(|target| Change::new("search.target", target))
        .into_iter()
        .collect();
    let is_same_evaluator = has_same_code(&stored, task);
    let task = Some(task).filter(|_| has_settings);
    match task {
        Some(task)
            if is_same_evaluator && past.record.seed == seed && is_same_run(&stored, task) =>
        {
            let table = task.snapshot.table();
            changes.extend(
                ["models", "caps", "sandbox"]
                    .into_iter()
                    .filter_map(|key| Some(Change::new(key, table.get(key)?.clone()))),
            );
        }
        Some(_) => return Ok(None),
        None if !is_same_evaluator || !args.set.is_empty() => {
            return Err(Error::input(
                "without `--config`, a checkpoint keeps its own settings and evaluator",
            )
            .hint("add `--config`, or change a cap with `coevo resume --set`"));
        }
        None => {
            let members = stored
                .file
                .models
                .of("policy", &stored.snapshot.folder)
                .into_iter();
            let moved = |url| {
                members
                    .map(|m| ModelSettings {
                        name: format!("{}@{url}", bare_name(&m.name)),
                        ..m
                    })
                    .collect::<Vec<_>>()
            };
            let policy = args
                .api_base
                .as_ref()
                .map(moved)
                .and_then(|members| toml::Value::try_from(members).ok());
            changes.extend(policy.map(|policy| Change::new("models.policy", policy)));
        }
    }

    let mut run = Run::reopen(folder, &changes)?;
    let (done, budget) = (past.summary.proposals, run.record.budget());
    let asked = args
        .iterations
        .map(u64::from)
        .or(task.map(|task| task.file.search.budget))
        .unwrap_or(0);
    // A run that was cut short ends where it was meant to. One that finished goes that much further.
    let total = if done >= budget && past.has_ended() {
        done.saturating_add(asked)
    } else {
        budget.max(asked)
    };
    if total > budget {
        run.record.budgets.push(total);
    }
    progress.say(&format!(
        "Continuing {} from iteration {done} to {total}.",
        folder.display()
    ));
    Ok(Some(run))
}

/// Whether the two differ at most in how far they go, and in how models are reached.
fn is_same_run(stored: &Task, asked: &Task) -> bool {
    let shaping = |task: &Task| {
        let mut table = task.snapshot.table();
        table.retain(|key, _| !["models", "caps", "sandbox"].contains(&key));
        table
            .get_mut("search")
            .and_then(toml::Value::as_table_mut)
            .map(|search| ["budget", "target"].map(|key| search.remove(key)));
        (table, task.file.sandbox.kind, behaviour(task, "policy"))
    };
    shaping(stored) == shaping(asked)
}

/// Whether the evaluator, and every Python file that was beside it but the program, are unchanged.
fn has_same_code(stored: &Task, asked: &Task) -> bool {
    let (Some(old), Some(new)) = (&stored.snapshot.template, &asked.snapshot.template) else {
        return false;
    };
    let mut code = old
        .files
        .iter()
        .filter(|(path, _)| path.ends_with(".py") && **path != stored.snapshot.harness.entry);
    old.entry == new.entry && code.all(|(path, text)| new.files.get(path) == Some(text))
}
