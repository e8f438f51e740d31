//! The list of a run's items, by which its verdicts can be shown without the task's data.

use std::collections::HashSet;

use coevo_core::Result;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::{Item, Split, Verifier};
use coevo_core::text::cut;
use coevo_verifiers::TaskVerifier;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The most bytes kept of an item's input, and of its answer.
const TEXT_BYTES: usize = 2000;

/// Which item each verdict is about. Its key is empty.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Items {
    /// Validation and training items. No test item is among them.
    pub listed: Vec<ListedItem>,
    /// Handles alone, by which an `eval` knows that it opens the test split.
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
    /// Its answer as text, likewise. It is for people, and the search never reads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
}

impl Items {
    /// The most items listed of the training split, and of the validation split.
    pub(crate) const MOST_LISTED: usize = 1000;

    pub fn load(journal: &dyn Journal) -> Result<Self> {
        Ok(journal.get("")?.unwrap_or_default())
    }

    /// The items of `verifier`. Their answers are listed if the task `shows_content`.
    pub(crate) fn of(verifier: &TaskVerifier, shows_content: bool) -> Self {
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
                let example = verifier.loaded().example(item).ok().flatten();
                let answer = example
                    .map(|it| it.answer)
                    .filter(|it| shows_content && !it.is_null());
                listed.push(ListedItem {
                    item: item.clone(),
                    input: input.map(|input| cut(&field_lines(&input), TEXT_BYTES).into()),
                    answer: answer.map(|answer| cut(&plain_text(&answer), TEXT_BYTES).into()),
                });
            }
        }
        Self {
            listed,
            test: test.into(),
        }
    }

    pub(crate) fn store(&self, journal: &dyn Journal) -> Result<()> {
        journal.put("", self)
    }

    pub fn remove_answers(&mut self) {
        self.listed
            .iter_mut()
            .for_each(|listed| listed.answer = None);
    }
}

/// A string as itself, and anything else as JSON.
pub fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// An item's fields, one a line. A lone text needs no name.
pub fn field_lines(input: &Value) -> String {
    let Some(fields) = input.as_object() else {
        return plain_text(input);
    };
    let line = |(name, value): (&String, &Value)| match value {
        Value::String(text) if fields.len() == 1 => text.clone(),
        _ => format!("{name}: {}", plain_text(value)),
    };
    fields.iter().map(line).collect::<Vec<_>>().join("\n")
}
