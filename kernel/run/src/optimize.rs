//! Searching on a [`Draft`]. Its task is written inside the run's folder, so the run is whole.

use std::fs;
use std::path::Path;

use coevo_core::{Error, Result};
use coevo_journal::Store;

use crate::folder::Folder;
use crate::task::{Change, Draft, Given};
use crate::{Context, Ending, Record, Run, amend};

/// The folder of the task, in that of its run.
const TASK_FOLDER: &str = "task";
const BUDGET: &str = "search.budget";

/// Starts a run of `draft`, or continues the one in `out`.
pub async fn optimize(
    draft: &Draft,
    seed: u64,
    out: Option<&Path>,
    context: &Context,
) -> Result<Ending> {
    if let Some(out) = out.filter(|out| Store::exists(out)) {
        return reopen(draft, seed, out, context)?.resume(context).await;
    }
    let was_there = out.is_some_and(Path::exists);
    let folder = match out {
        Some(out) if was_there => take_if_empty(out)?,
        _ => Folder::create(out, &draft.name)?,
    };
    let started = async {
        let task = draft.write(&folder.path().join(TASK_FOLDER), context)?;
        Run::start_in(task, seed, || Ok(folder.clone()), context).await
    };
    let ending = started.await;
    if !Store::exists(folder.path()) {
        let _ = fs::remove_dir_all(folder.path().join(TASK_FOLDER));
        if !was_there {
            folder.remove();
        }
    }
    ending
}

/// Programs often make a folder before they name it.
fn take_if_empty(out: &Path) -> Result<Folder> {
    if out.read_dir().is_ok_and(|mut it| it.next().is_none()) {
        return Ok(Folder::at(out));
    }
    let cause = format!("`{}` already exists, and holds no run", out.display());
    Err(Error::input(cause).hint("choose a new or an empty folder as `out`"))
}

/// Opens the run in `folder`, if `draft` differs from its task only as a stored run may.
fn reopen(draft: &Draft, seed: u64, folder: &Path, context: &Context) -> Result<Run> {
    let scratch = tempfile::tempdir().map_err(|e| Error::unwritable(&std::env::temp_dir(), e))?;
    let record = Record::load_in(folder, &Store::read_only(folder)?)?;
    let stored = &record.snapshot;
    let task = draft.write_over(stored.table(), scratch.path(), context)?;

    // Data in a file of the user's is checked by its hash, when the run resumes.
    let has_same_data = match &draft.data {
        Some(Given::File { name, text }) => {
            fs::read_to_string(stored.folder.join(name)).is_ok_and(|old| old == *text)
        }
        _ => true,
    };
    for (what, is_same) in [
        ("another harness", task.snapshot.harness == stored.harness),
        ("other data", has_same_data),
        ("other tools", task.snapshot.scripts == stored.scripts),
        ("another seed", seed == record.seed),
    ] {
        if !is_same {
            let cause = format!("the run in `{}` began with {what}", folder.display());
            return Err(Error::input(cause)
                .hint("pass what it began with, or choose another `out` for a new run"));
        }
    }

    let mut changes = Change::between(&stored.table(), &task.snapshot.table());
    changes.retain(|change| change.key != BUDGET);
    amend::check(folder, &changes, context)?;
    let mut run = Run::reopen(folder, &changes, context)?;
    let search = draft.settings.get("search");
    if search.is_some_and(|it| it.get("budget").is_some()) {
        run.extend(task.file.search.budget)?;
    }
    Ok(run)
}
