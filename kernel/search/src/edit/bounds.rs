//! `EVOLVE-BLOCK` markers. Where a harness has any, nothing outside them may change.

use std::ops::Range;

use coevo_core::Harness;
pub(super) use coevo_core::markers::START;
use coevo_core::markers::{END, is_marker};
use coevo_core::text::cut;

use super::{Fault, QUOTED_LINE_BYTES, indent};
use crate::record::Outcome;

/// The lines between two markers.
#[derive(Clone, Debug)]
pub struct Block<'a> {
    pub path: &'a str,
    pub text: &'a str,
    /// Where `text` lies in its file, in bytes.
    pub span: Range<usize>,
    /// The indent of the opening marker.
    pub(super) indent: &'a str,
}

impl Block<'_> {
    /// The text with Unix line ends.
    pub fn unix_text(&self) -> String {
        self.text.replace("\r\n", "\n")
    }

    /// Whether the block has `lines`, which have Unix line ends, from the start of a line on.
    pub fn holds_lines(&self, lines: &str) -> bool {
        format!("\n{}", self.unix_text()).contains(&format!("\n{lines}"))
    }
}

/// Every block of `harness`, by file and then from the top.
pub fn blocks(harness: &Harness) -> Vec<Block<'_>> {
    let mut blocks = Vec::new();
    for (path, text) in &harness.files {
        for span in spans(text).unwrap_or_default() {
            let indent = indent(text[..span.start].lines().next_back().unwrap_or(""));
            blocks.push(Block {
                path,
                text: &text[span.clone()],
                span,
                indent,
            });
        }
    }
    blocks
}

/// The bytes of each block of `text`, or how its markers fail to pair.
pub(super) fn spans(text: &str) -> Result<Vec<Range<usize>>, String> {
    struct OpenBlock {
        line_number: usize,
        start: usize,
    }
    let mut spans = Vec::new();
    let mut open = None;
    let mut offset = 0;
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        if is_marker(line, START) {
            if open.is_some() {
                return Err(format!(
                    "the {START} on line {number} is inside another block"
                ));
            }
            open = Some(OpenBlock {
                line_number: number,
                start: offset + line.len(),
            });
        } else if is_marker(line, END) {
            let Some(block) = open.take() else {
                return Err(format!("the {END} on line {number} ends no block"));
            };
            spans.push(block.start..offset);
        }
        offset += line.len();
    }
    match open {
        None => Ok(spans),
        Some(block) => Err(format!(
            "the {START} on line {} is never ended",
            block.line_number
        )),
    }
}

/// The lines before, between and after `spans`, without blank ones or trailing spaces.
fn outside<'a>(text: &'a str, spans: &[Range<usize>]) -> Vec<&'a str> {
    let starts = [0].into_iter().chain(spans.iter().map(|span| span.end));
    let ends = spans.iter().map(|span| span.start).chain([text.len()]);
    let lines = starts
        .zip(ends)
        .flat_map(|(start, end)| text[start..end].lines());
    lines
        .map(str::trim_end)
        .filter(|line| !line.is_empty())
        .collect()
}

/// The first line of `old` that `new` changes, or else the first that it adds at the end.
fn first_difference<'a>(old: &[&'a str], new: &[&'a str]) -> Option<&'a str> {
    let same = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    old.get(same).or(new.get(same)).copied()
}

/// `parent` with the blocks of `edited`, provided that nothing else differs but blank space.
pub(super) fn enforce(parent: &Harness, edited: Harness) -> Result<Harness, Fault> {
    let refuse = |reason: String| Fault::new(Outcome::OutOfBounds, reason);
    let bounded = !blocks(parent).is_empty();
    let mut child = parent.clone();
    for (path, new) in edited.files {
        let new_spans = spans(&new).map_err(|fault| refuse(format!("in `{path}`, {fault}")))?;
        if !bounded {
            if !new_spans.is_empty() {
                return Err(refuse(format!(
                    "it adds {START} markers to `{path}`, and the program has none"
                )));
            }
            child.files.insert(path, new);
            continue;
        }
        let rule =
            format!("only lines between {START} and {END} may change, and the markers must stay");
        let old = parent
            .files
            .get(&path)
            .ok_or_else(|| refuse(format!("it adds the file `{path}`; {rule}")))?;
        let old_spans = spans(old).unwrap_or_default();
        let before = outside(old, &old_spans);
        let after = outside(&new, &new_spans);
        if let Some(line) = first_difference(&before, &after) {
            let line = cut(line.trim(), QUOTED_LINE_BYTES);
            return Err(refuse(format!(
                "it changes `{path}` outside the markers, at `{line}`; {rule}"
            )));
        }
        // From the last block to the first, so that the earlier spans stay valid.
        let text = child.files.entry(path).or_default();
        for (old_span, new_span) in old_spans.into_iter().zip(new_spans).rev() {
            text.replace_range(old_span, &new[new_span]);
        }
    }
    Ok(child)
}
