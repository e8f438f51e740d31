//! Finding the code in a reply.

use std::collections::BTreeMap;

use coevo_core::Harness;

use super::{Fault, bounds, indent, named_file, reindented, syntax};
use crate::record::Outcome;

/// Tags of fences that show how to run a program, or what it printed.
const ASIDES: [&str; 7] = ["bash", "sh", "shell", "console", "output", "json", "diff"];
/// The most closing lines that are tried against the parser, in one reply and for one fence.
const MAX_PARSES: usize = 64;
const MAX_PARSES_PER_FENCE: usize = 16;
/// As in Markdown, backticks indented this much more than their fence are part of its code.
const NESTED_INDENT: usize = 4;

struct Fence<'a> {
    /// The last line of text before it.
    caption: &'a str,
    tag: &'a str,
    code: String,
}

/// A line of backticks that opens or closes a fence.
struct Delimiter<'a> {
    ticks: usize,
    /// What follows the backticks, such as a language.
    tag: &'a str,
    indent: &'a str,
}

impl<'a> Delimiter<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let trimmed = line.trim();
        let tag = trimmed.trim_start_matches('`');
        let ticks = trimmed.len() - tag.len();
        (ticks >= 3 && !tag.contains(['`', '"', '\''])).then(|| Self {
            ticks,
            tag: tag.trim(),
            indent: indent(line),
        })
    }

    /// `lines` as the code of the fence that this opens.
    fn code(&self, lines: &[&str]) -> String {
        lines
            .iter()
            .map(|line| reindented(line, self.indent, "") + "\n")
            .collect()
    }

    /// The delimiters among `lines` that are strong enough to close this one, with their indices.
    fn peers<'l>(&self, lines: &[&'l str]) -> impl Iterator<Item = (usize, Delimiter<'l>)> {
        lines.iter().enumerate().filter_map(|(index, line)| {
            let other = Delimiter::parse(line)?;
            let is_nested = other.indent.len() >= self.indent.len() + NESTED_INDENT;
            (other.ticks >= self.ticks && !is_nested).then_some((index, other))
        })
    }

    /// The first closing line before which the code is Python. Backticks inside a string literal
    /// leave the literal open, so the code before them cannot parse.
    fn end_by_syntax(&self, lines: &[&str], parses_left: &mut usize) -> Option<usize> {
        let closers = self.peers(lines).filter(|(_, peer)| peer.tag.is_empty());
        for (end, _) in closers.take(MAX_PARSES_PER_FENCE.min(*parses_left)) {
            *parses_left -= 1;
            if syntax::fault(&self.code(&lines[..end])).is_none() {
                return Some(end);
            }
        }
        None
    }

    /// The closing line that balances this one, if each tagged line opens a fence of its own.
    fn end_by_nesting(&self, lines: &[&str]) -> Option<usize> {
        let mut depth = 1;
        for (end, peer) in self.peers(lines) {
            depth += if peer.tag.is_empty() { -1 } else { 1 };
            if depth == 0 {
                return Some(end);
            }
        }
        None
    }
}

/// The fences of `reply` that hold anything. One that is never closed runs to the end.
fn fences(reply: &str, is_python: bool) -> Vec<Fence<'_>> {
    let lines: Vec<_> = reply.lines().collect();
    let mut fences = Vec::new();
    let mut caption = "";
    let mut parses_left = if is_python { MAX_PARSES } else { 0 };
    let mut next = 0;
    while let Some(line) = lines.get(next) {
        next += 1;
        let Some(opener) = Delimiter::parse(line) else {
            if !line.trim().is_empty() {
                caption = line;
            }
            continue;
        };
        let rest = &lines[next..];
        let end = opener
            .end_by_syntax(rest, &mut parses_left)
            .or_else(|| opener.end_by_nesting(rest))
            .unwrap_or(rest.len());
        fences.push(Fence {
            caption,
            tag: opener.tag,
            code: opener.code(&rest[..end]),
        });
        caption = "";
        next += end + 1;
    }
    fences.retain(|fence| !fence.code.trim().is_empty());
    fences
}

/// The code of the last fence that is no aside, or else of the last aside, or else the whole reply.
pub(super) fn last_code(reply: &str, is_python: bool) -> String {
    let last = fences(reply, is_python)
        .into_iter()
        .max_by_key(|fence| !ASIDES.contains(&fence.tag));
    last.map_or_else(|| reply.into(), |fence| fence.code)
}

/// `parent` with the files that `reply` rewrites. If it has no fence and `fence_is_optional`, the
/// whole reply is the entry point.
pub(super) fn rewrite(
    parent: &Harness,
    reply: &str,
    fence_is_optional: bool,
) -> Result<Harness, Fault> {
    let mut fences = fences(reply, syntax::is_python(&parent.entry));
    if fences.is_empty() && fence_is_optional {
        fences.push(Fence {
            caption: "",
            tag: "",
            code: format!("{}\n", reply.trim_start_matches('\n').trim_end()),
        });
    }
    let named =
        |fence: &Fence| named_file(fence.caption, parent).or_else(|| named_file(fence.tag, parent));
    let any_named = fences.iter().any(|fence| named(fence).is_some());
    let mut versions = BTreeMap::<String, Vec<&Fence>>::new();
    for fence in &fences {
        // Beside named files, a fence with no name is the entry point only if it looks like it.
        let mut path = named(fence);
        if path.is_none() && (!any_named || Completeness::of(parent.source(), fence).has_landmark())
        {
            path = Some(parent.entry.clone());
        }
        if let Some(path) = path {
            versions.entry(path).or_default().push(fence);
        }
    }
    if versions.is_empty() {
        return Err(Fault::new(
            Outcome::Malformed,
            "the reply holds no SEARCH/REPLACE block and no code fence",
        ));
    }
    let mut child = parent.clone();
    for (path, versions) in versions {
        let text = child.files.entry(path).or_default();
        // Of equally complete versions, this takes the last.
        if let Some(fence) = versions
            .into_iter()
            .max_by_key(|fence| Completeness::of(text, fence))
        {
            text.clone_from(&fence.code);
        }
    }
    Ok(child)
}

/// How much a fence looks like a whole new version of a file, and not like a snippet or a usage
/// note. The fields are compared in their order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Completeness {
    keeps_marker: bool,
    keeps_solve: bool,
    keeps_a_definition: bool,
    is_no_aside: bool,
}

impl Completeness {
    fn of(old: &str, fence: &Fence) -> Self {
        let keeps = |landmark: &str| old.contains(landmark) && fence.code.contains(landmark);
        Self {
            keeps_marker: keeps(bounds::START),
            keeps_solve: keeps("def solve(") || keeps("fn solve("),
            keeps_a_definition: old.lines().filter_map(definition).any(keeps),
            is_no_aside: !ASIDES.contains(&fence.tag),
        }
    }

    fn has_landmark(&self) -> bool {
        self.keeps_marker || self.keeps_solve || self.keeps_a_definition
    }
}

/// The start of `line`, such as `def vote`, if it seems to define something at the top level.
fn definition(line: &str) -> Option<&str> {
    let (start, _) = line.split_once('(')?;
    let is_definition = start.contains(' ') && !start.contains(['=', '#']);
    (indent(line).is_empty() && is_definition).then_some(start)
}
