//! `set`: the F1 of the output's members against the answer's, in any order.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use async_trait::async_trait;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Result, text};
use regex::Regex;
use serde_json::Value;

use super::{About, Case, Kind, Labels, empty_answer, scored, wrong};
use crate::Task;
use crate::data::Record;
use crate::fields::FieldValue;
use crate::reply::{self, Conclusion, Found};
use crate::value::{self, regex};

/// What parts the members of a list in prose, the surest first.
const SEPARATORS: [&str; 6] = [";", "|", ",", "、", " and ", "和"];
/// How many of those part the members of an answer.
const ANSWER_SEPARATORS: usize = 4;
/// The most members that are remembered of all the answers.
const MAX_KNOWN: usize = 100_000;
const MAX_FEEDBACK_BYTES: usize = 300;

#[derive(Default)]
struct Set {
    /// The members of any answer. Such a text is never split.
    known: HashSet<String>,
    /// Whether any of them is a number.
    has_numbers: bool,
}

pub fn build(_: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(Set::default()))
}

/// The members of an answer as they are written: a list, or a text such as `a, b` or `['a', 'b']`.
pub fn written_members(answer: &FieldValue) -> Vec<String> {
    if let Ok(list) = answer.parse::<Vec<Value>>() {
        return list
            .iter()
            .map(|member| value::text(member).trim().into())
            .collect();
    }
    // Python's quotes may hold a separator.
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| regex(r#"'([^']*)'|"([^"]*)""#));
    let text = answer.text();
    let text = text.trim();
    if text.starts_with("['") || text.starts_with("[\"") {
        let quoted = QUOTED.captures_iter(text).map(|found| found.extract());
        return quoted.map(|(_, [member])| member.into()).collect();
    }
    let mut text = reply::plain(text.trim_start_matches('[').trim_end_matches(']'));
    for separator in &SEPARATORS[..ANSWER_SEPARATORS] {
        text = text.replace(separator, "\n");
    }
    let members = text
        .lines()
        .map(str::trim)
        .filter(|member| !member.is_empty());
    members.map(Into::into).collect()
}

/// What all spellings of a member share.
fn name(member: &str) -> String {
    let folded = reply::folded(&member.replace('_', " "));
    let bare = folded.trim_matches(|c| " \"'“”‘`*[]{}".contains(c));
    let bare = bare
        .trim_end_matches(['.', '。'])
        .trim_end_matches(['"', '\'', '”', '*', ']']);
    if bare.is_empty() && !folded.contains(['[', ']', '`']) {
        folded
    } else {
        bare.into()
    }
}

fn names(members: impl IntoIterator<Item = String>) -> BTreeSet<String> {
    let names = members.into_iter().map(|member| name(&member));
    names.filter(|name| !name.is_empty()).collect()
}

/// The list that `value` is, or the only list among its fields.
fn list_in(value: &Value) -> Option<&Vec<Value>> {
    let Some(fields) = value.as_object() else {
        return value.as_array();
    };
    let mut lists = fields.values().filter_map(Value::as_array);
    lists.next().filter(|_| lists.next().is_none())
}

/// The lines of `text` that may hold members, without what explains them. Which those are does not
/// depend on the answers, so no wrong guess is free.
fn listing_lines(text: &str) -> Vec<&str> {
    /// A sentence has more words than this, on average, between its commas.
    const MOST_MEMBER_WORDS: usize = 4;
    static BULLET: LazyLock<Regex> = LazyLock::new(|| regex(r"^\s*(?:[-*•]|[0-9]+[.)]) "));
    static EXPLANATION: LazyLock<Regex> = LazyLock::new(|| regex(r":\** | [-–—] "));
    static REMARK: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i)^\W*(?:explanation|reason|reasoning|note)\W*:"));
    let is_sentence = |line: &str| {
        let most_words = MOST_MEMBER_WORDS * line.split(',').count();
        line.trim_end().ends_with(['.', '!']) && line.split(' ').count() > most_words
    };
    let mut lines = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        if let Some(bullet) = BULLET.find(line) {
            lines.extend(EXPLANATION.split(&line[bullet.end()..]).next());
        } else if !is_sentence(line) && !REMARK.is_match(line) {
            lines.push(line);
        }
    }
    if lines.is_empty() {
        text.lines().collect()
    } else {
        lines
    }
}

impl Set {
    /// The members that `output` gives. There are none to give if it offers several lists.
    fn given(&self, output: &FieldValue) -> Option<BTreeSet<String>> {
        let text = output.text();
        // `[1]` in prose cites a source.
        let is_citation =
            |list: &Vec<Value>| matches!(&list[..], [Value::Number(_)]) && !self.has_numbers;
        let is_list = |value: &Value| list_in(value).is_some_and(|list| !is_citation(list));
        let text = match reply::find_json(&text, is_list) {
            Found::Several => return None,
            Found::One(found) => {
                let members = list_in(&found)?.iter();
                return Some(names(members.map(|member| value::text(member).into())));
            }
            Found::Nothing => reply::plain(&text),
        };
        static NO_MEMBER: LazyLock<Regex> =
            LazyLock::new(|| regex(r"^(?:|none(?: apply)?|no \w+ appl(?:y|ies))$"));
        static MARKUP: LazyLock<Regex> = LazyLock::new(|| regex(r" \[[0-9]+\]|\\text\{"));
        let text = Conclusion::of(&text).map_or(text, |conclusion| conclusion.text);
        let mut members = BTreeSet::new();
        for line in listing_lines(&MARKUP.replace_all(&text, "")) {
            self.split(line, &SEPARATORS, &mut members);
        }
        members.retain(|member| self.known.contains(member) || !NO_MEMBER.is_match(member));
        Some(members)
    }

    /// Adds the members in `text`, which is split at each of `separators` until it is a known one.
    fn split(&self, text: &str, separators: &[&str], members: &mut BTreeSet<String>) {
        /// `Tags:`, `The tags are`, the `and` after a last comma, or a code fence.
        static LEAD: LazyLock<Regex> =
            LazyLock::new(|| regex(r"^\s*(?:[^:,]*:(?:\W|$)|[^:,]* (?:is|are) |and |```\w*)"));
        for text in [text, &LEAD.replace(text, "")] {
            if self.known.contains(&name(text)) {
                members.insert(name(text));
                return;
            }
        }
        let text = LEAD.replace(text, "");
        let Some((separator, finer)) = separators.split_first() else {
            members.insert(name(&text));
            return;
        };
        for part in text.split(separator) {
            self.split(part, finer, members);
        }
    }
}

#[async_trait]
impl Kind for Set {
    fn about(&self) -> About {
        About::labelling()
    }

    fn expected_output(&self) -> Option<&'static str> {
        Some("a list, or a text with commas between its members, which is scored by its F1")
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        if record.answer.is_null() {
            return Err(empty_answer());
        }
        let members = names(written_members(&record.answer));
        self.has_numbers |= members.iter().any(|member| member.parse::<f64>().is_ok());
        if self.known.len() < MAX_KNOWN {
            self.known.extend(members.iter().cloned());
        }
        Ok(Vec::from_iter(members).into())
    }

    fn answer(&self, record: &Record) -> Value {
        written_members(&record.answer).into()
    }

    fn labels(&self, record: &Record, output: &FieldValue) -> Labels {
        Labels {
            expected: names(written_members(&record.answer)),
            given: self.given(output).unwrap_or_default(),
        }
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let Some(given) = self.given(output) else {
            return Ok(wrong("the output holds several lists that differ"));
        };
        let expected = names(written_members(&case.record.answer));
        let right = given.intersection(&expected).count() as f64;
        let both_are_empty = given.is_empty() && expected.is_empty();
        let share_of = |count: usize| {
            if both_are_empty {
                1.0
            } else {
                right / count.max(1) as f64
            }
        };
        let f1 = if both_are_empty {
            1.0
        } else {
            2.0 * share_of(given.len() + expected.len())
        };
        let mut feedback = String::new();
        if f1 < 1.0 {
            let read = Value::from_iter(given.iter().cloned()).to_string();
            feedback = format!(
                "the output was read as {}",
                text::cut(&read, MAX_FEEDBACK_BYTES)
            );
        }
        Ok(Verdict {
            feedback,
            metrics: [
                ("precision".into(), share_of(given.len())),
                ("recall".into(), share_of(expected.len())),
            ]
            .into(),
            ..scored(f1)
        })
    }
}
