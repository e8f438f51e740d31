//! Turning a model's reply into a harness. An edit applies whole or not at all.

mod bounds;
mod diff;
mod fence;
mod syntax;
#[cfg(test)]
mod tests;

use std::fmt;

use coevo_core::harness::{MAX_FILES, is_tree};
use coevo_core::{Error, Harness, Result};
use regex::Regex;
use serde::{Deserialize, Serialize};

pub use bounds::{Block, blocks};
pub use diff::Hunk;
pub use syntax::with_python;

use crate::record::Outcome;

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
    pub(crate) fn admit(self, harness: &Harness, enforce_blocks: bool) -> Result<()> {
        if !harness.files.contains_key(&harness.entry) {
            return Err(Error::input(format!(
                "the harness `{}` is not text, so no model can edit it",
                harness.entry
            ))
            .hint("name its source instead, saved as UTF-8"));
        }
        let markers = "put a comment line `EVOLVE-BLOCK-START` before what may change, and `EVOLVE-BLOCK-END` after it";
        for (path, text) in harness.files.iter().filter(|_| enforce_blocks) {
            bounds::spans(text)
                .map_err(|fault| Error::input(format!("in `{path}`, {fault}")).hint(markers))?;
        }
        if matches!(self, Self::Block | Self::Append) && blocks(harness).is_empty() {
            return Err(Error::input(format!(
                "`{self}` edits need a block, and the harness has none"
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

    /// Whether the reply was an edit that its reason could help to mend.
    pub fn can_be_repaired(&self) -> bool {
        use Outcome::{Mismatch, OutOfBounds, Syntax, TooLarge, Unloadable};
        matches!(
            self.outcome,
            Mismatch | OutOfBounds | Syntax | TooLarge | Unloadable
        )
    }
}

/// Applies the replies to one request: the first, and then each repair.
#[derive(Clone, Debug)]
pub struct Editor {
    pub format: Format,
    /// The block that a `block` or `append` edit changes.
    pub place: usize,
    /// The start of the edit, which the reply continues.
    pub opening: String,
    /// What the new text of a `block` or `append` edit must match.
    pub pattern: Option<Regex>,
    pub max_file_bytes: usize,
    pub enforce_blocks: bool,
    /// Whether the hunks before a mismatch are kept for the repair.
    pub keep_prefix: bool,
    /// The hunks that have applied so far.
    pub kept: Vec<Hunk>,
}

impl Editor {
    /// `parent` as `reply` changes it.
    pub fn apply(&mut self, parent: &Harness, reply: &str) -> Result<Harness, Fault> {
        let kept = std::mem::take(&mut self.kept);
        let text = self.complete(&without_reasoning(reply).replace("\r\n", "\n"))?;
        let mut plain = parent.clone();
        plain
            .files
            .values_mut()
            .for_each(|text| *text = text.replace("\r\n", "\n"));

        let hunks = if self.format == Format::Append {
            Vec::new()
        } else {
            diff::parse(&text, &plain)?
        };
        let (edited, hunks) = match self.format {
            _ if !hunks.is_empty() => self.patch(&plain, kept, hunks)?,
            Format::Diff | Format::Rewrite => (
                fence::rewrite(&plain, &text, self.format == Format::Rewrite)?,
                hunks,
            ),
            Format::Block | Format::Append => (self.fill(&plain, &text)?, hunks),
        };
        let edited = if self.enforce_blocks {
            bounds::enforce(&plain, edited)?
        } else {
            edited
        };
        let child = self.admit(parent, &plain, edited)?;
        self.kept = hunks;
        Ok(child)
    }

    /// The whole text of the edit that `reply` continues.
    fn complete(&self, reply: &str) -> Result<String, Fault> {
        if reply.trim().is_empty() {
            return Err(Fault::new(Outcome::Malformed, "the reply is empty"));
        }
        let (opening, start) = (&self.opening, self.opening.trim());
        // Some endpoints cannot continue a prefill, and begin again.
        let began_again =
            reply.trim_start().starts_with(start) || reply.trim_start().starts_with("```");
        Ok(if began_again {
            reply.into()
        } else if self.format == Format::Diff || opening.contains("```") {
            format!("{opening}{reply}")
        } else {
            // The model may close a fence that nobody opened.
            format!("```\n{opening}{reply}")
        })
    }

    fn patch(
        &mut self,
        parent: &Harness,
        kept: Vec<Hunk>,
        new: Vec<Hunk>,
    ) -> Result<(Harness, Vec<Hunk>), Fault> {
        // A model that is asked for the remainder often sends everything again.
        let rest = new.iter().filter(|hunk| !kept.contains(hunk));
        let mut all: Vec<_> = kept.iter().chain(rest).cloned().collect();
        match diff::apply(parent, &all) {
            Ok(edited) => Ok((edited, all)),
            Err((applied, fault)) => diff::apply(parent, &new)
                .map(|edited| (edited, new))
                .map_err(|_| {
                    all.truncate(if self.keep_prefix { applied } else { 0 });
                    self.kept = all;
                    fault
                }),
        }
    }

    /// Replaces or extends the block.
    fn fill(&self, parent: &Harness, reply: &str) -> Result<Harness, Fault> {
        let blocks = blocks(parent);
        let block = blocks
            .get(self.place)
            .ok_or_else(|| Fault::new(Outcome::OutOfBounds, "there is no such block"))?;
        let code = fence::last_code(reply, syntax::is_python(block.path));
        let place_in_file = blocks[..self.place]
            .iter()
            .filter(|other| other.path == block.path)
            .count();
        let spans = bounds::spans(&code).unwrap_or_default();
        let mut new = spans
            .get(place_in_file)
            .or(spans.first())
            .map_or(code.as_str(), |span| &code[span.clone()]);
        if self.format == Format::Append {
            new = new
                .strip_prefix(block.text)
                .filter(|added| !added.trim().is_empty())
                .unwrap_or(new);
        }
        let new = new.trim_start_matches('\n').trim_end();
        if new.is_empty()
            || self
                .pattern
                .as_ref()
                .is_some_and(|pattern| !pattern.is_match(new))
        {
            return Err(Fault::new(
                Outcome::Malformed,
                "the new text is empty or not of the expected form",
            ));
        }

        let least = new
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(indent)
            .min_by_key(|indent| indent.len());
        let missing = block.indent.strip_prefix(least.unwrap_or("")).unwrap_or("");
        let mut new: String = new
            .lines()
            .map(|line| shifted(line, "", missing) + "\n")
            .collect();
        if self.format == Format::Append {
            if format!("\n{}", block.text).contains(&format!("\n{new}")) {
                return Err(Fault::new(
                    Outcome::Unchanged,
                    "the block already holds those lines",
                ));
            }
            new.insert_str(0, block.text);
        }
        let mut child = parent.clone();
        child
            .files
            .entry(block.path.into())
            .or_default()
            .replace_range(block.span.clone(), &new);
        Ok(child)
    }

    /// Gates each file that differs from `plain`, and gives it the line ends that it has in `parent`.
    fn admit(&self, parent: &Harness, plain: &Harness, edited: Harness) -> Result<Harness, Fault> {
        let mut child = parent.clone();
        for (path, text) in edited.files {
            let old = plain.files.get(&path);
            if old.is_some_and(|old| old.trim_end() == text.trim_end()) {
                continue;
            }
            let limit = self.max_file_bytes.max(old.map_or(0, String::len));
            if text.len() > limit {
                let reason = format!(
                    "`{path}` would have {} bytes, and the limit is {limit}",
                    text.len()
                );
                return Err(Fault::new(Outcome::TooLarge, reason));
            }
            if let Some(fault) = syntax::is_python(&path)
                .then(|| syntax::fault(&text))
                .flatten()
            {
                return Err(Fault::new(
                    Outcome::Syntax,
                    format!("`{path}` would not be valid Python: {fault}"),
                ));
            }
            let had_crlf = parent.files.get(&path) != old;
            child.files.insert(
                path,
                if had_crlf {
                    text.replace('\n', "\r\n")
                } else {
                    text
                },
            );
        }
        if child == *parent {
            return Err(Fault::new(Outcome::Unchanged, "the edit changes nothing"));
        }
        let overwrites_binary = child
            .files
            .keys()
            .any(|path| child.binaries.contains_key(path));
        if overwrites_binary
            || child.files.len() > MAX_FILES
            || !is_tree(child.files.keys().chain(child.binaries.keys()))
        {
            return Err(Fault::new(
                Outcome::OutOfBounds,
                "the edit names a file that the program cannot have",
            ));
        }
        Ok(child)
    }

    /// What to tell the model after `fault`.
    pub fn repair(&self, fault: &Fault) -> String {
        let request = match self.kept.len() {
            0 => "Nothing was changed. Send the whole edit again, corrected, in the same format."
                .into(),
            kept => {
                format!(
                    "Your first {kept} block(s) applied and are kept. Send only the remaining ones, corrected."
                )
            }
        };
        format!("The edit failed: {}\n\n{request}", fault.reason)
    }

    /// The hunks of the edit that applied, as one reply.
    pub fn whole_diff(&self) -> Option<String> {
        (!self.kept.is_empty()).then(|| {
            self.kept
                .iter()
                .map(Hunk::to_string)
                .collect::<Vec<_>>()
                .join("\n")
        })
    }
}

/// `reply` without the reasoning that leads it. Tags further on may be part of the code, and stay.
pub fn without_reasoning(mut reply: &str) -> &str {
    // Some chat templates open the tag themselves.
    if let Some((before, after)) = reply.split_once("\n</think>\n")
        && !before.contains("<think>")
    {
        reply = after;
    }
    while reply.trim_start().starts_with("<think>") {
        reply = reply
            .split_once("</think>")
            .map_or("", |(_, after)| after.trim_start_matches(' '));
    }
    reply
}

fn indent(line: &str) -> &str {
    &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
}

/// `line` with the start of its indent changed `from` one `to` another.
fn shifted(line: &str, from: &str, to: &str) -> String {
    if line.trim().is_empty() {
        return line.into();
    }
    format!(
        "{to}{}",
        line.strip_prefix(from).unwrap_or_else(|| line.trim_start())
    )
}

/// The file that the line before a block or a fence names: one of the harness's, or any after `File:`.
fn named_file(line: &str, harness: &Harness) -> Option<String> {
    let bare = |text: &'_ str| {
        text.trim_matches(|c: char| c.is_whitespace() || "#*`:\"'".contains(c))
            .to_owned()
    };
    let line = bare(line);
    match line
        .split_once(':')
        .filter(|(label, _)| bare(label).eq_ignore_ascii_case("file"))
    {
        Some((_, path)) => Some(bare(path).trim_start_matches("./").into()),
        None => harness.files.contains_key(&line).then_some(line),
    }
}
