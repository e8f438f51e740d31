//! The commonest answer. A harness that does no better than always giving it has learnt nothing.

use std::collections::BTreeMap;

use coevo_core::Result;
use coevo_core::service::verifier::Split;
use serde_json::{Map, Value};

use crate::kinds::json;
use crate::{Loaded, reply, value};

/// The most records whose answers are counted.
const COUNTED_RECORDS: usize = 5_000;

impl Loaded {
    /// The commonest answer of the training split, or of validation where there is no training.
    /// There is none where no answer comes twice, or where the kind has no use for one.
    pub(crate) fn commonest_answer(&self) -> Result<Option<Value>> {
        if !self.kind.about().has_baseline {
            return Ok(None);
        }
        let mut items = &self.items[&Split::Train];
        if items.is_empty() {
            items = &self.items[&Split::Validation];
        }
        let mut answers = Vec::new();
        for item in items
            .iter()
            .filter(|it| it.repeat == 0)
            .take(COUNTED_RECORDS)
        {
            answers.push(self.kind.answer(&self.read(item)?));
        }
        if self.manifest.kind == "json" {
            let parse = |answer: Value| json::structure(&answer.into());
            return Ok(commonest_fields(
                answers.into_iter().filter_map(parse).collect(),
            ));
        }
        Ok(commonest(answers))
    }
}

fn commonest(values: Vec<Value>) -> Option<Value> {
    let mut by_spelling = BTreeMap::<String, Vec<Value>>::new();
    for value in values {
        let spelling = reply::folded(&value.to_string());
        by_spelling.entry(spelling).or_default().push(value);
    }
    let mut alike = by_spelling.into_values().max_by_key(Vec::len)?;
    alike.pop().filter(|_| !alike.is_empty())
}

/// The commonest value of each field that most of `values` have, since each earns credit alone.
fn commonest_fields(values: Vec<Value>) -> Option<Value> {
    let count = values.len();
    if !values.iter().all(Value::is_object) {
        return commonest(values);
    }
    let mut by_key = BTreeMap::<String, Vec<Value>>::new();
    for (key, value) in values.into_iter().flat_map(value::object) {
        by_key.entry(key).or_default().push(value);
    }
    by_key.retain(|_, values| 2 * values.len() > count);
    let field = |(key, values)| Some((key, commonest_fields(values)?));
    let fields: Map<_, _> = by_key.into_iter().filter_map(field).collect();
    (!fields.is_empty()).then(|| fields.into())
}
