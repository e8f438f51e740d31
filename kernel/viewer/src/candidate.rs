//! One candidate in full: its files, and the prompts and replies that led to it.

use coevo_core::service::journal::Journal;
use coevo_core::{Harness, Result};
use coevo_search::record::Candidate;
use serde::Serialize;
use serde_json::json;

use crate::exchanges::{self, Prompts};
use crate::{Json, to_json};

#[derive(Serialize)]
struct ShownFile<'a> {
    name: &'a str,
    /// Unset for a file that is as in the initial harness, which the page has too.
    text: Option<&'a str>,
}

pub fn read(journal: &dyn Journal, candidate: &Candidate, prompts: Prompts) -> Result<Json> {
    let own = harness(journal, candidate)?;
    let initial = match journal.get("0")? {
        Some(initial) if candidate.id != 0 => harness(journal, &initial)?,
        _ => None,
    };
    let initial = initial.unwrap_or_default();
    let mut shown = json!({
        "sha256": candidate.sha256,
        "reason": "",
        "metrics": candidate.metrics,
        "details": {},
        "files": own.as_ref().map(|own| files(own, &initial)),
        "exchanges": [],
    });
    if prompts == Prompts::Shown {
        shown["reason"] = json!(candidate.reason);
        shown["details"] = json!(candidate.details);
        shown["exchanges"] = json!(exchanges::read(journal, candidate)?);
    }
    to_json(&shown)
}

/// A candidate whose reply held no usable edit has none.
fn harness(journal: &dyn Journal, candidate: &Candidate) -> Result<Option<Harness>> {
    let sha256 = candidate.sha256.as_ref();
    sha256
        .map(|it| coevo_search::harness(journal, it))
        .transpose()
}

/// The text files of `harness`, the entry point first and the others by name.
fn files<'a>(harness: &'a Harness, initial: &Harness) -> Vec<ShownFile<'a>> {
    let mut files = Vec::new();
    for (name, text) in &harness.files {
        let is_new = initial.files.get(name) != Some(text);
        let text = is_new.then_some(text.as_str());
        files.push(ShownFile { name, text });
    }
    files.sort_by_key(|file| file.name != harness.entry);
    files
}
