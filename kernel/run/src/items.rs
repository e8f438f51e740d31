//! The list of a run's items, by which its verdicts can be shown without the task's data.

use std::collections::HashSet;

use coevo_core::Result;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::{Item, Split, Verifier};
use coevo_core::text::cut;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The most bytes kept of an item's input.
const INPUT_BYTES: usize = 2000;

/// Which item each verdict is about. Its key is empty.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Items {
    /// Validation and training items. No test item is among them.
    pub listed: Vec<ListedItem>,
    /// For the interval of a test score.
    pub test: Vec<Item>,
}

impl Entry for Items {
    const KIND: &'static str = "items";
}

/// Format 1 stored this as an array of its fields, so their order is fixed.
#[derive(Serialize, Deserialize)]
pub struct ListedItem {
    pub item: Item,
    /// Its input as text, where `search.feedback` lets a policy see that.
    pub input: Option<String>,
}

impl Items {
    /// The most items listed of the training split, and of the validation split.
    pub(crate) const MOST_LISTED: usize = 1000;

    pub fn load(journal: &dyn Journal) -> Result<Self> {
        Ok(journal.get("")?.unwrap_or_default())
    }

    /// Stores the items of `verifier`, unless the run has its list already.
    pub(crate) fn store(journal: &dyn Journal, verifier: &dyn Verifier) -> Result<()> {
        if !journal.keys(Self::KIND)?.is_empty() {
            return Ok(());
        }
        let test = verifier.items(Split::Test);
        // Items with one hash share a verdict, whatever their split.
        let test_hashes: HashSet<_> = test.iter().map(|item| &item.hash).collect();
        let mut listed = Vec::new();
        for split in [Split::Validation, Split::Train] {
            for item in verifier.items(split).iter().take(Self::MOST_LISTED) {
                if test_hashes.contains(&item.hash) {
                    continue;
                }
                let input = verifier.show(item).ok().and_then(|shown| shown.input);
                let input = input.map(|input| cut(&field_lines(&input), INPUT_BYTES).into());
                listed.push(ListedItem {
                    item: item.clone(),
                    input,
                });
            }
        }
        journal.put(
            "",
            &Self {
                listed,
                test: test.into(),
            },
        )
    }
}

/// A string as itself, and anything else as JSON.
pub fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// An item's fields, one a line. A lone text needs no name.
fn field_lines(input: &Value) -> String {
    let Some(fields) = input.as_object() else {
        return plain_text(input);
    };
    let line = |(name, value): (&String, &Value)| match value {
        Value::String(text) if fields.len() == 1 => text.clone(),
        _ => format!("{name}: {}", plain_text(value)),
    };
    fields.iter().map(line).collect::<Vec<_>>().join("\n")
}
