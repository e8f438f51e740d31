//! A harness's verdicts. Only listed items can be asked for, and no test item is ever listed.

use std::collections::HashSet;

use coevo_core::Result;
use coevo_core::evaluate::verdict_key;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::{Item, Split, Verdict, Verifier};
use coevo_core::text::cut;
use coevo_search::record::Gain;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Json, json};

/// The most items listed of the training split, and of the validation split.
const LISTED: usize = 1000;
const INPUT_BYTES: usize = 2000;
const GLANCE_BYTES: usize = 160;
/// The room for whole verdicts in one harness's list. The page asks for the others one at a time.
const WHOLE_BYTES: usize = 4 << 20;

/// Which item each verdict is about. Its key is empty.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Items {
    /// Each with its input, where `search.feedback` lets a policy see that.
    listed: Vec<(Item, Option<String>)>,
    /// For the interval of a test score.
    test: Vec<Item>,
}

impl Entry for Items {
    const KIND: &'static str = "items";
}

/// Stores the list of items, unless the run has it.
pub fn list_items(journal: &dyn Journal, verifier: &dyn Verifier) -> Result<()> {
    if !journal.keys(Items::KIND)?.is_empty() {
        return Ok(());
    }
    let test = verifier.items(Split::Test);
    // Items with one hash share a verdict, whatever their split.
    let hidden: HashSet<_> = test.iter().map(|item| &item.hash).collect();
    let items = [Split::Validation, Split::Train]
        .into_iter()
        .flat_map(|split| verifier.items(split).iter().take(LISTED));
    let with_input = |item: &Item| {
        let input = verifier.show(item).ok().and_then(|shown| shown.input);
        (
            item.clone(),
            input.map(|input| cut(&fields(&input), INPUT_BYTES).into()),
        )
    };
    let listed = items
        .filter(|item| !hidden.contains(&item.hash))
        .map(with_input)
        .collect();
    journal.put(
        "",
        &Items {
            listed,
            test: test.into(),
        },
    )
}

impl Items {
    pub fn load(journal: &dyn Journal) -> Result<Self> {
        Ok(journal.get("")?.unwrap_or_default())
    }

    /// How many look-ups one harness takes.
    pub fn count(&self) -> usize {
        self.listed.len()
    }

    /// The harness's mean test score, with its 95% interval.
    pub fn test_interval(&self, journal: &dyn Journal, sha256: &str) -> Result<Option<Gain>> {
        let score = |item| {
            Ok(journal
                .get::<Verdict>(&verdict_key(sha256, item))?
                .and_then(|verdict| verdict.score))
        };
        let scores: Option<Vec<_>> = self.test.iter().map(score).collect::<Result<_>>()?;
        Ok(scores.and_then(|scores| coevo_search::interval(&scores)))
    }

    /// The harness's verdict on each listed item that it ran on, or on the one at `only`.
    pub fn verdicts(
        &self,
        journal: &dyn Journal,
        sha256: &str,
        only: Option<usize>,
    ) -> Result<Json> {
        #[derive(Serialize)]
        struct Row {
            #[serde(flatten)]
            glance: Value,
            whole: Option<Json>,
        }

        let (mut rows, mut bytes) = (Vec::new(), 0);
        for (place, (item, input)) in self
            .listed
            .iter()
            .enumerate()
            .filter(|(at, _)| only.is_none_or(|o| o == *at))
        {
            let Some(verdict) = journal.get::<Verdict>(&verdict_key(sha256, item))? else {
                continue;
            };
            let output = plain(&verdict.output);
            let glance = json!({
                "item": place, "id": item.id, "split": item.split, "status": verdict.status, "score": verdict.score,
                "input": input.as_deref().map(|input| cut(input, GLANCE_BYTES)), "output": cut(&output, GLANCE_BYTES),
            });
            let whole = || {
                json(
                    &json!({"input": input, "verdict": Verdict { output: output.into(), ..verdict }}),
                )
            };
            let whole = (bytes < WHOLE_BYTES).then(whole).transpose()?;
            bytes += whole.as_ref().map_or(0, |whole| whole.get().len());
            rows.push(Row { glance, whole });
        }
        json(&rows)
    }
}

/// A string as itself, and anything else as JSON.
fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// An item's fields, one a line. A lone text needs no name.
fn fields(input: &Value) -> String {
    let Some(fields) = input.as_object() else {
        return plain(input);
    };
    let line = |(name, value): (&String, &Value)| match value {
        Value::String(text) if fields.len() == 1 => text.clone(),
        _ => format!("{name}: {}", plain(value)),
    };
    fields.iter().map(line).collect::<Vec<_>>().join("\n")
}
