//! What the charts and tables need: a short row for each candidate, event and training step.

use std::collections::HashSet;

use coevo_core::Result;
use coevo_core::evaluate::{FailedItems, mean};
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::text::cut;
use coevo_core::usage::MeanUsage;
use coevo_search::record::{Candidate, Event, Outcome, Screening, Update};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::exchanges::{Prompts, ShownExchange};
use crate::head::Cost;
use crate::{Json, to_json};

/// The most bytes of a candidate's reason in its row.
const MAX_REASON_BYTES: usize = 200;
/// The longest text among a candidate's details that its row holds.
const MAX_LABEL_BYTES: usize = 24;
/// The newest events are read up to this size.
const MAX_EVENT_BYTES: usize = 16 << 20;
/// This many of the first events are always read, because they set a method up.
const FIRST_EVENTS: usize = 256;

/// How many entries of each list a page has. The lists only grow.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    candidates: usize,
    events: usize,
    steps: usize,
}

#[derive(Serialize)]
pub struct Overview {
    /// What the page has once it adds these rows.
    seen: Seen,
    pub candidates: Vec<CandidateRow>,
    events: Vec<Json>,
    events_left_out: usize,
    steps: Vec<Json>,
}

#[derive(Serialize)]
pub struct CandidateRow {
    pub id: u64,
    pub parent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    donor: Option<u64>,
    /// Whether it spent budget.
    proposed: bool,
    /// Its outcome, or its status where it ran and failed.
    kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    reason: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub train: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub validation: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reward: Option<f64>,
    /// On a validation item.
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<MeanUsage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    screening: Option<Screening>,
    /// Whether it failed on any item, and on how many, where that was counted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_failures: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    failed_items: Option<FailedItems>,
    /// Those of the method's details that are short.
    labels: Json,
    cost: Cost,
}

impl CandidateRow {
    fn of(candidate: Candidate) -> Result<Self> {
        let kind = match candidate.status {
            Some(status) if candidate.outcome == Outcome::Failed => status.to_string(),
            _ => candidate.outcome.to_string(),
        };
        // No policy wrote a harness that the user added, so it earns no reward.
        let stage = candidate.details.get("stage");
        let is_added = stage.is_some_and(|stage| stage == "added");
        let mut labels = candidate.details;
        labels.retain(|name, value| is_label(name, value));
        Ok(Self {
            id: candidate.id,
            parent: candidate.parent,
            donor: candidate.donor,
            proposed: candidate.role.is_some(),
            kind,
            reason: cut(&candidate.reason, MAX_REASON_BYTES).into(),
            train: candidate.train,
            validation: candidate.validation,
            reward: candidate.reward.filter(|_| !is_added),
            usage: candidate.usage.filter(|_| candidate.validation.is_some()),
            screening: candidate.screening,
            has_failures: candidate.status.is_some(),
            failed_items: candidate.failed_items,
            labels: to_json(&labels)?,
            cost: Cost::of(&candidate.spend),
        })
    }
}

/// Whether a detail is short enough for a row.
fn is_label(name: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => text.len() <= MAX_LABEL_BYTES,
        // The page draws OpenEvolve's grid from each candidate's coordinates in it.
        Value::Array(_) | Value::Object(_) => name == "cell",
        _ => true,
    }
}

/// Reads all that came after `seen`.
pub fn read(journal: &dyn Journal, seen: Seen, prompts: Prompts) -> Result<Overview> {
    let event_keys = journal.keys(Event::KIND)?;
    let new_event_keys = after(&event_keys, seen.events);
    let events = match prompts {
        Prompts::Shown => events(journal, new_event_keys)?,
        Prompts::LeftOut => Vec::new(),
    };

    let step_keys = journal.keys(Update::KIND)?;
    let steps = rows(journal, after(&step_keys, seen.steps), step_row)?;

    // The run may be going on. Reading candidates last finds every one that an event names.
    let candidate_keys = journal.keys(Candidate::KIND)?;
    let mut candidates = rows(
        journal,
        after(&candidate_keys, seen.candidates),
        CandidateRow::of,
    )?;

    if prompts == Prompts::LeftOut {
        candidates.iter_mut().for_each(|row| row.reason.clear());
    }

    Ok(Overview {
        seen: Seen {
            candidates: candidate_keys.len(),
            events: event_keys.len(),
            steps: step_keys.len(),
        },
        candidates,
        events_left_out: new_event_keys.len() - events.len(),
        events,
        steps,
    })
}

/// The keys after the first `count`.
fn after(keys: &[String], count: usize) -> &[String] {
    keys.get(count..).unwrap_or_default()
}

fn rows<E: Entry, Row>(
    journal: &dyn Journal,
    keys: &[String],
    row_of: fn(E) -> Result<Row>,
) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for key in keys {
        if let Some(entry) = journal.get(key)? {
            rows.push(row_of(entry)?);
        }
    }
    Ok(rows)
}

/// The events with these keys, in order. Where they are too large, some in the middle are left out.
fn events(journal: &dyn Journal, keys: &[String]) -> Result<Vec<Json>> {
    let mut events = Vec::new();
    let mut bytes = 0;
    let mut islands_with_pool = HashSet::new();
    for (index, key) in keys.iter().enumerate().rev() {
        if bytes > MAX_EVENT_BYTES && index >= FIRST_EVENTS {
            continue;
        }
        let Some(mut event) = journal.get::<Event>(key)? else {
            continue;
        };
        if let Some(key) = failed_reflection(&event) {
            event.data["asked"] = json!(journal.get(key)?.map(ShownExchange::of));
        }
        let mut written = to_json(&event)?;
        bytes += written.get().len();
        // Each state of an island repeats its whole idea pool, and the page shows only the newest.
        if event.data.get("pool").is_some() {
            let is_newest = islands_with_pool.insert(event.data["island"].to_string());
            if !is_newest {
                event.data["pool"] = Value::Null;
                written = to_json(&event)?;
            }
        }
        events.push(written);
    }
    events.reverse();
    Ok(events)
}

/// The key of the exchange of a reflection that was malformed or refused. No candidate shows it.
fn failed_reflection(event: &Event) -> Option<&str> {
    let data = &event.data;
    let has_failed =
        event.kind == "reflection" && data["child"].is_null() && data["action"] != "keep";
    data["exchange"]
        .as_str()
        .or(data["refused"].as_str())
        .filter(|_| has_failed)
}

fn step_row(update: Update) -> Result<Json> {
    to_json(&json!({
        "phase": update.phase,
        "after": update.after,
        "updated": update.updated,
        "tokens": update.tokens,
        "reward": mean(&update.rewards.concat()),
        "loss": update.loss,
        "gradient_norm": update.gradient_norm,
        "entropy": update.entropy,
    }))
}
