//! `choice`: the output names one label, and it is the answer.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use async_trait::async_trait;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result, text};
use regex::Regex;
use serde_json::Value;

use super::{Case, Kind, answer_text, marked, wrong};
use crate::Task;
use crate::data::Record;
use crate::fields::FieldValue;
use crate::value::{self, quote, regex};

/// The most labels of a task.
const MAX_LABELS: usize = 10_000;
/// The words with which an output announces its conclusion.
const CONCLUSIONS: [&str; 2] = ["answer is", "answer:"];

#[derive(Default)]
pub struct Choice {
    /// How often each spelling of each label occurs, by the label's [`name`].
    labels: BTreeMap<String, BTreeMap<String, usize>>,
    /// Whether `verifier.labels` fixed them.
    declared: bool,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    let mut choice = Choice::default();
    for label in &task.verifier.labels {
        choice.add(label.trim())?;
    }
    choice.declared = !choice.labels.is_empty();
    Ok(Box::new(choice))
}

/// `text` in lower case, with single spaces, and with `1.0` as `1`.
fn fold(text: &str) -> String {
    static WHOLE: LazyLock<Regex> = LazyLock::new(|| regex(r"([0-9])\.0+\b"));
    WHOLE.replace_all(&value::fold(text), "$1").into()
}

/// What all spellings of a label share: `(B)`, `b` and `B.` are one.
fn name(label: &str) -> String {
    let folded = fold(label);
    let bare = folded
        .trim_start_matches(['(', '"', '\''])
        .trim_end_matches([')', '"', '\'', '.']);
    if bare.is_empty() { folded } else { bare.into() }
}

impl Choice {
    /// Counts one occurrence of `label`.
    pub fn add(&mut self, label: &str) -> Result<()> {
        let spellings = self.labels.entry(name(label)).or_default();
        *spellings.entry(label.into()).or_default() += 1;
        if self.labels.len() > MAX_LABELS {
            return Err(
                Error::input(format!("the answers hold more than {MAX_LABELS} labels"))
                    .hint("check `data.answer`, or use the `exact` verifier"),
            );
        }
        Ok(())
    }

    /// Each label, as it is most often spelt.
    pub fn labels(&self) -> Vec<String> {
        self.labels
            .keys()
            .filter_map(|name| self.spelling(name))
            .collect()
    }

    /// The commonest spelling of the label with `name`.
    fn spelling(&self, name: &str) -> Option<String> {
        let spellings = self.labels.get(name)?;
        let (commonest, _) = spellings.iter().max_by_key(|(_, count)| **count)?;
        Some(commonest.clone())
    }

    /// The label that `output` is. Failing that, those that its conclusion mentions, and failing
    /// that, those that it mentions anywhere.
    fn named(&self, output: &str) -> Vec<&str> {
        if let Some((label, _)) = self.labels.get_key_value(&name(output)) {
            return vec![label];
        }
        if let Some(conclusion) = conclusion(output) {
            let labels = self.mentioned(conclusion);
            if !labels.is_empty() {
                return labels;
            }
        }
        self.mentioned(output)
    }

    /// The labels that stand in `output` as whole words.
    fn mentioned(&self, output: &str) -> Vec<&str> {
        let folded = fold(output);
        let mut mentions: Vec<(Range<usize>, &str)> = Vec::new();
        for label in self.labels.keys() {
            // A label of one letter counts only as a capital, since "a" is also a word.
            let capital = label.to_ascii_uppercase();
            let is_letter = label.len() == 1 && *label != capital;
            if is_letter && occurrences(output, &capital).next().is_none() {
                continue;
            }
            mentions.extend(occurrences(&folded, label).map(|range| (range, label.as_str())));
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

#[async_trait]
impl Kind for Choice {
    fn expected_output(&self) -> Option<&'static str> {
        Some("a text that names exactly one label")
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        let label = answer_text(&record.answer)?;
        if !self.declared {
            self.add(&label)?;
        } else if !self.labels.contains_key(&name(&label)) {
            return Err(Error::input(format!(
                "the answer {} is not in `verifier.labels`",
                quote(&label)
            ))
            .hint(text::suggest(
                &label,
                self.labels().iter().map(String::as_str),
            )));
        }
        Ok(name(&label).into())
    }

    fn answer(&self, record: &Record) -> Value {
        self.spelling(&name(&record.answer.text())).into()
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        Ok(match self.named(&output.text()).as_slice() {
            [] => wrong("the output names no label"),
            [label] => marked(*label == name(&case.record.answer.text())),
            _ => wrong("the output names more than one label"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_names_whole_labels() {
        let mut choice = Choice::default();
        for label in ["spam", "not spam", "Book", "(A)", "(B)", "C++", "0", "1.0"] {
            choice.add(label).unwrap();
        }
        for (output, labels) in [
            (" BOOK.\n", vec!["book"]),
            ("This is a book request", vec!["book"]),
            ("booking", vec![]),
            ("It is 1.00.", vec!["1"]),
            ("0.5, -1 or 2.1", vec![]),
            ("It is not  spam", vec!["not spam"]),
            ("spam or book", vec!["book", "spam"]),
            ("(A) fails, so the answer is (B).\nA remark", vec!["b"]),
            ("a", vec!["a"]),
            ("in C++!", vec!["c++"]),
        ] {
            assert_eq!(choice.named(output), labels, "{output}");
        }
    }
}
