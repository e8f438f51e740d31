//! Harnesses and adapters that the user names by a path, which may be that of an earlier run.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use coevo_core::corpus::Corpus;
use coevo_core::service::progress::Progress;
use coevo_core::service::verifier::{Split, Verifier};
use coevo_core::{Error, Harness, Result};
use coevo_journal::Store;
use coevo_trainer::tinker::STATE_FILE;

use crate::Record;
use crate::items::Items;
use crate::task::Change;

/// Reads a file or a folder. A run's folder stands for the best harness that the run has so far.
/// What belongs to `corpus` is left out.
pub(crate) fn read_harness(path: &Path, corpus: &Corpus) -> Result<Harness> {
    if !Store::exists(path) {
        let sources = corpus.0.values();
        let left_out: Vec<_> = sources.filter_map(|it| it.canonicalize().ok()).collect();
        let harness = Harness::read_without(path, &left_out)?;
        refuse_hidden_markers(&harness)?;
        return Ok(harness);
    }
    let store = Store::read_only(path)?;
    if Record::load(&store)?.is_training() {
        let path = path.display();
        let cause = format!("`{path}` is a training run, which has no best harness");
        let hint = format!("`coevo run TASK --adapter {path}` searches with its policy");
        return Err(Error::input(cause).hint(hint));
    }
    let best = coevo_search::summary(&store)?.best;
    if best.sha256.is_empty() {
        let path = path.display();
        return Err(
            Error::input(format!("the run `{path}` has no best harness yet"))
                .hint(format!("continue it with `coevo resume {path}`")),
        );
    }
    coevo_search::harness(&store, &best.sha256)
}

/// The changes that make the adapter at `path` the policy's, and keep it from being trained. A
/// run's folder stands for the adapter that the run wrote.
pub fn frozen_adapter(path: &Path) -> Result<Vec<Change>> {
    let folder = adapter_folder(path)?;
    Ok(vec![
        Change::path("models.policy.adapter", &folder)?,
        Change::new("search.evo2.train", "none"),
        Change::new("search.pacevolve.objective", "none"),
    ])
}

fn adapter_folder(path: &Path) -> Result<PathBuf> {
    let is_adapter = |folder: &Path| {
        folder.join("adapter_config.json").is_file() || folder.join(STATE_FILE).is_file()
    };
    let shown = path.display();
    if is_adapter(path) {
        return Ok(path.into());
    }
    if !Store::exists(path) {
        return Err(
            Error::input(format!("`{shown}` is neither a run nor an adapter")).hint(
                "name the folder that `coevo train` wrote, or one with `adapter_config.json`",
            ),
        );
    }
    let folder = path.join("adapter");
    if is_adapter(&folder) {
        return Ok(folder);
    }
    let hint = if Store::is_live(path) {
        "wait for it to end, or stop it with Ctrl-C".into()
    } else if Record::load(&Store::read_only(path)?)?.status.is_none() {
        format!("it was killed; continue it with `coevo resume {shown}`")
    } else {
        format!("`coevo report {shown}` says what its training did")
    };
    Err(Error::input(format!("the run `{shown}` has written no adapter")).hint(hint))
}

/// Markers are found line by line, so in a file whose lines end with a carriage return alone they
/// would silently bind nothing.
fn refuse_hidden_markers(harness: &Harness) -> Result<()> {
    for (path, text) in &harness.files {
        if text.contains("EVOLVE-BLOCK-START") && text.contains('\r') && !text.contains('\n') {
            let cause = format!("the lines of `{path}` end with a carriage return alone");
            return Err(Error::input(cause).hint("save it with Unix or Windows line ends"));
        }
    }
    Ok(())
}

/// Warns if the harness at `path` comes from a run that trained or selected on test items of
/// `verifier`, as one with another seed does. It says whether it warned.
pub(crate) fn warn_if_test_was_seen(
    path: &Path,
    verifier: &dyn Verifier,
    progress: &dyn Progress,
) -> bool {
    let Some(run) = run_of(path) else {
        return false;
    };
    let record = match run_that_saw_the_test(&run, verifier) {
        Ok(Some(record)) => record,
        Ok(None) => return false,
        Err(error) => {
            // The harness has been read, and is of use without its run's journal.
            tracing::warn!(error = ?error.kind, "cannot read the splits of an earlier run");
            return false;
        }
    };
    progress.warn(&format!(
        "`{}` trained or selected on items that are now test items, so its harness's test score \
         will be too high; to keep them apart, use that run's `[data]` and `--seed {}`",
        run.display(),
        record.seed
    ));
    true
}

/// The run whose folder, `best/` or file of `best/` is at `path`.
pub(crate) fn run_of(path: &Path) -> Option<PathBuf> {
    let path = path.canonicalize().ok()?;
    if Store::exists(&path) {
        return Some(path);
    }
    path.ancestors()
        .filter(|folder| folder.ends_with("best"))
        .filter_map(Path::parent)
        .find(|folder| Store::exists(folder))
        .map(Path::to_path_buf)
}

/// The record of the run in `folder`, if its search could use test items of `verifier`.
fn run_that_saw_the_test(folder: &Path, verifier: &dyn Verifier) -> Result<Option<Record>> {
    let store = Store::read_only(folder)?;
    let record = Record::load(&store)?;
    let earlier = &record.manifest;
    let now = verifier.manifest();
    let test = verifier.items(Split::Test);
    if test.is_empty() || earlier.splits.get(&Split::Test) == now.splits.get(&Split::Test) {
        return Ok(None);
    }

    let test_hashes: HashSet<_> = test.iter().map(|item| &item.hash).collect();
    let listed = Items::load(&store)?.listed;
    let has_overlap = listed
        .iter()
        .any(|listed| test_hashes.contains(&listed.item.hash));

    // A run lists only the start of a large split. If the same files were dealt in another way,
    // the rest of that split all but surely holds some of today's test items.
    let size = |split| earlier.splits.get(&split).map_or(0, |split| split.count);
    let has_unlisted = size(Split::Train).max(size(Split::Validation)) > Items::MOST_LISTED;
    let has_same_files = earlier.files.values().eq(now.files.values());
    let saw_the_test = has_overlap || (has_unlisted && has_same_files);
    Ok(saw_the_test.then_some(record))
}
