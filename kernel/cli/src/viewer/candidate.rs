//! One candidate in full: its files, how they differ from its parent's, and what was said to get it.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use coevo_core::gateway::Exchange;
use coevo_core::service::journal::Journal;
use coevo_core::{Harness, Result};
use coevo_search::record::Candidate;
use serde::Serialize;
use serde_json::{Value, json};
use similar::{Algorithm, DiffTag};

use super::{Json, json};
use crate::export::advice;

/// The room for files that the edit left alone.
const UNCHANGED_BYTES: usize = 1 << 20;
/// After this, a diff is still right but may not be the shortest.
const DIFF_TIME: Duration = Duration::from_millis(200);

#[derive(Serialize)]
struct File<'a> {
    name: &'a str,
    /// Unset for an unchanged file that there was no room for.
    text: Option<&'a str>,
    changes: Vec<Change<'a>>,
}

/// From line `at` of the new text, counted from 0, `added` lines stand in place of `removed`.
#[derive(Debug, PartialEq, Serialize)]
struct Change<'a> {
    at: usize,
    added: usize,
    removed: Vec<&'a str>,
}

pub fn read(journal: &dyn Journal, candidate: &Candidate) -> Result<Json> {
    let harness = |candidate: &Candidate| {
        candidate
            .sha256
            .as_ref()
            .map(|sha256| coevo_search::harness(journal, sha256))
            .transpose()
    };
    let parent = candidate
        .parent
        .map_or(Ok(None), |id| journal.get::<Candidate>(&id.to_string()))?;
    let (old, new) = (
        parent.as_ref().map_or(Ok(None), harness)?,
        harness(candidate)?,
    );
    let keys = advice(candidate).chain(candidate.exchanges.iter().map(String::as_str));
    let exchanges = keys
        .filter_map(|key| journal.get(key).transpose())
        .map(|stored| stored.map(exchange));
    json(&json!({
        "sha256": candidate.sha256,
        "parent_sha256": parent.and_then(|parent| parent.sha256),
        "reason": candidate.reason,
        "metrics": candidate.metrics,
        "details": candidate.details,
        "files": new.as_ref().map(|new| files(old.as_ref().unwrap_or(new), new)),
        "exchanges": exchanges.collect::<Result<Vec<_>>>()?,
    }))
}

fn exchange(
    Exchange {
        role,
        model,
        request,
        result,
        ..
    }: Exchange,
) -> Value {
    let model = Path::new(&model);
    let model = model
        .file_name()
        .filter(|_| model.is_absolute())
        .unwrap_or(model.as_os_str())
        .to_string_lossy();
    let mut shown = json!({"role": role, "model": model, "messages": request.messages, "prefill": request.prefill});
    match result {
        Ok(completion) => {
            (shown["reply"], shown["reasoning"]) =
                (json!(completion.reply), completion.reasoning.into())
        }
        Err(refusal) => shown["refusal"] = refusal.cause.into(),
    }
    shown
}

/// The text files of both harnesses, the entry point first.
fn files<'a>(old: &'a Harness, new: &'a Harness) -> Vec<File<'a>> {
    let names: BTreeSet<_> = old
        .files
        .keys()
        .chain(new.files.keys())
        .map(|name| (*name != new.entry, name))
        .collect();
    let (mut room, deadline) = (UNCHANGED_BYTES, Instant::now() + DIFF_TIME);
    let file = |(_, name): (bool, &'a String)| {
        let [before, text] =
            [old, new].map(|harness| harness.files.get(name).map_or("", String::as_str));
        if before != text {
            return File {
                name,
                text: Some(text),
                changes: changes(before, text, deadline),
            };
        }
        let left = room.checked_sub(text.len());
        room = left.unwrap_or(room);
        File {
            name,
            text: left.map(|_| text),
            changes: Vec::new(),
        }
    };
    names.into_iter().map(file).collect()
}

fn changes<'a>(old: &'a str, new: &'a str, deadline: Instant) -> Vec<Change<'a>> {
    let [old, new] = [old, new].map(|text| text.split_terminator('\n').collect::<Vec<_>>());
    let mut at = 0;
    let mut changes = Vec::new();
    for step in
        similar::capture_diff_slices_deadline(Algorithm::Patience, &old, &new, Some(deadline))
    {
        let (tag, removed, added) = step.as_tag_tuple();
        if tag != DiffTag::Equal {
            changes.push(Change {
                at,
                added: added.len(),
                removed: old[removed].to_vec(),
            });
        }
        at += added.len();
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_placed_in_the_new_text() {
        let changes = |old, new| changes(old, new, Instant::now() + Duration::from_secs(60));
        let change = |at, added, removed: &[&'static str]| Change {
            at,
            added,
            removed: removed.into(),
        };
        assert_eq!(
            changes("a\nb\nc\nd\n", "x\ny\nb\nc\n"),
            [change(0, 2, &["a"]), change(4, 0, &["d"])]
        );
        assert_eq!(changes("", "a\n"), [change(0, 1, &[])]);
    }
}
