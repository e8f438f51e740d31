//! What one harness changes in another.

use coevo_core::Harness;
use similar::{ChangeTag, TextDiff};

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
pub fn unified_diff(old: &Harness, new: &Harness) -> String {
    let mut text = String::new();
    for file in changed_files(old, new) {
        let diff = TextDiff::from_lines(file.old, file.new);
        text += &diff.unified_diff().header(file.path, file.path).to_string();
    }
    text
}

/// The lines that `new` adds to `old`, trimmed, without blank ones.
pub fn added_lines(old: &Harness, new: &Harness) -> Vec<String> {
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
