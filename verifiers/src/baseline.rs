//! The commonest answer. A harness that does no better than always giving it has learnt nothing.

use std::collections::BTreeMap;

use coevo_core::Result;
use coevo_core::service::verifier::Split;
use serde_json::Value;

use crate::{Loaded, reply};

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
        let mut by_spelling = BTreeMap::<String, Vec<Value>>::new();
        for item in items
            .iter()
            .filter(|it| it.repeat == 0)
            .take(COUNTED_RECORDS)
        {
            let answer = self.kind.answer(&self.read(item)?);
            let spelling = reply::folded(&answer.to_string());
            by_spelling.entry(spelling).or_default().push(answer);
        }
        let commonest = by_spelling.into_values().max_by_key(Vec::len);
        Ok(commonest
            .filter(|all| all.len() > 1)
            .and_then(|mut all| all.pop()))
    }
}
