//! `set`: the F1 of the output's members against the answer's, in any order.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::verifier::Verdict;
use regex::Regex;
use serde_json::Value;

use super::{About, Case, Kind, Labels, empty_answer, scored, wrong};
use crate::Task;
use crate::data::Record;
use crate::fields::FieldValue;
use crate::reply::{self, Conclusion, Found};
use crate::value::{self, regex};

/// What parts the members of a list in prose, the surest first.
const SEPARATORS: [&str; 7] = ["\n", ";", "|", ",", "、", " and ", "和"];
/// How many of those part the members of an answer.
const ANSWER_SEPARATORS: usize = 5;
/// The most members that are remembered of all the answers.
const MAX_KNOWN: usize = 100_000;

#[derive(Default)]
struct Set {
    /// The members of any answer. Such a text is never split.
    known: HashSet<String>,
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
    for separator in &SEPARATORS[1..ANSWER_SEPARATORS] {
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

/// The list that `value` is, or that is the only field of it.
fn list_in(value: &Value) -> Option<&Vec<Value>> {
    match value.as_object() {
        Some(fields) if fields.len() == 1 => fields.values().next()?.as_array(),
        _ => value.as_array(),
    }
}

impl Set {
    /// The members that `output` gives. There are none to give if it offers several lists.
    fn given(&self, output: &FieldValue) -> Option<BTreeSet<String>> {
        let text = output.text();
        let text = match reply::find_json(&text, |value| list_in(value).is_some()) {
            Found::Several => return None,
            Found::One(found) => {
                let members = list_in(&found)?.iter();
                return Some(names(members.map(|member| value::text(member).into())));
            }
            Found::Nothing => reply::plain(&text),
        };
        let conclusion = Conclusion::of(&text);
        let list = conclusion.as_ref().map_or(&*text, Conclusion::all);
        let mut members = BTreeSet::new();
        self.split(list, &SEPARATORS, &mut members);
        members.retain(|member| self.known.contains(member) || !["", "none"].contains(&&**member));
        Some(members)
    }

    /// Adds the members in `text`, which is split at each of `separators` until it is a known one.
    fn split(&self, text: &str, separators: &[&str], members: &mut BTreeSet<String>) {
        /// A bullet, a number, a heading such as `Tags:`, or the `and` after a last comma.
        static LEAD: LazyLock<Regex> =
            LazyLock::new(|| regex(r"^\s*(?:[-*•] |[0-9]+[.)] |[^:,\n]*:(?:\W|$)|and |```\w*)"));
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
        Ok(Verdict {
            metrics: [
                ("precision".into(), share_of(given.len())),
                ("recall".into(), share_of(expected.len())),
            ]
            .into(),
            ..scored(f1)
        })
    }
}
