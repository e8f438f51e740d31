//! A harness's verdicts. Only listed items can be asked for, and no test item is ever listed.

use std::ops::Range;

use coevo_core::Result;
use coevo_core::abi::Status;
use coevo_core::evaluate::verdict_key;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::{Aggregate, Manifest, Split, Verdict};
use coevo_core::statistics::{self, Clusters, Interval};
use coevo_core::text::cut;
use coevo_run::items::{Items, ListedItem, plain_text};
use serde::Serialize;
use serde_json::json;

use crate::exchanges::Prompts;
use crate::{Json, to_json};

/// The most bytes of an input or an output in the table of verdicts.
const MAX_PREVIEW_BYTES: usize = 160;
/// The room for whole verdicts in one harness's list. The page asks for the others one at a time.
const MAX_WHOLE_BYTES: usize = 4 << 20;

#[derive(Serialize)]
pub struct VerdictRow<'a> {
    /// The item's index in the run's list.
    pub item: usize,
    id: &'a str,
    repeat: usize,
    split: Split,
    status: Status,
    score: Option<f64>,
    /// The start of the input.
    input: Option<String>,
    /// The start of the output.
    output: String,
    /// The start of the expected answer.
    answer: Option<String>,
    /// The input, the answer and the verdict in full, where there is room.
    pub whole: Option<Json>,
}

/// The verdicts of the harness `sha256` on those listed items that it ran on, and whose indices
/// are `wanted`.
pub fn read<'a>(
    journal: &dyn Journal,
    items: &'a Items,
    sha256: &str,
    wanted: Range<usize>,
    prompts: Prompts,
) -> Result<Vec<VerdictRow<'a>>> {
    let mut rows = Vec::new();
    let mut whole_bytes = 0;
    for (index, listed) in items
        .listed
        .iter()
        .enumerate()
        .take(wanted.end)
        .skip(wanted.start)
    {
        let ListedItem {
            item,
            input,
            answer,
        } = listed;
        let Some(mut verdict) = journal.get::<Verdict>(&verdict_key(sha256, item))? else {
            continue;
        };
        let output = plain_text(&verdict.output.to_value());
        let mut row = VerdictRow {
            item: index,
            id: &item.id,
            repeat: item.repeat,
            split: item.split,
            status: verdict.status,
            score: verdict.score,
            input: input.as_deref().map(preview),
            output: preview(&output),
            answer: answer.as_deref().map(preview),
            whole: None,
        };
        if whole_bytes < MAX_WHOLE_BYTES {
            verdict.output = output.into();
            if prompts == Prompts::LeftOut {
                verdict.feedback.clear();
                verdict.artifacts.clear();
            }
            let whole = to_json(&json!({"input": input, "answer": answer, "verdict": verdict}))?;
            whole_bytes += whole.get().len();
            row.whole = Some(whole);
        }
        rows.push(row);
    }
    Ok(rows)
}

fn preview(text: &str) -> String {
    cut(text, MAX_PREVIEW_BYTES).into()
}

/// The mean test score of the harness `sha256` with its interval, for a run that stored none.
pub fn test_interval(
    journal: &dyn Journal,
    manifest: &Manifest,
    sha256: &str,
) -> Result<Option<Interval>> {
    if manifest.aggregate != Aggregate::Mean {
        return Ok(None);
    }
    let test = Items::load(journal)?.test;
    let mut scores = Vec::new();
    for item in &test {
        let verdict = journal.get::<Verdict>(&verdict_key(sha256, item))?;
        match verdict.and_then(|verdict| verdict.score) {
            Some(score) => scores.push(score),
            None => return Ok(None),
        }
    }
    Ok(statistics::of_mean(
        &scores,
        &Clusters::of(&test),
        manifest.range,
    ))
}
