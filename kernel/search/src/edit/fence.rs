//! Finding the code in a reply.

use std::collections::BTreeMap;

use coevo_core::Harness;

use super::{Fault, bounds, indent, named_file, shifted, syntax};
use crate::record::Outcome;

/// Tags of fences that show how to run a program, or what it printed.
const ASIDES: [&str; 7] = ["bash", "sh", "shell", "console", "output", "json", "diff"];
/// The most closing lines that one reply's fences try against the parser.
const MOST_PARSES: usize = 64;

struct Fence<'a> {
    /// The last line of text before it.
    caption: &'a str,
    tag: &'a str,
    code: String,
}

/// The length and the tag of the fence that `line` is.
fn fence_line(line: &str) -> Option<(usize, &str)> {
    let line = line.trim();
    let tag = line.trim_start_matches('`');
    let ticks = line.len() - tag.len();
    (ticks >= 3 && !tag.contains(['`', '"', '\''])).then_some((ticks, tag.trim()))
}

/// The fences of `reply` that hold anything. One that is never closed runs to the end.
fn fences(reply: &str, python: bool) -> Vec<Fence<'_>> {
    let lines: Vec<_> = reply.lines().collect();
    let (mut fences, mut at, mut caption) = (Vec::new(), 0, "");
    let mut parses = if python { MOST_PARSES } else { 0 };
    while let Some(line) = lines.get(at) {
        at += 1;
        let Some((ticks, tag)) = fence_line(line) else {
            caption = if line.trim().is_empty() {
                caption
            } else {
                line
            };
            continue;
        };
        let (rest, margin) = (&lines[at..], indent(line));
        let code = |end: usize| {
            rest[..end]
                .iter()
                .map(|line| shifted(line, margin, "") + "\n")
                .collect::<String>()
        };
        let inner = rest
            .iter()
            .enumerate()
            .filter(|(_, line)| indent(line).len() < margin.len() + 4);
        let inner = inner.filter_map(|(end, line)| {
            Some((end, fence_line(line).filter(|(n, _)| *n >= ticks)?.1))
        });

        // A fence inside a string literal leaves the literal open, so the code before it cannot parse.
        let closers = inner
            .clone()
            .filter(|(_, tag)| tag.is_empty())
            .map(|(end, _)| end);
        let parsed = closers.take(parses.min(16)).find(|end| {
            parses -= 1;
            syntax::fault(&code(*end)).is_none()
        });
        // Failing that, a tagged line opens a fence of its own.
        let mut depth = 1;
        let balanced = || {
            inner.clone().find_map(|(end, tag)| {
                depth += if tag.is_empty() { -1 } else { 1 };
                (depth == 0).then_some(end)
            })
        };
        let end = parsed.or_else(balanced).unwrap_or(rest.len());
        fences.push(Fence {
            caption: std::mem::take(&mut caption),
            tag,
            code: code(end),
        });
        at += end + 1;
    }
    fences.retain(|fence| !fence.code.trim().is_empty());
    fences
}

/// The code of the last fence that is no aside, or else the whole reply.
pub(super) fn last_code(reply: &str, python: bool) -> String {
    let last = fences(reply, python)
        .into_iter()
        .max_by_key(|fence| !ASIDES.contains(&fence.tag));
    last.map_or_else(|| reply.into(), |fence| fence.code)
}

/// `parent` with the files that `reply` rewrites. A `bare` reply needs no fence.
pub(super) fn rewrite(parent: &Harness, reply: &str, bare: bool) -> Result<Harness, Fault> {
    let mut fences = fences(reply, syntax::is_python(&parent.entry));
    if fences.is_empty() && bare {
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
        let path = named(fence).or_else(|| {
            (!any_named || completeness(parent.source(), fence) > (false, false, false, true))
                .then(|| parent.entry.clone())
        });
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
            .max_by_key(|fence| completeness(text, fence))
        {
            text.clone_from(&fence.code);
        }
    }
    Ok(child)
}

/// How much `fence` looks like a whole new version of `old`, and not like a snippet or a usage note.
fn completeness(old: &str, fence: &Fence) -> (bool, bool, bool, bool) {
    let keeps = |landmark: &str| old.contains(landmark) && fence.code.contains(landmark);
    let heads = old
        .lines()
        .filter(|line| indent(line).is_empty())
        .filter_map(|line| line.split_once('('));
    let mut definitions = heads
        .map(|(head, _)| head)
        .filter(|head| head.contains(' ') && !head.contains(['=', '#']));
    (
        keeps(bounds::START),
        keeps("def solve(") || keeps("fn solve("),
        definitions.any(keeps),
        !ASIDES.contains(&fence.tag),
    )
}
