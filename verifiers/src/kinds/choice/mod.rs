//! `choice`: the output names one label, and it is the answer.

mod finder;
mod first_revision;
mod mention;
mod tokens;

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use async_trait::async_trait;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result, text};
use regex::Regex;
use serde_json::Value;

use self::finder::Finder;
use super::{About, Case, Kind, Labels, answer_text, marked, wrong};
use crate::data::Record;
use crate::fields::FieldValue;
use crate::value::{self, quote, regex};
use crate::{Task, reply};

/// The most labels of a task.
const MAX_LABELS: usize = 10_000;

#[derive(Default)]
pub struct Choice {
    /// How often each spelling of each label occurs, by the label's [`name`](Self::name).
    labels: BTreeMap<String, BTreeMap<String, usize>>,
    /// Whether `verifier.labels` fixed them.
    declared: bool,
    /// Made when the first output is scored, by which time all labels are known.
    finder: OnceLock<Finder>,
    is_first_revision: bool,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    let mut choice = Choice {
        is_first_revision: task.has_first_scorer(),
        ..Choice::default()
    };
    for label in &task.verifier.labels {
        choice.add(label.trim(), 1)?;
    }
    choice.declared = !choice.labels.is_empty();
    Ok(Box::new(choice))
}

/// `text` in lower case, with single spaces, and with `1.0` as `1`.
fn fold(text: &str) -> String {
    static WHOLE: LazyLock<Regex> = LazyLock::new(|| regex(r"([0-9])\.0+\b"));
    WHOLE.replace_all(&value::fold(text), "$1").into()
}

impl Choice {
    /// What all spellings of a label share: `(B)`, `b` and `B.` are one.
    fn name(&self, label: &str) -> String {
        let folded = if self.is_first_revision {
            fold(label)
        } else {
            fold(&reply::plain(label))
        };
        let bare = folded
            .trim_start_matches(['(', '"', '\''])
            .trim_end_matches([')', '"', '\'', '.']);
        if bare.is_empty() { folded } else { bare.into() }
    }

    /// Counts so many occurrences of `label`.
    pub fn add(&mut self, label: &str, count: usize) -> Result<()> {
        let spellings = self.labels.entry(self.name(label)).or_default();
        *spellings.entry(label.into()).or_default() += count;
        if self.labels.len() > MAX_LABELS {
            return Err(
                Error::input(format!("the answers hold more than {MAX_LABELS} labels"))
                    .hint("check `data.answer`, or use the `exact` verifier"),
            );
        }
        Ok(())
    }

    /// Each label, as it is most often spelt.
    pub fn spellings(&self) -> Vec<String> {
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

    /// The names of the labels that `output` gives as its answer.
    fn named(&self, output: &str) -> Vec<&str> {
        if let Some((label, _)) = self.labels.get_key_value(&self.name(output)) {
            return vec![label];
        }
        let names = || self.labels.keys().map(String::as_str);
        if self.is_first_revision {
            return first_revision::named(&Vec::from_iter(names()), output);
        }
        self.finder
            .get_or_init(|| Finder::new(names()))
            .named(output)
    }
}

#[async_trait]
impl Kind for Choice {
    fn about(&self) -> About {
        About::labelling()
    }

    fn expected_output(&self) -> Option<&'static str> {
        Some("a text that names exactly one label")
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        let label = answer_text(&record.answer)?;
        if !self.declared {
            self.add(&label, 1)?;
        } else if !self.labels.contains_key(&self.name(&label)) {
            return Err(Error::input(format!(
                "the answer {} is not in `verifier.labels`",
                quote(&label)
            ))
            .hint(text::suggest(
                &label,
                self.spellings().iter().map(String::as_str),
            )));
        }
        Ok(self.name(&label).into())
    }

    fn answer(&self, record: &Record) -> Value {
        self.spelling(&self.name(&record.answer.text())).into()
    }

    fn labels(&self, record: &Record, output: &FieldValue) -> Labels {
        let mut labels = Labels::default();
        labels.expected.insert(self.name(&record.answer.text()));
        if let [only] = self.named(&output.text())[..] {
            labels.given.insert(only.into());
        }
        labels
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        Ok(match self.named(&output.text()).as_slice() {
            [] => wrong("the output names no label"),
            [label] => marked(*label == self.name(&case.record.answer.text())),
            _ if self.is_first_revision => wrong("the output names more than one label"),
            [first, second, ..] => wrong(format!(
                "the output names more than one label, such as {} and {}",
                quote(first),
                quote(second)
            )),
        })
    }
}
