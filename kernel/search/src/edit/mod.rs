//! Turning a model's reply into a harness. An edit applies whole or not at all.

mod bounds;
mod changes;
mod diff;
mod editable;
mod editor;
mod fence;
mod locate;
mod syntax;
#[cfg(test)]
mod tests;

use std::fmt;

use coevo_core::{Error, Harness, Result};
use serde::{Deserialize, Serialize};

pub use bounds::{Block, blocks};
pub use changes::{added_lines, unified_diff};
pub use editable::Editable;
pub use editor::Editor;
pub use syntax::with_python;

use crate::record::Outcome;

/// The newest revision of how a reply becomes a harness. The wording of a fault is no part of it.
///
/// Revision 1 looked for reasoning in the reply. Since revision 2 that is left to the model
/// services, which can tell a tag that ends reasoning from one in the code. Revision 1 also
/// overlooked a SEARCH text before a dot, as `item` in `item.keys()`, and so took it for unique.
pub const EDIT_PARSER_REVISION: u32 = 2;

/// The most bytes of a line of the program that a fault quotes.
const QUOTED_LINE_BYTES: usize = 200;

/// `search.edit`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    /// SEARCH/REPLACE blocks.
    #[default]
    Diff,
    /// Whole files.
    Rewrite,
    /// The new text of one `EVOLVE-BLOCK`.
    Block,
    /// Lines for the end of one `EVOLVE-BLOCK`.
    Append,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Format {
    /// Refuses a harness that this format cannot edit.
    pub(crate) fn admit(
        self,
        harness: &Harness,
        editable: &Editable,
        enforce_blocks: bool,
    ) -> Result<()> {
        if !harness.files.contains_key(&harness.entry) {
            return Err(Error::input(format!(
                "the harness `{}` is not text, so no model can edit it",
                harness.entry
            ))
            .hint("name its source instead, saved as UTF-8"));
        }
        editable.admit(harness)?;
        let harness = &editable.part_of(harness);
        let markers = "put a comment line `EVOLVE-BLOCK-START` before what may change, and \
                       `EVOLVE-BLOCK-END` after it";
        if enforce_blocks {
            for (path, text) in &harness.files {
                if let Err(fault) = bounds::spans(text) {
                    return Err(Error::input(format!("in `{path}`, {fault}")).hint(markers));
                }
            }
        }
        if matches!(self, Self::Block | Self::Append) && blocks(harness).is_empty() {
            return Err(Error::input(format!(
                "`{self}` edits need a block, and no file that may change has one"
            ))
            .hint(markers));
        }
        Ok(())
    }
}

/// Why a reply gave no harness, in words for the model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub outcome: Outcome,
    pub reason: String,
}

impl Fault {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            reason: reason.into(),
        }
    }

    pub fn truncated() -> Self {
        Self::new(Outcome::Truncated, "the reply was cut at its token limit")
    }

    /// Whether the reply was an edit that its reason could help to mend.
    pub fn can_be_repaired(&self) -> bool {
        use Outcome::{Mismatch, OutOfBounds, Syntax, TooLarge, Unloadable};
        matches!(
            self.outcome,
            Mismatch | OutOfBounds | Syntax | TooLarge | Unloadable
        )
    }
}

/// The spaces and tabs that `line` starts with.
fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// `line` with the start of its indent changed `from` one `to` another.
fn reindented(line: &str, from: &str, to: &str) -> String {
    if line.trim().is_empty() {
        return line.into();
    }
    format!(
        "{to}{}",
        line.strip_prefix(from).unwrap_or_else(|| line.trim_start())
    )
}

/// The file that a line before a hunk or a fence names: one of the harness's, or any after `File:`.
fn named_file(line: &str, harness: &Harness) -> Option<String> {
    let line = without_markup(line);
    if let Some((label, path)) = line.split_once(':')
        && without_markup(label).eq_ignore_ascii_case("file")
    {
        return Some(without_markup(path).trim_start_matches("./").into());
    }
    harness.files.contains_key(line).then(|| line.into())
}

fn without_markup(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "#*`:\"'".contains(c))
}
