//! What a run's `best/` should hold, and whether a person has changed it since it was written.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use coevo_core::service::journal::Journal;
use coevo_core::{Harness, Result};
use coevo_search::record::Best;
use serde_json::Value;
use walkdir::WalkDir;

use crate::{Hook, RunResult};

/// What merely running or browsing a harness leaves in its folder.
const LITTER: [&str; 2] = ["__pycache__", ".DS_Store"];

pub(crate) struct BestFolder<'a> {
    pub result: &'a RunResult,
    pub journal: &'a dyn Journal,
    pub hooks: &'a [Arc<dyn Hook>],
}

impl BestFolder<'_> {
    /// The files that stand for `harness` in the folder.
    pub fn files_of(&self, harness: &Harness) -> Result<Harness> {
        let mut files = harness.clone();
        for hook in self.hooks {
            files = hook
                .best_files(&files, self.result, self.journal)?
                .unwrap_or(files);
        }
        Ok(files)
    }

    /// Whether the folder holds anything but a harness that has led the run, or the initial one.
    pub fn is_edited(&self) -> Result<bool> {
        let folder = self.result.folder.join("best");
        let names = file_names(&folder);
        if names.is_empty() {
            return Ok(false);
        }
        let mut hashes = vec![self.result.summary.initial.sha256.clone()];
        for leader in self.journal.all::<Best>()? {
            hashes.push(leader?.sha256);
        }
        for sha256 in hashes.iter().rev() {
            let harness = coevo_search::harness(self.journal, sha256)?;
            let written = self.files_of(&harness)?;
            // What a hook adds, such as a time, need not come out the same again.
            let is_intact = |name: &String| {
                let text = written.files.get(name);
                let is_added =
                    text.is_some_and(|text| !harness.files.values().any(|own| own == text));
                is_added || fs::read(folder.join(name)).ok() == written.bytes(name)
            };
            let written_names = written.files.keys().chain(written.binaries.keys());
            if written_names.cloned().collect::<BTreeSet<_>>() == names
                && names.iter().all(is_intact)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the best harness is still the one that `result.json` names.
    pub fn has_same_winner(&self) -> bool {
        let written = fs::read(self.result.folder.join("result.json")).unwrap_or_default();
        let written: Value = serde_json::from_slice(&written).unwrap_or_default();
        written["best"]["sha256"] == self.result.summary.best.sha256
    }
}

fn file_names(folder: &Path) -> BTreeSet<String> {
    let entries = WalkDir::new(folder).into_iter();
    let entries = entries.filter_entry(|entry| !LITTER.iter().any(|it| entry.file_name() == *it));
    let files = entries
        .flatten()
        .filter(|entry| !entry.file_type().is_dir());
    let name = |path: &Path| Some(path.strip_prefix(folder).ok()?.to_string_lossy().into());
    files.filter_map(|entry| name(entry.path())).collect()
}
