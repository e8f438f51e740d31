//! What one harness changes in another.

use coevo_core::Harness;
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use crate::edit::blocks;

/// The text of one `append` edit, with what it did on its client's shard.
#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Addition {
    pub text: String,
    /// The block that it extends.
    #[serde(rename = "place")]
    pub block_index: usize,
    /// The clients that wrote it.
    pub clients: Vec<usize>,
    pub fixed: usize,
    pub broke: usize,
}

impl Addition {
    /// The text that `new` adds at the end of one block of `old`, with no clients yet.
    pub fn between(old: &Harness, new: &Harness) -> Option<Self> {
        for (block_index, (old, new)) in blocks(old).into_iter().zip(blocks(new)).enumerate() {
            if let Some(text) = new.text.strip_prefix(old.text)
                && !text.is_empty()
            {
                return Some(Self {
                    text: text.replace("\r\n", "\n"),
                    block_index,
                    ..Self::default()
                });
            }
        }
        None
    }

    /// Whether several clients wrote it, or it fixed an item.
    pub fn has_quorum(&self) -> bool {
        self.clients.len() > 1 || self.fixed > 0
    }
}

/// A file that differs between two harnesses. The old text of a new file is empty.
struct ChangedFile<'a> {
    path: &'a str,
    old: &'a str,
    new: &'a str,
}

fn changed_files<'a>(old: &'a Harness, new: &'a Harness) -> Vec<ChangedFile<'a>> {
    let mut changed = Vec::new();
    for (path, new) in &new.files {
        let old = old.files.get(path).map_or("", String::as_str);
        if old != new {
            changed.push(ChangedFile { path, old, new });
        }
    }
    changed
}

/// The unified diff of every file that changed.
pub(super) fn diff(old: &Harness, new: &Harness) -> String {
    let mut text = String::new();
    for file in changed_files(old, new) {
        let diff = TextDiff::from_lines(file.old, file.new);
        text += &diff.unified_diff().header(file.path, file.path).to_string();
    }
    text
}

/// The lines that `new` adds to `old`, trimmed, without blank ones.
pub(super) fn added_lines(old: &Harness, new: &Harness) -> Vec<String> {
    let mut lines = Vec::new();
    for file in changed_files(old, new) {
        for change in TextDiff::from_lines(file.old, file.new).iter_all_changes() {
            let line = change.value().trim();
            if change.tag() == ChangeTag::Insert && !line.is_empty() {
                lines.push(line.to_owned());
            }
        }
    }
    lines
}

pub(super) fn line_count(harness: &Harness) -> usize {
    harness
        .files
        .values()
        .map(|text| text.lines().count())
        .sum()
}
