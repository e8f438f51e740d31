//! SEARCH/REPLACE blocks, here called hunks.

use std::fmt;

use coevo_core::Harness;
use coevo_core::text::{cut, nearest};

use super::{Fault, indent, named_file, shifted};
use crate::record::Outcome;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hunk {
    /// Unset, the text is sought in every file.
    path: Option<String>,
    old: Vec<String>,
    new: Vec<String>,
}

impl fmt::Display for Hunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path
            .iter()
            .try_for_each(|path| writeln!(f, "File: {path}"))?;
        let lines = |lines: &[String]| {
            lines
                .iter()
                .map(|line| format!("{line}\n"))
                .collect::<String>()
        };
        write!(
            f,
            "<<<<<<< SEARCH\n{}=======\n{}>>>>>>> REPLACE",
            lines(&self.old),
            lines(&self.new)
        )
    }
}

/// Whether `line` is a run of about seven of `sign`, and then `word`.
fn is_delimiter(line: &str, sign: char, word: &str) -> bool {
    let line = line.trim();
    let rest = line.trim_start_matches(sign);
    (5..=9).contains(&(line.len() - rest.len())) && rest.trim_start() == word
}

/// The hunks of `reply`.
pub(super) fn parse(reply: &str, harness: &Harness) -> Result<Vec<Hunk>, Fault> {
    let stray = || {
        let reason = "each block needs the lines `<<<<<<< SEARCH`, `=======` and `>>>>>>> REPLACE` once, in that order";
        Fault::new(Outcome::Mismatch, reason)
    };
    let (mut hunks, mut path) = (Vec::new(), None);
    // The open hunk, and whether its divider has come.
    let mut open: Option<(Hunk, bool)> = None;
    for line in reply.lines() {
        if is_delimiter(line, '<', "SEARCH") {
            if open
                .replace((
                    Hunk {
                        path: path.clone(),
                        ..Hunk::default()
                    },
                    false,
                ))
                .is_some()
            {
                return Err(stray());
            }
        } else if is_delimiter(line, '>', "REPLACE") {
            hunks.push(
                open.take()
                    .filter(|(_, divided)| *divided)
                    .ok_or_else(stray)?
                    .0,
            );
        } else {
            match &mut open {
                None => path = named_file(line, harness).or(path),
                Some((_, true)) if is_delimiter(line, '=', "") => return Err(stray()),
                Some((_, divided)) if is_delimiter(line, '=', "") => *divided = true,
                Some((hunk, false)) => hunk.old.push(line.into()),
                Some((hunk, true)) => hunk.new.push(line.into()),
            }
        }
    }
    if open.is_some() {
        Err(stray())
    } else {
        Ok(hunks)
    }
}

/// `parent` after every hunk, or how many applied and why the next did not.
pub(super) fn apply(parent: &Harness, hunks: &[Hunk]) -> Result<Harness, (usize, Fault)> {
    let mut child = parent.clone();
    for (place, hunk) in hunks.iter().enumerate() {
        let (path, text) = hunk.apply(&child).map_err(|why| {
            (
                place,
                Fault::new(
                    Outcome::Mismatch,
                    format!("the SEARCH text of block {} {why}", place + 1),
                ),
            )
        })?;
        child.files.insert(path, text);
    }
    Ok(child)
}

/// Ways to compare lines, strictest first. The first that finds anything decides.
#[derive(Clone, Copy)]
enum Likeness {
    Exact,
    TrailingSpace,
    Indent,
    PartOfLine,
}

/// One place where a hunk fits.
struct Match<'a> {
    path: &'a str,
    line: usize,
    bytes: std::ops::Range<usize>,
    /// The indent that the hunk has, and the one that the file has in its place.
    shift: (&'a str, &'a str),
}

impl Hunk {
    /// The file that the hunk changes, and its new text.
    fn apply(&self, harness: &Harness) -> Result<(String, String), String> {
        let (old, new) = (without_blank_ends(&self.old), without_blank_ends(&self.new));
        // A model often misnames the only file.
        let path = self
            .path
            .as_ref()
            .filter(|path| harness.files.contains_key(*path));
        if old.is_empty() {
            return match &self.path {
                Some(name) if path.is_none() => Ok((name.clone(), new.join("\n") + "\n")),
                _ => Err("is empty, which only a new file's may be".into()),
            };
        }
        let files = harness
            .files
            .iter()
            .filter(|(name, _)| path.is_none_or(|path| path == *name));
        let files: Vec<_> = files
            .map(|(name, text)| (name.as_str(), text.as_str()))
            .collect();

        for likeness in [
            Likeness::Exact,
            Likeness::TrailingSpace,
            Likeness::Indent,
            Likeness::PartOfLine,
        ] {
            let found: Vec<_> = files
                .iter()
                .flat_map(|(path, text)| find(path, text, old, likeness))
                .collect();
            match found.as_slice() {
                [] => {}
                [only] => {
                    let mut text = harness.files[only.path].clone();
                    let lines: Vec<_> = new
                        .iter()
                        .map(|line| shifted(line, only.shift.0, only.shift.1))
                        .collect();
                    let mut bytes = only.bytes.clone();
                    let is_whole = !matches!(likeness, Likeness::PartOfLine);
                    bytes.end += usize::from(
                        new.is_empty() && is_whole && text[bytes.end..].starts_with('\n'),
                    );
                    text.replace_range(bytes, &lines.join("\n"));
                    return Ok((only.path.into(), text));
                }
                several => {
                    let shown = several
                        .iter()
                        .take(3)
                        .map(|m| excerpt(m.path, &harness.files[m.path], m.line, old));
                    let shown = shown.collect::<Vec<_>>().join("\n");
                    return Err(format!(
                        "occurs more than once; add lines that tell the places apart.\n{shown}"
                    ));
                }
            }
        }

        let lines = || {
            files
                .iter()
                .flat_map(|file| file.1.lines().enumerate().map(move |line| (*file, line)))
        };
        let known = lines()
            .map(|(_, (_, line))| line.trim())
            .filter(|line| line.len() <= 400);
        let sought = cut(old[0].trim(), 400);
        let closest = nearest(&sought, known)
            .and_then(|near| lines().find(|(_, (_, line))| line.trim() == near));
        Err(match closest {
            Some(((path, text), (line, _))) => {
                format!(
                    "occurs nowhere. The nearest lines are in {}",
                    excerpt(path, text, line, old)
                )
            }
            None => format!("occurs nowhere, and no line is like `{sought}`"),
        })
    }
}

fn without_blank_ends(lines: &[String]) -> &[String] {
    let has_text = |line: &String| !line.trim().is_empty();
    lines
        .iter()
        .position(has_text)
        .zip(lines.iter().rposition(has_text))
        .map_or(&[], |(a, b)| &lines[a..=b])
}

/// Up to three places in `text` where the lines `old`, the first of which is not blank, occur.
fn find<'a>(path: &'a str, text: &'a str, old: &'a [String], likeness: Likeness) -> Vec<Match<'a>> {
    if let Likeness::PartOfLine = likeness {
        let sought = old.join("\n");
        let joins = |a: Option<char>, b: Option<char>| {
            [a, b]
                .iter()
                .all(|c| c.is_some_and(|c| c.is_alphanumeric() || c == '_' || c == '.'))
        };
        // `x = 1` is not a part of `max = 10`.
        let places = text
            .match_indices(&sought)
            .map(|(at, _)| at..at + sought.len())
            .filter(|bytes| {
                !joins(
                    text[..bytes.start].chars().next_back(),
                    sought.chars().next(),
                ) && !joins(sought.chars().next_back(), text[bytes.end..].chars().next())
            });
        let line = |at: usize| text[..at].matches('\n').count();
        return places
            .take(3)
            .map(|bytes| Match {
                path,
                line: line(bytes.start),
                bytes,
                shift: ("", ""),
            })
            .collect();
    }

    let mut at = 0;
    let with_start = |line: &'a str| {
        at += line.len() + 1;
        (at - line.len() - 1, line)
    };
    let lines: Vec<_> = text.split('\n').map(with_start).collect();
    let fits = |(line, window): (usize, &[(usize, &'a str)])| {
        let (ours, theirs) = (indent(&old[0]), indent(window[0].1));
        let shared = ours
            .bytes()
            .rev()
            .zip(theirs.bytes().rev())
            .take_while(|(a, b)| a == b)
            .count();
        let (from, to) = (
            &ours[..ours.len() - shared],
            &theirs[..theirs.len() - shared],
        );
        let same = |(old, (_, actual)): (&String, &(usize, &str))| match likeness {
            Likeness::Exact => old == actual,
            Likeness::Indent if !old.trim().is_empty() => {
                let rest = old.trim_end().strip_prefix(from);
                rest.is_some() && rest == actual.trim_end().strip_prefix(to)
            }
            _ => old.trim_end() == actual.trim_end(),
        };
        let (last_start, last) = window[window.len() - 1];
        let bytes = window[0].0..last_start + last.len();
        old.iter().zip(window).all(same).then_some(Match {
            path,
            line,
            bytes,
            shift: (from, to),
        })
    };
    lines
        .windows(old.len())
        .enumerate()
        .filter_map(fits)
        .take(3)
        .collect()
}

/// The lines of `text` around where `old` would be if it began at `line`.
fn excerpt(path: &str, text: &str, line: usize, old: &[String]) -> String {
    let first = line.saturating_sub(2);
    let lines: Vec<_> = text
        .lines()
        .skip(first)
        .take(line - first + old.len() + 2)
        .collect();
    format!(
        "`{path}`, from line {}:\n{}",
        first + 1,
        cut(&lines.join("\n"), 1200)
    )
}
