//! LongMemEval: a judge marks each answer, by a rule for its type of question.

use async_trait::async_trait;
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Benchmark, json_lines};
use crate::data::{Format, Record};
use crate::kinds::{About, Case, Kind, judge};
use crate::value::{self, Fields, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "longmemeval",
    kind: |_| Ok(Box::new(LongMemEval)),
    format: |_| Ok(Box::new(LongMemEval)),
    download: (
        "curl -fLO https://huggingface.co/datasets/xiaowu0162/longmemeval-cleaned/resolve/98d7416c24c778c2fee6e6f3006e7a073259d48f/longmemeval_s_cleaned.json",
        "longmemeval_s_cleaned.json",
    ),
};

const CONTAINS: &str = "The response is right if it holds the reference answer, an equivalent of it, or every step \
    that leads to it. It is wrong if it holds only a part of what that answer needs.";
const TEMPORAL: &str = "A count of days, weeks or months that is off by one is still right.";
const UPDATE: &str = "The response is right if the reference answer is what it gives as the present fact. \
    It may mention older facts too.";
const PREFERENCE: &str = "The reference answer is a rubric for a personal reply. The response need not meet all of \
    it: it is right if it recalls the user's own details and uses them correctly.";
const UNANSWERABLE: &str = "The question cannot be answered, and the reference answer explains why. The response is \
    right only if it says that the information is missing or incomplete.";

struct LongMemEval;

/// A turn without its evidence mark.
#[derive(Serialize, Deserialize)]
struct Turn {
    role: String,
    content: String,
}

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
        Ok(Record {
            id: Some(string(&fields, "question_id")?),
            domain: Some(string(&fields, "question_type")?),
            input: value::object(
                json!({"question": string(&fields, "question")?, "date": string(&fields, "question_date")?}),
            ),
            answer: string(&fields, "answer")?.into(),
            fields,
        })
    }

    fn attachments(&self, record: &Record) -> Result<Fields> {
        Ok([("history".into(), history(&record.fields)?)]
            .into_iter()
            .collect())
    }
}

#[async_trait]
impl Kind for LongMemEval {
    fn about(&self) -> About {
        About {
            judged: true,
            ..About::default()
        }
    }

    fn admit(&mut self, record: &Record) -> Result<Value> {
        history(&record.fields).map(|_| Value::Null)
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let rubric = match case.record.domain.as_deref() {
            _ if case
                .record
                .id
                .as_ref()
                .is_some_and(|id| id.ends_with("_abs")) =>
            {
                UNANSWERABLE
            }
            Some("temporal-reasoning") => &format!("{CONTAINS} {TEMPORAL}"),
            Some("knowledge-update") => UPDATE,
            Some("single-session-preference") => PREFERENCE,
            _ => CONTAINS,
        };
        judge::ask(
            case,
            rubric,
            &value::text(&case.record.input["question"]),
            output,
        )
        .await
    }

    fn predictions(&self, _: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        Some(json_lines(
            rows,
            |id, output| json!({"question_id": id, "hypothesis": output}),
        ))
    }
}
