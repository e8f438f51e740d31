//! Keeping a task's answers out of all that guests and the policy can read.

use std::path::{Path, PathBuf};

use coevo_core::{Error, Result};
use coevo_journal::Store;
use coevo_verifiers::{DataSettings, SplitSource};
use walkdir::WalkDir;

use super::Task;

/// The data, and the files that stand for the task's scripts, as the task names them.
fn secrets(data: &DataSettings) -> Vec<&Path> {
    let mut secrets = Vec::new();
    for split in [&data.train, &data.validation, &data.test] {
        if let Some(SplitSource::File(path)) = split {
            secrets.push(path.as_path());
        }
    }
    secrets.extend(data.path.as_deref());
    secrets.extend(["task.toml", "verifier.py", "tools.py"].map(Path::new));
    secrets
}

/// A secret of the task in `task_folder` that is the file `path`, or is in the folder `path`.
fn secret_within(path: &Path, task_folder: &Path, data: &DataSettings) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    let is_within = |secret: &&Path| {
        let real_path = task_folder.join(secret).canonicalize();
        real_path.is_ok_and(|secret| secret.starts_with(&path))
    };
    secrets(data).into_iter().find(is_within).map(Into::into)
}

/// Refuses a `harness` folder that holds the data or the scripts of the task in `task_folder`.
pub(crate) fn keep_answers_out(
    harness: &Path,
    task_folder: &Path,
    data: &DataSettings,
) -> Result<()> {
    match secret_within(harness, task_folder, data) {
        Some(secret) if harness.is_dir() => Err(Error::input(format!(
            "the harness folder holds `{}`, so it could read the answers",
            secret.display()
        ))
        .hint("move the harness's files to a folder of their own, and name that folder instead")),
        _ => Ok(()),
    }
}

/// The real paths of the data and of all the scripts of `task`.
fn real_secrets(task: &Task) -> Vec<PathBuf> {
    let scripts = task.snapshot.scripts.keys().map(Path::new);
    let secrets = secrets(&task.file.data).into_iter().chain(scripts);
    let real_path = |secret| task.snapshot.folder.join(secret).canonicalize().ok();
    secrets.filter_map(real_path).collect()
}

/// Refuses a `path` for a coding agent that overlaps the data or the scripts, or holds a run.
pub(crate) fn keep_answers_out_of_readable(listed: &Path, task: &Task) -> Result<()> {
    let path = listed.canonicalize();
    let path =
        path.map_err(|e| Error::unreadable(listed, e).context("`search.command.readable`"))?;
    let overlaps = |secret: &PathBuf| secret.starts_with(&path) || path.starts_with(secret);
    let is_run =
        |entry: &walkdir::DirEntry| entry.file_type().is_dir() && Store::exists(entry.path());
    let mut entries = WalkDir::new(&path).into_iter().flatten();
    let secret = real_secrets(task).into_iter().find(overlaps);
    let Some(secret) = secret.or_else(|| Some(entries.find(is_run)?.into_path())) else {
        return Ok(());
    };
    Err(Error::input(format!(
        "`{}` overlaps `{}`, so the coding agent could read the answers",
        path.display(),
        secret.display()
    ))
    .hint("list only the agent's own folders in `search.command.readable`"))
}

/// Refuses `files` that hold the data, the scripts or a run's journal, even through a link.
pub(crate) fn keep_answers_out_of_corpus(task: &Task) -> Result<()> {
    let secrets = real_secrets(task);
    for entry in task.corpus().entries()? {
        let source = entry.source.canonicalize().unwrap_or(entry.source);
        let is_secret = secrets.iter().any(|secret| source.starts_with(secret));
        if is_secret || (entry.is_folder && Store::exists(&source)) {
            return Err(Error::input(format!(
                "`files` holds `{}`, so a harness could read the answers",
                entry.guest_path.display()
            ))
            .hint(
                "keep the corpus in a folder of its own, apart from the data, the scripts and runs",
            ));
        }
    }
    Ok(())
}
