//! `exact`: the output is the answer, but for the spaces around it and how a number is written.

use std::collections::HashMap;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::verifier::Verdict;
use serde_json::Value;

use super::{Case, Kind, filled, marked};
use crate::Task;
use crate::data::Record;
use crate::read::Reader;
use crate::value::{self, quote};

#[derive(Default)]
struct Exact {
    ignore_case: bool,
    /// The first spelling of each short answer, by its lower case.
    spellings: HashMap<String, String>,
    /// Two answers that differ only in letter case.
    clash: Option<(String, String)>,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(Exact {
        ignore_case: task.verifier.ignore_case,
        ..Exact::default()
    }))
}

impl Exact {
    fn text(&self, value: &Value) -> String {
        let text = value::text(value).trim().replace("\r\n", "\n");
        // Longer text could lose digits as a number.
        let number = (text.len() <= 16)
            .then(|| text.parse().ok().map(Value::Number))
            .flatten();
        let text = number.map_or(text, |number| value::text(&number).into());
        if self.ignore_case {
            text.to_lowercase()
        } else {
            text
        }
    }

    fn same(&self, a: &Value, b: &Value) -> bool {
        match (a, b) {
            (Value::Array(a), Value::Array(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| self.same(a, b))
            }
            (Value::Object(a), Value::Object(b)) => {
                a.len() == b.len()
                    && a.iter()
                        .all(|(key, a)| b.get(key).is_some_and(|b| self.same(a, b)))
            }
            (Value::String(_), Value::String(_)) | (Value::Number(_), Value::Number(_)) => {
                self.text(a) == self.text(b)
            }
            (Value::String(text), Value::Bool(flag)) => {
                text.trim().eq_ignore_ascii_case(&flag.to_string())
            }
            // A table holds every value as text, and so does a model's reply.
            (Value::String(text), other) => serde_json::from_str(text)
                .is_ok_and(|parsed: Value| !parsed.is_string() && self.same(&parsed, other)),
            (_, Value::String(_)) => self.same(b, a),
            _ => a == b,
        }
    }
}

#[async_trait]
impl Kind for Exact {
    fn admit(&mut self, record: &Record) -> Result<Value> {
        filled(&record.answer)?;
        let text = self.text(&record.answer);
        if text.len() <= 64 && self.clash.is_none() {
            let first = self
                .spellings
                .entry(text.to_lowercase())
                .or_insert_with(|| text.clone());
            self.clash = (*first != text).then(|| (quote(first), quote(&text)));
        }
        Ok(text.into())
    }

    fn admitted(&mut self, reader: &mut Reader) -> Result<()> {
        self.spellings = HashMap::new();
        if let Some((a, b)) = &self.clash {
            reader.progress.warn(&format!(
                "the answers {a} and {b} count as different; set `verifier.ignore_case = true` if they are the same"
            ));
        }
        Ok(())
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        Ok(marked(self.same(&case.record.answer, output)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_form_of_a_value_may_differ() {
        let exact = Exact::default();
        let same = json!([["a", " a\n"], [3, "3.0"], ["3", 3.0], ["18", "18.0"], [true, "True"], ["[1, 2]", [1, 2]], [{"a": 1}, {"a": 1.0}]]);
        let different = json!([
            ["a", "A"],
            ["007", 7],
            [1, true],
            [[1, 2], [2, 1]],
            ["a", null],
            [0, ""]
        ]);
        for (pairs, expected) in [(same, true), (different, false)] {
            for pair in pairs.as_array().unwrap() {
                assert_eq!(exact.same(&pair[0], &pair[1]), expected, "{pair}");
            }
        }
        assert!(
            Exact {
                ignore_case: true,
                ..exact
            }
            .same(&json!("É"), &json!("é"))
        );
    }
}
