//! `json`: the share of the answer's fields that the output's JSON has right.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result};
use serde_json::Value;

use super::exact::Equality;
use super::{About, Case, Kind, answer_text, number, scored, wrong};
use crate::Task;
use crate::data::Record;
use crate::fields::FieldValue;
use crate::reply::{self, Found};
use crate::value::{self, quote};

/// The metric that is 1 where every field is right.
const ALL_RIGHT: &str = "all_fields";
/// The most fields that feedback and metrics name.
const MAX_NAMED_FIELDS: usize = 30;
/// The most fields that are remembered of all the answers.
const MAX_KNOWN_FIELDS: usize = 100_000;

/// The keys that lead to a value. A list is one value, and is compared whole.
type Path = Vec<String>;

#[derive(Default)]
struct JsonFields {
    equality: Equality,
    /// The fields of any answer. To fill one that this item's answer lacks is a mistake.
    known: BTreeSet<Path>,
    /// The fields of every answer. Their names give nothing away.
    shared: Option<BTreeSet<Path>>,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(JsonFields {
        equality: Equality {
            ignore_case: task.verifier.ignore_case,
            ..Equality::default()
        },
        ..JsonFields::default()
    }))
}

/// An answer as an object or a list. A table holds it as text.
pub fn structure(answer: &FieldValue) -> Option<Value> {
    let parsed = answer.parse::<Value>().ok();
    parsed.filter(|value| value.is_object() || value.is_array())
}

fn expected(answer: &FieldValue) -> Result<Value> {
    let text = answer_text(answer)?;
    structure(answer).ok_or_else(|| {
        Error::input(format!(
            "the answer {} is no JSON object or list",
            quote(&text)
        ))
        .hint("write it as JSON, or list several columns in `data.answer`")
    })
}

/// Each value of `root` that is no object, by its path. An empty text or object is null.
fn leaves(root: &Value) -> BTreeMap<Path, &Value> {
    let mut leaves = BTreeMap::new();
    let mut pending = vec![(Path::new(), root)];
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::Object(fields) if !fields.is_empty() || path.is_empty() => {
                for (key, inner) in fields {
                    let mut path = path.clone();
                    path.push(reply::canonical(key));
                    pending.push((path, inner));
                }
            }
            _ => {
                let is_blank = value.as_str().is_some_and(|text| text.trim().is_empty());
                let is_null = is_blank || value.is_object();
                leaves.insert(path, if is_null { &Value::Null } else { value });
            }
        }
    }
    leaves
}

/// Whether `expected` is a number that `given` writes in another way, such as `"$1,200.50"`.
fn is_same_amount(expected: &Value, given: &Value) -> bool {
    let amount = |value: &Value| number::gold(&value.clone().into()).ok();
    let amounts = || amount(given).zip(amount(expected));
    expected.is_number() && given.is_string() && amounts().is_some_and(|(a, b)| a.is_within(b, 0.0))
}

impl JsonFields {
    /// Whether `given` has each field right. One that is missing is null.
    fn marks(&self, expected: &Value, given: &Value) -> BTreeMap<Path, bool> {
        let expected = leaves(expected);
        let given = leaves(given);
        let mut marks = BTreeMap::new();
        for (path, value) in &given {
            if !value.is_null() && self.known.contains(path) {
                marks.insert(path.clone(), false);
            }
        }
        for (path, value) in expected {
            let stated = given.get(&path).copied().unwrap_or(&Value::Null);
            marks.insert(
                path,
                self.equality.same(value, stated) || is_same_amount(value, stated),
            );
        }
        marks
    }

    /// The fields that may be named, each with its name.
    fn named(&self) -> impl Iterator<Item = (&Path, String)> {
        let shared = self.shared.iter().flatten().filter(|path| !path.is_empty());
        shared
            .take(MAX_NAMED_FIELDS)
            .map(|path| (path, path.join(".")))
    }

    /// The JSON that `output` is or holds, if it has the shape of the `expected` one.
    fn find(&self, output: &FieldValue, expected: &Value) -> Found<Value> {
        let suits = |value: &Value| value.is_object() == expected.is_object();
        let text = output.text();
        // An empty value in prose is seldom the answer, so it counts only if there is no other.
        let is_filled = |value: &Value| value::text(value).len() > "{}".len();
        match reply::find_json(&text, |value| suits(value) && is_filled(value)) {
            Found::Nothing => reply::find_json(&text, suits),
            found => found,
        }
    }
}

#[async_trait]
impl Kind for JsonFields {
    fn about(&self) -> About {
        About::comparing()
    }

    fn expected_output(&self) -> Option<&'static str> {
        Some("a JSON value, or a text that holds one, which earns credit for each right field")
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        let answer = expected(&record.answer)?;
        let paths: BTreeSet<_> = leaves(&answer).into_keys().collect();
        if self.known.len() < MAX_KNOWN_FIELDS {
            self.known.extend(paths.iter().cloned());
        }
        let shared = self.shared.get_or_insert_with(|| paths.clone());
        shared.retain(|path| paths.contains(path));
        Ok(answer.into())
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let expected = expected(&case.record.answer)?;
        let mut marks = BTreeMap::new();
        let mut verdict = match self.find(output, &expected) {
            Found::Nothing => wrong("the output holds no JSON of the right shape"),
            Found::Several => wrong("the output holds several JSON values that differ"),
            Found::One(given) => {
                marks = self.marks(&expected, &given);
                let right = marks.values().filter(|is_right| **is_right).count();
                // An empty answer has no fields, and an output that fills none is right.
                scored(if marks.is_empty() {
                    1.0
                } else {
                    right as f64 / marks.len() as f64
                })
            }
        };
        let mut mistaken = Vec::new();
        for (path, name) in self.named() {
            let mark = marks.get(path).copied();
            verdict
                .metrics
                .insert(format!("field/{name}"), f64::from(mark == Some(true)));
            if mark == Some(false) {
                mistaken.push(name);
            }
        }
        if !mistaken.is_empty() {
            verdict.feedback = format!("wrong or missing: {}", mistaken.join(", "));
        }
        let is_all_right = verdict.score == Some(1.0);
        verdict
            .metrics
            .insert(ALL_RIGHT.into(), is_all_right.into());
        Ok(verdict)
    }
}
