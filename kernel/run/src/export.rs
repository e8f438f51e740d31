//! A run's candidates and verdicts as rows, and its models' trajectories as JSON Lines. Their keys
//! are public.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use coevo_core::evaluate::verdict_key;
use coevo_core::gateway::Exchange;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result, text};
use coevo_search::record::{Candidate, Event};
use coevo_search::task_journal;
use serde_json::{Value, json};

use crate::Record;
use crate::items::{Items, ListedItem};

/// The most bytes in a cell. A spreadsheet takes 32,767 characters.
const CELL_BYTES: usize = 16_000;

/// The key, in both formats, that names the task of a training run. No other run has it.
const TASK: &str = "task";

/// Calls `visit` with the journal of each of a run's searches, and in a training run with the name
/// of its task.
fn for_each_search(
    journal: &dyn Journal,
    mut visit: impl FnMut(&dyn Journal, Option<&str>) -> Result<()>,
) -> Result<()> {
    let Some(set) = Record::load(journal)?.training else {
        return visit(journal, None);
    };
    for (index, member) in set.members.iter().enumerate() {
        visit(&task_journal(journal, index), Some(&member.name))?;
    }
    Ok(())
}

/// Writes one row for each candidate to `file`, which errors call `path`.
pub fn candidates(journal: &dyn Journal, file: File, path: &Path) -> Result<()> {
    let mut csv = csv::Writer::from_writer(file);
    let unwritable = |e: csv::Error| Error::unwritable(path, e);
    let mut header = Vec::from(columns(&Candidate::default()).map(|(name, _)| name));
    header.extend(Record::load(journal)?.is_training().then_some(TASK));
    csv.write_record(header).map_err(unwritable)?;
    for_each_search(journal, |journal, task| {
        for candidate in journal.all()? {
            let mut cells = Vec::from(columns(&candidate?).map(|(_, value)| cell(&value)));
            cells.extend(task.map(inert));
            csv.write_record(cells).map_err(unwritable)?;
        }
        Ok(())
    })?;
    csv.flush().map_err(|e| Error::unwritable(path, e))
}

/// A candidate with the keys of the CSV file.
pub fn candidate_row(candidate: &Candidate) -> Value {
    columns(candidate).into_iter().collect()
}

/// One row for each candidate of a run on one task.
pub fn candidate_rows(journal: &dyn Journal) -> Result<Vec<Value>> {
    let candidates = journal.all::<Candidate>()?;
    candidates.map(|it| Ok(candidate_row(&it?))).collect()
}

/// One row for each candidate's verdict on each listed item. No test item is listed.
pub fn verdict_rows(journal: &dyn Journal) -> Result<Vec<Value>> {
    let items = Items::load(journal)?.listed;
    let mut rows = Vec::new();
    for candidate in journal.all::<Candidate>()? {
        let Candidate { id, sha256, .. } = candidate?;
        let Some(sha256) = sha256 else { continue };
        for ListedItem {
            item,
            input,
            answer,
        } in &items
        {
            if let Some(verdict) = journal.get::<Verdict>(&verdict_key(&sha256, item))? {
                rows.push(json!({
                    "candidate": id,
                    "split": item.split,
                    "id": item.id,
                    "repeat": item.repeat,
                    "input": input,
                    "answer": answer,
                    "status": verdict.status,
                    "score": verdict.score,
                    "output": verdict.output,
                    "feedback": verdict.feedback,
                    "metrics": verdict.metrics,
                }));
            }
        }
    }
    Ok(rows)
}

fn columns(candidate: &Candidate) -> [(&'static str, Value); 19] {
    let spent = candidate.spend.total();
    [
        ("id", json!(candidate.id)),
        ("parent", json!(candidate.parent)),
        ("donor", json!(candidate.donor)),
        ("role", json!(candidate.role)),
        ("outcome", json!(candidate.outcome)),
        ("status", json!(candidate.status)),
        ("train", json!(candidate.train)),
        ("validation", json!(candidate.validation)),
        ("reward", json!(candidate.reward)),
        ("tokens", json!(spent.tokens())),
        ("dollars", json!(spent.dollars)),
        ("seconds", json!(candidate.spend.seconds)),
        ("sha256", json!(candidate.sha256)),
        ("reason", json!(candidate.reason)),
        ("metrics", json!(candidate.metrics)),
        ("details", json!(candidate.details)),
        ("usage", json!(candidate.usage)),
        ("screening", json!(candidate.screening)),
        (
            "failed_items",
            json!(candidate.failed_items.map(|it| it.count)),
        ),
    ]
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Number(number) => number.to_string(),
        Value::String(text) => inert(&text::cut(text, CELL_BYTES)),
        _ => inert(&value.to_string()),
    }
}

/// `text` on one line, with an apostrophe wherever a spreadsheet could see a formula begin: at the
/// start, and after a semicolon, which divides cells in much of the world.
fn inert(text: &str) -> String {
    let mut inert = String::with_capacity(text.len());
    let mut at_start = true;
    for c in text::printable(text).chars() {
        if at_start && "=+-@＝＋－＠".contains(c) {
            inert.push('\'');
        }
        inert.push(if c.is_control() { ' ' } else { c });
        at_start = c == ';' || at_start && (c.is_whitespace() || c == '"');
    }
    inert
}

/// The keys of the exchanges in which an advisor chose what `candidate` should try.
pub fn advice(candidate: &Candidate) -> impl Iterator<Item = &str> {
    candidate
        .details
        .get("advisor")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

/// Writes each rewarded reply to `file`, which errors call `path`, in TRL's conversational
/// prompt-completion format. Every key has one type throughout, as Arrow needs.
pub fn trajectories(journal: &dyn Journal, file: File, path: &Path) -> Result<()> {
    let mut out = BufWriter::new(file);
    for_each_search(journal, |journal, task| {
        for rewarded in rewarded_replies(journal)? {
            let Some(mut line) = trajectory(journal, &rewarded)? else {
                continue;
            };
            if let Some(task) = task {
                line[TASK] = task.into();
            }
            writeln!(out, "{line}").map_err(|e| Error::unwritable(path, e))?;
        }
        Ok(())
    })?;
    out.flush().map_err(|e| Error::unwritable(path, e))
}

struct RewardedReply {
    /// The key of its exchange.
    exchange: String,
    kind: &'static str,
    candidate: u64,
    reward: f64,
}

fn rewarded_replies(journal: &dyn Journal) -> Result<Vec<RewardedReply>> {
    let mut replies = Vec::new();
    for candidate in journal.all::<Candidate>()? {
        let candidate = candidate?;
        let Some(reward) = candidate.reward else {
            continue;
        };
        let rewarded = |exchange: &str, kind| RewardedReply {
            exchange: exchange.into(),
            kind,
            candidate: candidate.id,
            reward,
        };
        replies.extend(advice(&candidate).map(|exchange| rewarded(exchange, "advice")));
        // The last exchange is enough, since the prompt of a repair holds the replies that failed.
        if let Some(exchange) = candidate.exchanges.last() {
            let is_merge = candidate.role.as_deref() == Some("merger");
            replies.push(rewarded(exchange, if is_merge { "merge" } else { "edit" }));
        }
    }
    for event in journal.all::<Event>()? {
        let Event { kind, data, .. } = event?;
        if kind == "reflection"
            && let Some(exchange) = data["exchange"].as_str()
            && let Some(candidate) = data["candidate"].as_u64()
            && let Some(reward) = data["reward"].as_f64()
        {
            replies.push(RewardedReply {
                exchange: exchange.into(),
                kind: "reflection",
                candidate,
                reward,
            });
        }
    }
    Ok(replies)
}

/// One line of the file. A request that was refused has none.
fn trajectory(journal: &dyn Journal, rewarded: &RewardedReply) -> Result<Option<Value>> {
    let Some(Exchange {
        role,
        request,
        result: Ok(completion),
        ..
    }) = journal.get(&rewarded.exchange)?
    else {
        return Ok(None);
    };
    let turns = request.messages.iter();
    let prompt: Vec<_> = turns
        .map(|turn| json!({"role": turn.role, "content": turn.content}))
        .collect();
    let reply = request.prefill.unwrap_or_default() + &completion.reply.text;
    Ok(Some(json!({
        "prompt": prompt,
        "completion": [{"role": "assistant", "content": reply}],
        "reward": rewarded.reward,
        "kind": rewarded.kind,
        "role": role,
        "candidate": rewarded.candidate,
        "finish": completion.reply.finish,
    })))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_begin_a_formula() {
        for (text, written) in [
            ("=1+1", "'=1+1"),
            ("\t\r @SUM(A1)", "  '@SUM(A1)"),
            ("\"＋1", "\"'＋1"),
            ("a; -2\n=3", "a; '-2 =3"),
            ("x = 1 - 2", "x = 1 - 2"),
        ] {
            assert_eq!(cell(&json!(text)), written);
        }
        assert_eq!(cell(&json!(-0.5)), "-0.5");
        assert_eq!(cell(&json!({"a;=b": -1})), r#"{"a;'=b":-1}"#);
    }
}
