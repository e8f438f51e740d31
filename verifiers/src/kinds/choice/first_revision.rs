//! How revision 1 of `choice` finds a label in an output. Only runs that began with it use it.

use std::cmp::Reverse;
use std::ops::Range;

use super::fold;

/// The words with which an output announces its conclusion.
const CONCLUSIONS: [&str; 2] = ["answer is", "answer:"];

/// Those of `names` that the conclusion of `output` mentions, or else that it mentions anywhere.
pub fn named<'a>(names: &[&'a str], output: &str) -> Vec<&'a str> {
    let concluded = conclusion(output).map(|conclusion| mentioned(names, conclusion));
    let concluded = concluded.filter(|labels| !labels.is_empty());
    concluded.unwrap_or_else(|| mentioned(names, output))
}

/// Those of `names` that stand in `output` as whole words.
fn mentioned<'a>(names: &[&'a str], output: &str) -> Vec<&'a str> {
    let folded = fold(output);
    let mut mentions: Vec<(Range<usize>, &str)> = Vec::new();
    for label in names {
        // A label of one letter counts only as a capital, since "a" is also a word.
        let capital = label.to_ascii_uppercase();
        let is_letter = label.len() == 1 && *label != capital;
        if is_letter && occurrences(output, &capital).next().is_none() {
            continue;
        }
        mentions.extend(occurrences(&folded, label).map(|range| (range, *label)));
    }

    // A mention inside a longer one does not count: "not spam" does not also mention "spam".
    mentions.sort_by_key(|(range, _)| (range.start, Reverse(range.end)));
    let mut labels = Vec::new();
    let mut covered_to = 0;
    for (range, label) in mentions {
        if range.end > covered_to {
            covered_to = range.end;
            labels.push(label);
        }
    }
    labels.sort_unstable();
    labels.dedup();
    labels
}

/// The first line of text after the last of the [`CONCLUSIONS`] in `output`.
fn conclusion(output: &str) -> Option<&str> {
    let lower = output.to_ascii_lowercase();
    let end_of = |words: &&str| Some(lower.rfind(words)? + words.len());
    let start = CONCLUSIONS.iter().filter_map(end_of).max()?;
    output[start..].trim_start().lines().next()
}

/// Where `word` stands in `text` by itself, and not as a part of a longer word or number.
fn occurrences<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    let is_number = word.parse::<f64>().is_ok();
    let ranges = text
        .match_indices(word)
        .map(|(start, word)| start..start + word.len());
    ranges.filter(move |range| {
        let before = &text[..range.start];
        let after = &text[range.end..];
        let is_negated = is_number && before.ends_with('-');
        !is_negated
            && !continues(before.chars().rev(), is_number)
            && !continues(after.chars(), is_number)
    })
}

/// Whether the characters `beside` a word or a number, read outwards, make it a longer one.
fn continues(mut beside: impl Iterator<Item = char>, is_number: bool) -> bool {
    match beside.next() {
        Some('.' | ',') => is_number && beside.next().is_some_and(|c| c.is_ascii_digit()),
        Some(next) => next.is_alphanumeric() || next == '_',
        None => false,
    }
}
