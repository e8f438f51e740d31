//! A harness's verdicts. Only listed items can be asked for, and no test item is ever listed.

use coevo_core::Result;
use coevo_core::abi::Status;
use coevo_core::evaluate::verdict_key;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::{Split, Verdict};
use coevo_core::text::cut;
use coevo_run::items::{Items, ListedItem, plain_text};
use coevo_search::record::Gain;
use serde::Serialize;
use serde_json::json;

use crate::{Json, to_json};

/// The most bytes of an input or an output in the table of verdicts.
const MAX_PREVIEW_BYTES: usize = 160;
/// The room for whole verdicts in one harness's list. The page asks for the others one at a time.
const MAX_WHOLE_BYTES: usize = 4 << 20;

#[derive(Serialize)]
struct VerdictRow<'a> {
    /// The item's index in the run's list.
    item: usize,
    id: &'a str,
    split: Split,
    status: Status,
    score: Option<f64>,
    /// The start of the input.
    input: Option<String>,
    /// The start of the output.
    output: String,
    /// The input and the verdict in full, where there is room.
    whole: Option<Json>,
}

/// The verdicts of the harness `sha256` on each listed item that it ran on, or on the one whose
/// index is `only`.
pub fn read(
    journal: &dyn Journal,
    items: &Items,
    sha256: &str,
    only: Option<usize>,
) -> Result<Json> {
    let mut rows = Vec::new();
    let mut whole_bytes = 0;
    for (index, ListedItem { item, input }) in items.listed.iter().enumerate() {
        if only.is_some_and(|only| only != index) {
            continue;
        }
        let Some(mut verdict) = journal.get::<Verdict>(&verdict_key(sha256, item))? else {
            continue;
        };
        let output = plain_text(&verdict.output.to_value());
        let mut row = VerdictRow {
            item: index,
            id: &item.id,
            split: item.split,
            status: verdict.status,
            score: verdict.score,
            input: input.as_deref().map(preview),
            output: preview(&output),
            whole: None,
        };
        if whole_bytes < MAX_WHOLE_BYTES {
            verdict.output = output.into();
            let whole = to_json(&json!({"input": input, "verdict": verdict}))?;
            whole_bytes += whole.get().len();
            row.whole = Some(whole);
        }
        rows.push(row);
    }
    to_json(&rows)
}

fn preview(text: &str) -> String {
    cut(text, MAX_PREVIEW_BYTES).into()
}

/// The mean test score of the harness `sha256` with its 95% interval, if every test item has one.
pub fn test_interval(journal: &dyn Journal, items: &Items, sha256: &str) -> Result<Option<Gain>> {
    let mut scores = Vec::new();
    for item in &items.test {
        let verdict = journal.get::<Verdict>(&verdict_key(sha256, item))?;
        match verdict.and_then(|verdict| verdict.score) {
            Some(score) => scores.push(score),
            None => return Ok(None),
        }
    }
    Ok(coevo_search::interval(&scores))
}
