//! `choice`: the output names one label, and it is the answer.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use async_trait::async_trait;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result, text};
use regex::Regex;
use serde_json::Value;

use super::{Case, Kind, filled, marked, wrong};
use crate::Task;
use crate::data::Record;
use crate::value::{self, quote};

/// The most labels of a task.
const MAX_LABELS: usize = 10_000;

#[derive(Default)]
pub struct Choice {
    /// How often each spelling of each label occurs, by the label's [`name`].
    labels: BTreeMap<String, BTreeMap<String, usize>>,
    /// Whether `verifier.labels` fixed them.
    declared: bool,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    let mut choice = Choice::default();
    task.verifier
        .labels
        .iter()
        .try_for_each(|label| choice.add(label.trim()))?;
    Ok(Box::new(Choice {
        declared: !choice.labels.is_empty(),
        ..choice
    }))
}

/// `text` in lower case, with single spaces, and with `1.0` as `1`.
fn fold(text: &str) -> String {
    static WHOLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([0-9])\.0+\b").expect("a valid pattern"));
    WHOLE.replace_all(&value::fold(text), "$1").into()
}

/// What all spellings of a label share: `(B)`, `b` and `B.` are one.
fn name(label: &str) -> String {
    let folded = fold(label);
    match folded
        .trim_start_matches(['(', '"', '\''])
        .trim_end_matches([')', '"', '\'', '.'])
    {
        "" => folded,
        bare => bare.into(),
    }
}

impl Choice {
    pub fn add(&mut self, label: &str) -> Result<()> {
        *self
            .labels
            .entry(name(label))
            .or_default()
            .entry(label.into())
            .or_default() += 1;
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

    fn spelling(&self, name: &str) -> Option<String> {
        self.labels
            .get(name)?
            .iter()
            .max_by_key(|(_, count)| **count)
            .map(|(spelling, _)| spelling.clone())
    }

    /// The labels that `output` is or, failing that, mentions.
    fn named(&self, output: &str) -> Vec<&str> {
        if let Some((whole, _)) = self.labels.get_key_value(&name(output)) {
            return vec![whole];
        }
        let lower = output.to_ascii_lowercase();
        let marks = ["answer is", "answer:"]
            .iter()
            .filter_map(|mark| Some(lower.rfind(mark)? + mark.len()));
        match marks.max().map(|start| {
            self.mentioned(
                output[start..]
                    .trim_start()
                    .lines()
                    .next()
                    .unwrap_or_default(),
            )
        }) {
            Some(concluded) if !concluded.is_empty() => concluded,
            _ => self.mentioned(output),
        }
    }

    fn mentioned(&self, output: &str) -> Vec<&str> {
        let folded = fold(output);
        let mut found: Vec<(Range<usize>, &str)> = Vec::new();
        for label in self.labels.keys() {
            // "a" is a word, and "A" a choice.
            let is_letter = label.len() == 1 && label != &label.to_ascii_uppercase();
            if !is_letter || words(output, &label.to_ascii_uppercase()).next().is_some() {
                found.extend(words(&folded, label).map(|range| (range, label.as_str())));
            }
        }
        // "not spam" does not also mention "spam".
        found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        let mut end = 0;
        found.retain(|(range, _)| {
            let reaches_further = range.end > end;
            end = end.max(range.end);
            reaches_further
        });
        let mut labels: Vec<_> = found.into_iter().map(|(_, label)| label).collect();
        labels.sort_unstable();
        labels.dedup();
        labels
    }
}

/// Where `word` stands in `text` by itself.
fn words<'a>(text: &'a str, word: &'a str) -> impl Iterator<Item = Range<usize>> + 'a {
    /// Whether the characters beside `word`, read outwards, carry a word or a decimal on.
    fn joins(mut beside: impl Iterator<Item = char>, digit: bool) -> bool {
        match beside.next() {
            Some('.' | ',') => digit && beside.next().is_some_and(|c| c.is_ascii_digit()),
            next => next.is_some_and(|c| c.is_alphanumeric() || c == '_'),
        }
    }
    let digit = word.parse::<f64>().is_ok();
    let ranges = text
        .match_indices(word)
        .map(|(start, word)| start..start + word.len());
    ranges.filter(move |range| {
        let (before, after) = (&text[..range.start], &text[range.end..]);
        !(joins(before.chars().rev(), digit)
            || joins(after.chars(), digit)
            || (digit && before.ends_with('-')))
    })
}

#[async_trait]
impl Kind for Choice {
    fn admit(&mut self, record: &Record) -> Result<Value> {
        let label = filled(&record.answer)?;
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
        self.spelling(&name(&value::text(&record.answer))).into()
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        Ok(match self.named(&value::text(output)).as_slice() {
            [] => wrong("the output names no label"),
            [label] => marked(*label == name(&value::text(&case.record.answer))),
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
