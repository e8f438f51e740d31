//! The results of `coevo eval` as JSON. Their keys are public.

use std::collections::BTreeMap;

use coevo_core::abi::Status;
use coevo_core::evaluate::Evaluation;
use coevo_core::json::Json;
use coevo_core::unanswered::Unanswered;
use coevo_run::{Evaluated, Mistake, Rival};
use serde::Serialize;
use serde_json::{Value, json};

/// What `--json` prints.
#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    figures: Value,
    items: Vec<ItemReport<'a>>,
}

#[derive(Serialize)]
struct ItemReport<'a> {
    id: &'a str,
    repeat: usize,
    status: Status,
    score: Option<f64>,
    output: &'a Json,
    feedback: &'a str,
    metrics: &'a BTreeMap<String, f64>,
    unanswered: Unanswered,
}

pub fn report(evaluated: &Evaluated) -> Report<'_> {
    let evaluation = &evaluated.evaluation;
    let mut items = Vec::new();
    for (item, verdict) in evaluated.items.iter().zip(&evaluation.verdicts) {
        items.push(ItemReport {
            id: &item.id,
            repeat: item.repeat,
            status: verdict.status,
            score: verdict.score,
            output: &verdict.output,
            feedback: &verdict.feedback,
            metrics: &verdict.metrics,
            unanswered: verdict.unanswered(),
        });
    }
    // The figures of some items must not pass for those of the whole split.
    let mut whole = evaluation;
    let mut partial = Value::Null;
    let no_verdicts = Evaluation::default();
    if let Some(unfinished) = &evaluated.unfinished {
        whole = &no_verdicts;
        partial = json!({
            "reason": unfinished.error.cause,
            "scored": items.len(),
            "total": unfinished.total_items,
            "score": evaluation.score(),
            "metrics": evaluation.metrics(),
            "usage": evaluation.usage(),
        });
    }
    let figures = json!({
        "score": whole.score(),
        "aggregate": evaluated.aggregate,
        "interval": evaluated.interval,
        "baseline": evaluated.baseline,
        "against": evaluated.rival.as_ref().map(rival),
        "mistakes": mistakes(evaluated),
        "metrics": whole.metrics(),
        "usage": whole.usage(),
        "partial": partial,
        "shared_process": evaluated.shared_process,
        "spend": evaluated.spend,
    });
    Report { figures, items }
}

fn rival(rival: &Rival) -> Value {
    json!({
        "score": rival.evaluation.score(),
        "interval": rival.interval,
        "metrics": rival.evaluation.metrics(),
        "usage": rival.evaluation.usage(),
        "failed_items": rival.evaluation.failed_items(),
        "gain": rival.gain,
        "fixed": rival.moves.fixed,
        "broken": rival.moves.broken,
    })
}

fn mistakes(evaluated: &Evaluated) -> Value {
    let describe = |Mistake { index, example }: &Mistake| {
        let verdict = &evaluated.evaluation.verdicts[*index];
        json!({
            "id": evaluated.items[*index].id,
            "score": verdict.score,
            "input": example.input,
            "output": verdict.output,
            "answer": example.answer,
        })
    };
    evaluated.mistakes.iter().map(describe).collect()
}
