//! Finding the lines of a SEARCH text in a file, with some tolerance for how models copy them.

use std::ops::Range;

use super::indent;

/// The most matches that are sought in one file. Two already make a SEARCH text ambiguous.
pub(super) const MAX_MATCHES: usize = 3;

/// A way to compare lines.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tolerance {
    Exact,
    TrailingSpace,
    /// All lines may differ by the same indent.
    Indent,
    PartOfLine,
    /// Like `PartOfLine`, but any dot joins two words, as in revision 1 of the parser.
    PartOfLineBetweenDots,
}

impl Tolerance {
    /// The tolerances of this revision of the parser.
    pub fn strictest_first(revision: u32) -> [Self; 4] {
        let part_of_line = match revision {
            1 => Self::PartOfLineBetweenDots,
            _ => Self::PartOfLine,
        };
        [Self::Exact, Self::TrailingSpace, Self::Indent, part_of_line]
    }

    pub fn is_within_lines(self) -> bool {
        matches!(self, Self::PartOfLine | Self::PartOfLineBetweenDots)
    }
}

/// One place where a SEARCH text fits.
pub(super) struct Match<'a> {
    pub path: &'a str,
    /// The index of its first line.
    pub line: usize,
    pub bytes: Range<usize>,
    pub shift: Shift<'a>,
}

/// How the indent of a SEARCH text differs from the file's.
#[derive(Clone, Copy, Default)]
pub(super) struct Shift<'a> {
    /// What the SEARCH text's lines start with.
    pub from: &'a str,
    /// What the file's lines have instead.
    pub to: &'a str,
}

impl<'a> Shift<'a> {
    fn between(sought: &'a str, actual: &'a str) -> Self {
        let from = indent(sought);
        let to = indent(actual);
        let pairs = from.bytes().rev().zip(to.bytes().rev());
        let shared = pairs.take_while(|(a, b)| a == b).count();
        Self {
            from: &from[..from.len() - shared],
            to: &to[..to.len() - shared],
        }
    }
}

/// The first matches in the file `text` of the lines `sought`, the first of which is not blank.
pub(super) fn find<'a>(
    path: &'a str,
    text: &'a str,
    sought: &'a [String],
    tolerance: Tolerance,
) -> Vec<Match<'a>> {
    if tolerance.is_within_lines() {
        return find_within_lines(path, text, &sought.join("\n"), tolerance);
    }
    let lines: Vec<_> = text.split('\n').collect();
    let mut matches = Vec::new();
    let mut start = 0;
    for (line, window) in lines.windows(sought.len()).enumerate() {
        let shift = Shift::between(&sought[0], window[0]);
        let mut pairs = sought.iter().zip(window);
        if pairs.all(|(sought, actual)| is_same_line(sought, actual, tolerance, shift)) {
            let length = window.join("\n").len();
            matches.push(Match {
                path,
                line,
                bytes: start..start + length,
                shift,
            });
            if matches.len() == MAX_MATCHES {
                break;
            }
        }
        start += window[0].len() + 1;
    }
    matches
}

fn is_same_line(sought: &str, actual: &str, tolerance: Tolerance, shift: Shift<'_>) -> bool {
    match tolerance {
        Tolerance::Exact => sought == actual,
        Tolerance::Indent if !sought.trim().is_empty() => {
            let rest = sought.trim_end().strip_prefix(shift.from);
            rest.is_some() && rest == actual.trim_end().strip_prefix(shift.to)
        }
        _ => sought.trim_end() == actual.trim_end(),
    }
}

/// Matches that may begin and end inside a line, but not inside a word: `x = 1` is not a part of
/// `max = 10`.
fn find_within_lines<'a>(
    path: &'a str,
    text: &str,
    sought: &str,
    tolerance: Tolerance,
) -> Vec<Match<'a>> {
    let splits_word = |offset| splits_word(text, offset, tolerance);
    text.match_indices(sought)
        .map(|(start, _)| start..start + sought.len())
        .filter(|bytes| !splits_word(bytes.start) && !splits_word(bytes.end))
        .take(MAX_MATCHES)
        .map(|bytes| Match {
            path,
            line: text[..bytes.start].matches('\n').count(),
            bytes,
            shift: Shift::default(),
        })
        .collect()
}

/// Whether `offset` lies inside a name or a number.
fn splits_word(text: &str, offset: usize, tolerance: Tolerance) -> bool {
    let (before, after) = text.split_at(offset);
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_word_or_dot = |c: char| is_word(c) || c == '.';
    if tolerance == Tolerance::PartOfLineBetweenDots {
        return before.ends_with(is_word_or_dot) && after.starts_with(is_word_or_dot);
    }
    let is_in_number = |c: char| c.is_ascii_digit() || c == '.';
    (before.ends_with(is_word) && after.starts_with(is_word))
        || (before.ends_with(is_in_number) && after.starts_with(is_in_number))
}
