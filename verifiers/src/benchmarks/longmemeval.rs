//! LongMemEval: the harness answers a question about a long history of chats.
//!
//! The `judge` model marks each answer, by a rubric for its type of question.

use async_trait::async_trait;
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Benchmark, Download, json_lines};
use crate::data::{Format, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{About, Case, Kind, judge};
use crate::value::{self, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "longmemeval",
    kind: |_| Ok(Box::new(LongMemEval)),
    format: |_| Ok(Box::new(LongMemEval)),
    download: Download {
        command: "curl -fLO https://huggingface.co/datasets/xiaowu0162/longmemeval-cleaned/\
            resolve/98d7416c24c778c2fee6e6f3006e7a073259d48f/longmemeval_s_cleaned.json",
        path: "longmemeval_s_cleaned.json",
    },
};

struct LongMemEval;

/// A turn as the harness sees it. The data's `has_answer`, which marks the evidence, is left out.
#[derive(Serialize, Deserialize)]
struct Turn {
    role: String,
    content: String,
}

/// The record's sessions. Their ids are left out, because they tell which ones hold the answer.
fn history(fields: &Fields) -> Result<Value> {
    let dates: Vec<String> = value::nested(fields, "haystack_dates")?;
    let sessions: Vec<Vec<Turn>> = value::nested(fields, "haystack_sessions")?;
    if dates.len() != sessions.len() {
        return Err(
            Error::input("`haystack_dates` and `haystack_sessions` differ in length")
                .hint("use the benchmark's file as it was published"),
        );
    }
    Ok(dates
        .iter()
        .zip(sessions)
        .map(|(date, turns)| json!({"date": date, "turns": turns}))
        .collect())
}

impl Format for LongMemEval {
    fn record(&self, fields: Fields) -> Result<Record> {
        let input = json!({
            "question": string(&fields, "question")?,
            "date": string(&fields, "question_date")?,
        });
        Ok(Record {
            id: Some(string(&fields, "question_id")?),
            domain: Some(string(&fields, "question_type")?),
            input: Fields::of(input),
            answer: string(&fields, "answer")?.into(),
            fields,
        })
    }

    fn attachments(&self, record: &Record) -> Result<Fields> {
        Ok(Fields::of(json!({"history": history(&record.fields)?})))
    }
}

#[async_trait]
impl Kind for LongMemEval {
    fn expected_output(&self) -> Option<&'static str> {
        Some("a text, which a model judges")
    }

    fn about(&self) -> About {
        About {
            judged: true,
            ..About::default()
        }
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        history(&record.fields)?;
        Ok(FieldValue::NULL)
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let text = |name: &str| case.prompts.get(&format!("judge/longmemeval/{name}"));
        let id = case.record.id.as_deref().unwrap_or_default();
        let rubric = match case.record.domain.as_deref() {
            _ if id.ends_with("_abs") => text("unanswerable")?,
            Some("temporal-reasoning") => &format!("{} {}", text("contains")?, text("temporal")?),
            Some("knowledge-update") => text("update")?,
            Some("single-session-preference") => text("preference")?,
            _ => text("contains")?,
        };
        let question = case.record.input["question"].text();
        judge::ask(case, rubric, &question, output).await
    }

    fn predictions(&self, _: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        Some(json_lines(
            rows,
            |id, output| json!({"question_id": id, "hypothesis": output}),
        ))
    }
}
