//! `exact`: the output is the answer, but for the spaces around it and how a number is written.

use std::collections::HashMap;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::verifier::Verdict;
use serde_json::Value;

use super::{About, Case, Kind, Labels, answer_text, marked};
use crate::data::Record;
use crate::fields::{FieldValue, Node};
use crate::read::Reader;
use crate::value::{self, quote};
use crate::{Task, reply};

/// The longest text that is compared as a number. A longer one could lose digits.
const MAX_NUMBER_BYTES: usize = 16;
/// The longest answer whose letter case is compared with that of other answers.
const MAX_SPELLING_BYTES: usize = 64;

#[derive(Default)]
struct Exact {
    equality: Equality,
    /// The first spelling of each short answer, by its lower case.
    spellings: HashMap<String, String>,
    /// Two answers that differ only in letter case, for a warning.
    clash: Option<(String, String)>,
    /// Whether `verifier.alternatives` says what a list means.
    knows_lists: bool,
    /// An answer that may be a list of alternatives, for a warning.
    unclear_list: Option<String>,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    Ok(Box::new(Exact {
        equality: Equality {
            ignore_case: task.verifier.ignore_case,
            compares_code_points: task.has_first_scorer(),
        },
        knows_lists: task.verifier.alternatives.is_some(),
        ..Exact::default()
    }))
}

/// When two values count as the same.
#[derive(Clone, Copy, Default)]
pub(super) struct Equality {
    pub ignore_case: bool,
    /// Revision 1 told a composed `é` from a decomposed one.
    pub compares_code_points: bool,
}

impl Equality {
    /// `text` in the form that all its spellings share.
    fn shared_form(&self, text: &str) -> String {
        let mut text = text.replace("\r\n", "\n");
        if !self.compares_code_points {
            text = reply::canonical(&text);
        }
        text = text.trim().into();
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
    pub fn same(&self, a: &Value, b: &Value) -> bool {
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
    fn about(&self) -> About {
        About::labelling()
    }

    fn expected_output(&self) -> Option<&'static str> {
        Some("the answer and nothing else, since it is compared exactly")
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        let text = self.equality.shared_form(&answer_text(&record.answer)?);
        if !self.knows_lists
            && self.unclear_list.is_none()
            && let Node::Array(list) = record.answer.node()
            && list.elements().all(|it| matches!(it, Node::Scalar(_)))
        {
            self.unclear_list = Some(quote(&text));
        }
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
        if let Some(list) = &self.unclear_list {
            reader.progress.warn(&format!(
                "the answer {list} is a list, which an output must repeat whole; set \
                 `verifier.alternatives = true` if any one of its values is right, or `false` if not"
            ));
        }
        Ok(())
    }

    fn labels(&self, record: &Record, output: &FieldValue) -> Labels {
        let expected = self.equality.shared_form(&record.answer.text());
        let mut given = self.equality.shared_form(&output.text());
        if self
            .equality
            .same(&record.answer.to_value(), &output.to_value())
        {
            given.clone_from(&expected);
        }
        Labels {
            expected: [expected].into(),
            given: [given].into(),
        }
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let answer = case.record.answer.to_value();
        Ok(marked(self.equality.same(&answer, &output.to_value())))
    }
}
