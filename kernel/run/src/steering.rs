//! Hints and hand-written harnesses that a user gives a stored run.
//!
//! They are checked here before the run stores them, because a run keeps them for good. One that
//! the run already has is passed over, so that a command can be repeated.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_core::service::verifier::Verifier;
use coevo_core::{Error, Harness, Result};
use coevo_search::Summary;

use crate::task::keep_answers_out;
use crate::warm_start::{read_harness, warn_if_test_was_seen};
use crate::{Context, Record, Status, Task};

/// What has been given to a reopened run, and is not yet in its record.
#[derive(Default)]
pub(crate) struct Pending {
    hints: Vec<String>,
    added: Vec<AddedHarness>,
}

struct AddedHarness {
    path: PathBuf,
    harness: Harness,
}

impl Pending {
    pub fn hint(&mut self, text: &str) -> Result<()> {
        let text = text.trim();
        if text.is_empty() {
            return Err(Error::input("a hint is blank")
                .hint("write the advice in quotes, as `--hint \"Try a shorter prompt.\"`"));
        }
        self.hints.push(text.into());
        Ok(())
    }

    pub fn add(&mut self, path: &Path, task: &Task) -> Result<()> {
        let harness = read_candidate(path, task).map_err(|e| in_flag(e, path))?;
        self.added.push(AddedHarness {
            path: path.into(),
            harness,
        });
        Ok(())
    }

    /// Moves the new hints to `record`, whose run has made this many `proposals`.
    pub fn admit_hints(&mut self, record: &mut Record, summary: &Summary) -> Result<()> {
        let budget = record.budget();
        // A method may end with a rest of its budget that is too small for another round.
        let is_spent = summary.proposals >= budget || record.status == Some(Status::Complete);
        for hint in self.hints.drain(..) {
            if record.steering.hints.contains(&hint) {
                continue;
            }
            if summary.perfect {
                return Err(Error::input(
                    "the run has ended at a perfect score, so no proposal would get the hint",
                )
                .hint("to search on, start a new run with `--set search.stop_at_perfect=false`"));
            }
            if is_spent {
                return Err(Error::input(
                    "the run has no budget left, so no proposal would get the hint",
                )
                .hint(format!("add `--budget N`, with N above {budget}")));
            }
            record.steering.hints.push(hint);
        }
        Ok(())
    }

    /// Moves the new harnesses to `record`, if `verifier` can load them.
    pub async fn admit_harnesses(
        &mut self,
        record: &mut Record,
        verifier: &dyn Verifier,
        context: &Context,
    ) -> Result<()> {
        for AddedHarness { path, harness } in self.added.drain(..) {
            if record.steering.added.contains(&harness) {
                continue;
            }
            let shared = Arc::new(harness.clone());
            let check = verifier.check(&shared);
            if let Some(fault) = context.cancel.unless_cancelled(check).await? {
                let cause = format!("the harness cannot be loaded: {}", fault.trim_end());
                let hint = "mend it, or name its folder if it has several files; \
                            `coevo eval TASK --harness PATH` tries it";
                return Err(in_flag(Error::input(cause).hint(hint), &path));
            }
            record.test_was_seen |= warn_if_test_was_seen(&path, verifier, &*context.progress);
            record.steering.added.push(harness);
        }
        Ok(())
    }
}

/// Reads the harness at `path`, unless the search of `task` could not go on from it.
fn read_candidate(path: &Path, task: &Task) -> Result<Harness> {
    keep_answers_out(path, &task.snapshot.folder, &task.file.data)?;
    let mut harness = read_harness(path, &task.corpus())?;
    let entry = &task.snapshot.harness.entry;
    if harness.files.len() == 1 && harness.binaries.is_empty() {
        if task.snapshot.harness.files.len() > 1 && !path.is_dir() {
            return Err(
                Error::input("it is one file, and the run's harness is a folder")
                    .hint("copy the run's `best` folder, change the copy, and add that"),
            );
        }
        harness = Harness::single(entry, harness.source());
    }
    task.file.search.validate(&harness)?;
    if harness.entry != *entry {
        let own_entry = &harness.entry;
        return Err(Error::input(format!(
            "its entry point is `{own_entry}`, and the run's is `{entry}`"
        ))
        .hint(format!("rename `{own_entry}` to `{entry}`")));
    }
    Ok(harness)
}

fn in_flag(error: Error, path: &Path) -> Error {
    error.context(format!("`--add {}`", path.display()))
}
