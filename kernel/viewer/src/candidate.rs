//! One candidate in full: its files, how they differ from its parent's, and the prompts and replies
//! that led to it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use coevo_core::service::journal::Journal;
use coevo_core::{Harness, Result};
use coevo_search::record::Candidate;
use serde::Serialize;
use serde_json::json;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use crate::{Json, exchanges, to_json};

/// The most bytes that are sent of the files which the edit left alone.
const MAX_UNCHANGED_BYTES: usize = 1 << 20;
/// After this long, a diff is still right but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(200);

#[derive(Serialize)]
struct FileDiff<'a> {
    name: &'a str,
    /// The new text. It is unset for an unchanged file that there was no room for.
    text: Option<&'a str>,
    changes: Vec<Hunk<'a>>,
}

/// From line `at` of the new text, counted from 0, `added` lines stand in place of `removed`.
#[derive(Debug, PartialEq, Serialize)]
struct Hunk<'a> {
    at: usize,
    added: usize,
    removed: Vec<&'a str>,
}

pub fn read(journal: &dyn Journal, candidate: &Candidate) -> Result<Json> {
    let parent = match candidate.parent {
        Some(id) => journal.get::<Candidate>(&id.to_string())?,
        None => None,
    };
    let parent_sha256 = parent.and_then(|parent| parent.sha256);
    let old = harness(journal, parent_sha256.as_deref())?;
    let new = harness(journal, candidate.sha256.as_deref())?;
    let files = new
        .as_ref()
        .map(|new| file_diffs(old.as_ref().unwrap_or(new), new));

    to_json(&json!({
        "sha256": candidate.sha256,
        "parent_sha256": parent_sha256,
        "reason": candidate.reason,
        "metrics": candidate.metrics,
        "details": candidate.details,
        "files": files,
        "exchanges": exchanges::read(journal, candidate)?,
    }))
}

/// The harness with this hash. A candidate whose reply held no usable edit has none.
fn harness(journal: &dyn Journal, sha256: Option<&str>) -> Result<Option<Harness>> {
    sha256
        .map(|sha256| coevo_search::harness(journal, sha256))
        .transpose()
}

/// The text files of both harnesses, the entry point first and the others by name.
fn file_diffs<'a>(old: &'a Harness, new: &'a Harness) -> Vec<FileDiff<'a>> {
    let names: BTreeSet<_> = old.files.keys().chain(new.files.keys()).collect();
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|name| **name != new.entry);

    let deadline = Instant::now() + DIFF_TIME;
    let mut room = MAX_UNCHANGED_BYTES;
    let mut diffs = Vec::new();
    for name in names {
        let old_text = old.files.get(name).map_or("", String::as_str);
        let new_text = new.files.get(name).map_or("", String::as_str);
        let mut diff = FileDiff {
            name,
            text: Some(new_text),
            changes: Vec::new(),
        };
        if old_text != new_text {
            diff.changes = hunks(old_text, new_text, deadline);
        } else if new_text.len() <= room {
            room -= new_text.len();
        } else {
            diff.text = None;
        }
        diffs.push(diff);
    }
    diffs
}

fn hunks<'a>(old: &'a str, new: &'a str, deadline: Instant) -> Vec<Hunk<'a>> {
    let old: Vec<_> = old.split_terminator('\n').collect();
    let new: Vec<_> = new.split_terminator('\n').collect();
    let mut at = 0;
    let mut hunks = Vec::new();
    for operation in capture_diff_slices_deadline(Algorithm::Patience, &old, &new, Some(deadline)) {
        let new_lines = operation.new_range().len();
        if operation.tag() != DiffTag::Equal {
            hunks.push(Hunk {
                at,
                added: new_lines,
                removed: old[operation.old_range()].to_vec(),
            });
        }
        at += new_lines;
    }
    hunks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hunks_are_placed_in_the_new_text() {
        let hunks = |old, new| hunks(old, new, Instant::now() + Duration::from_secs(60));
        let hunk = |at, added, removed: &[&'static str]| Hunk {
            at,
            added,
            removed: removed.into(),
        };
        assert_eq!(
            hunks("a\nb\nc\nd\n", "x\ny\nb\nc\n"),
            [hunk(0, 2, &["a"]), hunk(4, 0, &["d"])]
        );
        assert_eq!(hunks("", "a\n"), [hunk(0, 1, &[])]);
    }
}
