//! Noticing an edit that pastes an item into the harness, from where it would reach other clients.

use std::collections::{BTreeMap, BTreeSet};

use coevo_core::{Harness, Result};
use serde_json::Value;

use crate::edit::added_lines;
use crate::search::{Item, Search};

/// The shortest text of an item that counts as a quotation.
const QUOTATION_BYTES: usize = 12;

/// Whether `child` adds to `parent` the whole of a text that only one of `items` has.
pub(super) fn quotes_an_item(
    search: &Search,
    items: &[Item],
    parent: &Harness,
    child: &Harness,
) -> Result<bool> {
    let added = normalised(&added_lines(parent, child).join(" "));
    let mut items_with_text = BTreeMap::<String, usize>::new();
    for item in items {
        for text in visible_texts(search, item)? {
            *items_with_text.entry(text).or_default() += 1;
        }
    }
    Ok(items_with_text
        .iter()
        .any(|(text, count)| *count == 1 && text.len() >= QUOTATION_BYTES && added.contains(text)))
}

/// The strings that a client can see of `item`, but for its domain.
fn visible_texts(search: &Search, item: &Item) -> Result<BTreeSet<String>> {
    let shown = search.show(item)?;
    let mut pending: Vec<_> = shown.input.into_iter().chain(shown.answer).collect();
    let mut texts = BTreeSet::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) if Some(text.as_str()) != item.domain() => {
                texts.insert(normalised(&text));
            }
            Value::Array(parts) => pending.extend(parts),
            Value::Object(fields) => pending.extend(fields.into_values()),
            _ => {}
        }
    }
    Ok(texts)
}

/// The letters and digits of `text` in lower case, which quoting and escaping leave as they are.
fn normalised(text: &str) -> String {
    text.replace("\\n", "")
        .chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}
