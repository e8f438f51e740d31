//! What one harness changes in another.

use coevo_core::Harness;
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use crate::edit::blocks;

/// The text of one `append` edit, with what it did on its client's shard.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Addition {
    pub text: String,
    /// The block that it extends.
    pub place: usize,
    /// The clients that wrote it.
    pub clients: Vec<usize>,
    pub fixed: usize,
    pub broke: usize,
}

/// The block of `old` that `new` extends, and the text at its end.
pub(super) fn appended(old: &Harness, new: &Harness) -> Option<(usize, String)> {
    let pairs = blocks(old).into_iter().zip(blocks(new));
    pairs.enumerate().find_map(|(place, (old, new))| {
        new.text
            .strip_prefix(old.text)
            .filter(|text| !text.is_empty())
            .map(|text| (place, text.replace("\r\n", "\n")))
    })
}

/// Each file of `new` that differs from `old`: its path, its old text and its new one.
fn changed<'a>(
    old: &'a Harness,
    new: &'a Harness,
) -> impl Iterator<Item = (&'a str, &'a str, &'a str)> {
    let files = new
        .files
        .iter()
        .map(|(path, text)| (&**path, old.files.get(path).map_or("", |old| old), &**text));
    files.filter(|(_, old, new)| old != new)
}

pub(super) fn diff(old: &Harness, new: &Harness) -> String {
    let file = |(path, old, new): (&str, &str, &str)| {
        TextDiff::from_lines(old, new)
            .unified_diff()
            .header(path, path)
            .to_string()
    };
    changed(old, new).map(file).collect()
}

/// The lines that `new` adds to `old`, trimmed, without blank ones.
pub(super) fn added_lines(old: &Harness, new: &Harness) -> Vec<String> {
    let mut lines = Vec::new();
    for (_, old, new) in changed(old, new) {
        let diff = TextDiff::from_lines(old, new);
        let added = diff
            .iter_all_changes()
            .filter(|change| change.tag() == ChangeTag::Insert);
        lines.extend(
            added
                .map(|change| change.value().trim().to_owned())
                .filter(|line| !line.is_empty()),
        );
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
