//! Choosing a verifier, from every answer in the file.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use coevo_core::Result;
use serde_json::Value;

use super::Source;
use super::fields::{Chosen, Options};
use super::names::Name;
use crate::fields::FieldValue;
use crate::kinds::choice::Choice;
use crate::kinds::{json, number, set};
use crate::{VerifierSettings, reply};

/// The most distinct answers that are taken for labels.
pub const MAX_LABELS: usize = 1000;
/// The same, where they are numbers and nothing says that they stand for classes.
const MAX_NUMERIC_LABELS: usize = 5;
/// The most words that answers have on average, to be taken for labels or to be matched exactly.
pub const MAX_LABEL_WORDS: usize = 8;
const MAX_EXACT_WORDS: usize = 2;
/// Above this many words, the overlap of two answers says little.
const MAX_F1_WORDS: usize = 20;
/// The most keys of an object that a prompt names.
const MAX_KEYS: usize = 100;

/// What a first harness asks the model for.
#[derive(Debug, PartialEq)]
pub enum ReplyForm {
    Label(Vec<String>),
    /// The position of the right one of the options in `field`. The first has the label `first`.
    Position {
        field: String,
        first: String,
    },
    /// The text of the right one of the options in this field.
    Option(String),
    /// Any number of these labels, or of any texts if there are none.
    Labels(Vec<String>),
    /// An object with these keys.
    Object(Vec<String>),
    List,
    Number,
    Text,
}

pub fn count_words(text: &str) -> usize {
    let is_word = |segment: &&str| segment.starts_with(char::is_alphanumeric);
    reply::segments(text).filter(is_word).count()
}

/// How often each of some texts occurs, for as long as they are few.
#[derive(Default)]
struct Tally {
    counts: BTreeMap<String, usize>,
    total: usize,
    words: usize,
}

impl Tally {
    fn add(&mut self, text: &str) {
        self.total += 1;
        self.words += count_words(text);
        if self.counts.len() <= MAX_LABELS {
            *self.counts.entry(text.into()).or_default() += 1;
        }
    }

    fn mean_words(&self) -> usize {
        self.words / self.total.max(1)
    }

    /// Labels are short, and repeat: on average, each comes at least twice.
    fn are_labels(&self) -> bool {
        let distinct = self.labels().len();
        let are_few = self.counts.len() <= MAX_LABELS && 2 * distinct <= self.total;
        are_few && self.mean_words() <= MAX_LABEL_WORDS
    }

    /// Each text in its commonest spelling. Numbers are in the order of their values.
    fn labels(&self) -> Vec<String> {
        let mut choice = Choice::default();
        for (text, count) in &self.counts {
            // There are fewer of them than `Choice` takes.
            let _ = choice.add(text, *count);
        }
        let mut labels = choice.spellings();
        labels.sort_by_key(|label| label.parse::<i64>().ok());
        labels
    }
}

/// What all the answers have in common.
#[derive(Default)]
pub struct Answers {
    whole: Tally,
    /// The members of lists, and the parts of texts between separators.
    members: Tally,
    keys: BTreeSet<String>,
    numbers: usize,
    /// The answers with a mathematical sign, which `f1` would ignore.
    formulas: usize,
    objects: usize,
    lists: usize,
    lists_of_objects: usize,
    /// The answers with several members, and those that have one of them twice.
    with_several: usize,
    with_repeats: usize,
    pub has_null: bool,
    pub longest: usize,
}

impl Answers {
    pub fn add(&mut self, answer: &FieldValue) {
        self.has_null |= answer.is_null();
        let text = answer.text();
        let text = text.trim();
        if text.is_empty() {
            return;
        }
        self.longest = self.longest.max(text.len());
        self.whole.add(text);
        self.numbers += usize::from(number::gold(answer).is_ok());
        self.formulas += usize::from(text.contains(['+', '*', '=', '^', '<', '>']));
        match json::structure(answer) {
            Some(Value::Object(fields)) => {
                self.objects += 1;
                let room = MAX_KEYS.saturating_sub(self.keys.len());
                self.keys.extend(fields.keys().take(room).cloned());
            }
            Some(Value::Array(list)) => {
                self.lists += 1;
                self.lists_of_objects +=
                    usize::from(list.iter().any(|it| it.is_object() || it.is_array()));
            }
            // pandas saves a list as Python writes it.
            _ => self.lists += usize::from(text.starts_with("['") && text.ends_with(']')),
        }
        let members = set::written_members(answer);
        let distinct: HashSet<_> = members.iter().collect();
        self.with_several += usize::from(members.len() > 1);
        self.with_repeats += usize::from(distinct.len() < members.len());
        members.iter().for_each(|member| self.members.add(member));
    }

    pub fn verifier(&self, chosen: &Chosen, source: &Source<'_>) -> Result<VerifierSettings> {
        let name = Name::new(&chosen.answer.names().join(" "));
        let kind = match &source.known.kind {
            Some(kind) => kind,
            None if self.lists > 0 && self.lists_of_objects == 0 => {
                self.kind_of_lists(&name, source)?
            }
            None => self.kind(&name, chosen.options.as_ref()),
        };
        let mut alternatives = None;
        if self.lists > 0 && ["exact", "number", "choice"].contains(&kind) {
            alternatives =
                Some(kind != "exact" || (name.holds_alternatives() && !self.are_sequences()));
        }
        Ok(VerifierSettings {
            kind: kind.into(),
            alternatives,
            ..VerifierSettings::default()
        })
    }

    /// Whether the lists have a place for each value, as those of a tagger do.
    fn are_sequences(&self) -> bool {
        self.members.are_labels() && 2 * self.with_repeats > self.lists
    }

    fn are_formulas(&self) -> bool {
        2 * self.formulas > self.whole.total && self.members.mean_words() <= MAX_LABEL_WORDS
    }

    fn kind_of_lists(&self, name: &Name, source: &Source<'_>) -> Result<&'static str> {
        // A plain text among lists is a list of one.
        let has_alternatives = name.holds_alternatives() || self.lists < self.whole.total;
        let has_numbers = self
            .members
            .counts
            .keys()
            .all(|it| it.parse::<f64>().is_ok());
        if self.with_several == 0 && has_numbers && !name.holds_classes() {
            Ok("number")
        } else if self.with_several == 0 && self.members.are_labels() && has_alternatives {
            Ok("choice")
        } else if self.are_sequences() && !name.holds_alternatives() {
            Ok("exact")
        } else if has_alternatives && !self.members.are_labels() {
            Ok(if self.are_formulas() { "exact" } else { "f1" })
        } else if (self.members.are_labels() && !has_alternatives) || name.may_be_answer() {
            Ok("set")
        } else {
            Err(source.cannot_tell("what an answer that is a list means").hint(format!(
                "pass {} if a reply must give all its values, {} if any one of them is right, or \
                 {} if their order counts too",
                source.option("verifier", "set"),
                source.option("verifier", "f1"),
                source.option("verifier", "json"),
            )))
        }
    }

    fn kind(&self, name: &Name, options: Option<&Options>) -> &'static str {
        let total = self.whole.total;
        let distinct = self.whole.counts.len();
        // Labels that combine give more distinct answers than there are labels.
        let are_tags = self.members.are_labels()
            && self.members.counts.len() < distinct
            && 20 * self.with_several >= total
            && self.with_repeats == 0;
        let stand_for_classes =
            distinct <= MAX_NUMERIC_LABELS || name.holds_classes() || options.is_some();
        let are_numbers = self.numbers == total;
        if self.objects + self.lists == total {
            "json"
        } else if self.whole.are_labels() && are_numbers && stand_for_classes {
            "choice"
        } else if are_numbers {
            "number"
        } else if are_tags {
            "set"
        } else if self.whole.are_labels() {
            "choice"
        } else if self.whole.mean_words() <= MAX_EXACT_WORDS
            || self.are_formulas()
            || options.is_some_and(|it| it.hold_answer)
        {
            "exact"
        } else {
            "f1"
        }
    }

    pub fn reply_form(&self, verifier: &VerifierSettings, options: Option<&Options>) -> ReplyForm {
        let has_alternatives = verifier.alternatives == Some(true);
        let labels = if has_alternatives {
            &self.members
        } else {
            &self.whole
        }
        .labels();
        let first = labels
            .first()
            .filter(|it| ["0", "1", "A", "a"].contains(&it.as_str()));
        match (verifier.kind.as_str(), options, first) {
            ("json", ..) if self.objects > 0 => {
                ReplyForm::Object(self.keys.iter().cloned().collect())
            }
            ("json", ..) => ReplyForm::List,
            ("set", ..) if self.members.are_labels() => ReplyForm::Labels(self.members.labels()),
            ("set", ..) => ReplyForm::Labels(Vec::new()),
            (_, Some(options), _) if options.hold_answer => {
                ReplyForm::Option(options.field.clone())
            }
            ("choice", Some(options), Some(first)) => ReplyForm::Position {
                field: options.field.clone(),
                first: first.clone(),
            },
            ("choice", ..) if self.whole.counts.len() <= MAX_LABELS => ReplyForm::Label(labels),
            ("number", ..) => ReplyForm::Number,
            _ if verifier.alternatives == Some(false) => ReplyForm::List,
            _ => ReplyForm::Text,
        }
    }

    /// Sentences on scores that may suit these answers better.
    pub fn advice(&self, verifier: &VerifierSettings) -> Vec<String> {
        let mut advice = Vec::new();
        let counts = &self.whole.counts;
        let commonest = counts.values().max().copied().unwrap_or(0);
        let percent = 100 * commonest / self.whole.total.max(1);
        let is_lopsided = percent >= 70 || (percent >= 50 && counts.len() > 3);
        if verifier.kind == "choice" && verifier.alternatives.is_none() && is_lopsided {
            advice.push(format!(
                "{percent}% of the records have one label, which is all that a constant needs to \
                 score well. To weigh each label alike, add `aggregate = \"macro-f1\"` under \
                 `[verifier]`."
            ));
        }
        if verifier.kind == "f1" && self.lists == 0 && self.whole.mean_words() > MAX_F1_WORDS {
            advice.push(
                "The answers are long, and `f1` only counts shared words. The `judge` verifier or \
                 a `script` may suit them better."
                    .into(),
            );
        }
        advice
    }
}
