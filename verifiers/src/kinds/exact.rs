//! `exact`: the output is the answer, but for the spaces around it and how a number is written.

use std::collections::HashMap;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::verifier::Verdict;
use serde_json::Value;

use super::{Case, Kind, answer_text, marked};
use crate::Task;
use crate::data::Record;
use crate::fields::FieldValue;
use crate::read::Reader;
use crate::value::{self, quote};

/// The longest text that is compared as a number. A longer one could lose digits.
const MAX_NUMBER_BYTES: usize = 16;
/// The longest answer whose letter case is compared with that of other answers.
const MAX_SPELLING_BYTES: usize = 64;

#[derive(Default)]
struct Exact {
    ignore_case: bool,
    /// The first spelling of each short answer, by its lower case.
    spellings: HashMap<String, String>,
    /// Two answers that differ only in letter case, for a warning.
    clash: Option<(String, String)>,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(Exact {
        ignore_case: task.verifier.ignore_case,
        ..Exact::default()
    }))
}

impl Exact {
    /// `text` in the form that all its spellings share.
    fn shared_form(&self, text: &str) -> String {
        let mut text = text.trim().replace("\r\n", "\n");
        if text.len() <= MAX_NUMBER_BYTES
            && let Ok(number) = text.parse()
        {
            text = value::text(&Value::Number(number)).into();
        }
        if self.ignore_case {
            text.to_lowercase()
        } else {
            text
        }
    }

    /// Whether two values differ at most in how they are written.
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
                self.shared_form(&value::text(a)) == self.shared_form(&value::text(b))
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
    fn expected_output(&self) -> Option<&'static str> {
        Some("the answer and nothing else, since it is compared exactly")
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        let text = self.shared_form(&answer_text(&record.answer)?);
        if text.len() <= MAX_SPELLING_BYTES && self.clash.is_none() {
            let first = self
                .spellings
                .entry(text.to_lowercase())
                .or_insert_with(|| text.clone());
            if *first != text {
                self.clash = Some((quote(first), quote(&text)));
            }
        }
        Ok(text.into())
    }

    fn admitted(&mut self, reader: &mut Reader) -> Result<()> {
        // The spellings were needed only while loading.
        self.spellings = HashMap::new();
        if let Some((a, b)) = &self.clash {
            reader.progress.warn(&format!(
                "the answers {a} and {b} count as different; set `verifier.ignore_case = true` \
                 if they are the same"
            ));
        }
        Ok(())
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let answer = case.record.answer.to_value();
        Ok(marked(self.same(&answer, &output.to_value())))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_form_of_a_value_may_differ() {
        let exact = Exact::default();
        let same = json!([
            ["a", " a\n"],
            [3, "3.0"],
            ["3", 3.0],
            ["18", "18.0"],
            [true, "True"],
            ["[1, 2]", [1, 2]],
            [{"a": 1}, {"a": 1.0}]
        ]);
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
