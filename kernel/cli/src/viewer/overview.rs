//! What the charts and tables need: a short row for each candidate, event and training step.

use std::collections::HashSet;

use coevo_core::Result;
use coevo_core::evaluate::mean;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::text::cut;
use coevo_search::record::{Candidate, Event, Outcome, Update};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::head::Cost;
use super::{Json, json};

const REASON_BYTES: usize = 200;
const LABEL_BYTES: usize = 24;
/// The newest events are read up to this size. The first ones, which set a method up, always are.
const EVENT_BYTES: usize = 16 << 20;
const FIRST_EVENTS: usize = 256;

/// How much of each list a page has. The lists only grow.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    candidates: usize,
    events: usize,
    steps: usize,
}

#[derive(Serialize)]
pub struct Overview {
    seen: Seen,
    pub candidates: Vec<Row>,
    events: Vec<Json>,
    events_left_out: usize,
    steps: Vec<Json>,
}

#[derive(Serialize)]
pub struct Row {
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
    /// The short ones of the method's details.
    labels: Json,
    cost: Cost,
}

impl Row {
    fn of(candidate: Candidate) -> Result<Self> {
        let Candidate {
            id,
            parent,
            donor,
            train,
            validation,
            reward,
            ..
        } = candidate;
        let is_short = |(name, value): &(String, Value)| match value {
            Value::String(text) => text.len() <= LABEL_BYTES,
            Value::Array(_) | Value::Object(_) => name == "cell",
            _ => true,
        };
        Ok(Self {
            id,
            parent,
            donor,
            train,
            validation,
            reward,
            proposed: candidate.role.is_some(),
            kind: match (candidate.outcome, candidate.status) {
                (Outcome::Failed, Some(status)) => status.to_string(),
                (outcome, _) => outcome.to_string(),
            },
            reason: cut(&candidate.reason, REASON_BYTES).into(),
            labels: json(
                &candidate
                    .details
                    .into_iter()
                    .filter(is_short)
                    .collect::<Map<_, _>>(),
            )?,
            cost: Cost::of(&candidate.spend),
        })
    }
}

/// All that came after `seen`. Candidates are read last, so every one that an event names is there.
pub fn read(journal: &dyn Journal, mut seen: Seen) -> Result<Overview> {
    let keys = unseen::<Event>(journal, &mut seen.events)?;
    let events = events(journal, &keys)?;
    let steps = rows(journal, &mut seen.steps, step)?;
    let candidates = rows(journal, &mut seen.candidates, Row::of)?;
    Ok(Overview {
        seen,
        candidates,
        events_left_out: keys.len() - events.len(),
        events,
        steps,
    })
}

fn unseen<E: Entry>(journal: &dyn Journal, seen: &mut usize) -> Result<Vec<String>> {
    let mut keys = journal.keys(E::KIND)?;
    let from = std::mem::replace(seen, keys.len());
    Ok(keys.split_off(from.min(keys.len())))
}

fn rows<E: Entry, R>(
    journal: &dyn Journal,
    seen: &mut usize,
    row: fn(E) -> Result<R>,
) -> Result<Vec<R>> {
    let keys = unseen::<E>(journal, seen)?;
    keys.iter()
        .filter_map(|key| journal.get(key).transpose())
        .map(|entry| row(entry?))
        .collect()
}

fn events(journal: &dyn Journal, keys: &[String]) -> Result<Vec<Json>> {
    let (mut events, mut bytes, mut islands) = (Vec::new(), 0, HashSet::new());
    for (place, key) in keys.iter().enumerate().rev() {
        if bytes > EVENT_BYTES && place >= FIRST_EVENTS {
            continue;
        }
        let Some(mut event) = journal.get::<Event>(key)? else {
            continue;
        };
        let mut written = json(&event)?;
        bytes += written.get().len();
        // An island's state repeats its whole idea pool, and the page shows only the newest.
        if event.data.get("pool").is_some() && !islands.insert(event.data["island"].to_string()) {
            event.data["pool"].take();
            written = json(&event)?;
        }
        events.push(written);
    }
    events.reverse();
    Ok(events)
}

fn step(update: Update) -> Result<Json> {
    let Update {
        phase,
        after,
        loss,
        gradient_norm,
        entropy,
        tokens,
        updated,
        rewards,
        ..
    } = update;
    json(&json!({
        "phase": phase, "after": after, "updated": updated, "tokens": tokens, "reward": mean(&rewards.concat()),
        "loss": loss, "gradient_norm": gradient_norm, "entropy": entropy,
    }))
}
