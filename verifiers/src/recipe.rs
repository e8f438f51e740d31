//! What this crate adds to a run's recipe: the texts that scorers send to a model, and revisions.
//!
//! A new run takes these from here and stores them. Everything else in the crate reads them from
//! the [`Task`], so a stored run goes on with the ones that it began with.

use coevo_core::recipe::Prompts;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

use crate::Task;
use crate::kinds::judge;

/// The newest seeding revision, which decides what an item's label is made from.
///
/// In revision 1 the label is the item's hash, which covers the answer. In revision 2 it covers
/// nothing that is hidden from a guest.
pub const SEEDING_REVISION: u32 = 2;

/// The newest reading revision. In revision 1, a table's column of `3.9` and `3.10` held numbers.
pub const READING_REVISION: u32 = 2;

/// The revision of a scorer that has never been corrected.
pub(crate) const FIRST_SCORER_REVISION: u32 = 1;

/// The newest revision of each kind whose scorer has been corrected.
const CORRECTED_SCORERS: &[(&str, u32)] = &[
    ("bird", 2),
    ("choice", 2),
    ("ds1000", 2),
    ("exact", 2),
    ("f1", 2),
    ("judge", 2),
    ("livecodebench", 2),
    ("longmemeval", 2),
    ("number", 2),
    ("openevolve", 2),
    ("swe-bench", 2),
];

/// The newest revision of the scorer of a `verifier.kind`.
///
/// A correction that could change a verdict is a new revision. List the
/// kind in `CORRECTED_SCORERS` with the next number, and have its module choose the old or the new
/// behaviour by [`Task::scorer_revision`]. The old behaviour stays for the runs that began with it,
/// so old and new verdicts never mix.
pub fn scorer_revision(kind: &str) -> u32 {
    CORRECTED_SCORERS
        .iter()
        .find(|(name, _)| *name == kind)
        .map_or(FIRST_SCORER_REVISION, |(_, revision)| *revision)
}

/// Every built-in text that a scorer sends to a model, by name.
pub fn prompts() -> Prompts {
    Prompts::new(judge::PROMPTS)
}

/// Refuses a task whose revisions this release does not have.
pub(crate) fn check_revisions(task: &Task) -> Result<()> {
    let kind = &task.verifier.kind;
    check_revision("seeding", task.seeding_revision, SEEDING_REVISION)?;
    check_revision("reading", task.reading_revision, READING_REVISION)?;
    check_revision(
        &format!("the `{kind}` verifier"),
        task.scorer_revision,
        scorer_revision(kind),
    )
}

/// Revision 1 of BIRD's scorer ran a model's SQL in coevo's own process, which nothing may do. So
/// it is the one revision that is not kept. Its rules are, and only the build of SQLite differs.
pub(crate) fn warn_of_replaced_scorer(task: &Task, progress: &dyn Progress) {
    if task.verifier.kind == "bird" && task.scorer_revision == FIRST_SCORER_REVISION {
        progress.warn(
            "this run's stored verdicts came from coevo's own SQLite, and any new ones come from \
             your Python's; a query that depends on SQLite's version may score differently",
        );
    }
}

fn check_revision(subject: &str, revision: u32, newest: u32) -> Result<()> {
    if (1..=newest).contains(&revision) {
        return Ok(());
    }
    Err(Error::input(format!(
        "the run needs revision {revision} of {subject}, and the newest here is {newest}"
    ))
    .hint("use the release of coevo that began the run, or a later one"))
}
