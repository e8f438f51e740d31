//! EvolveNet's events, and what a run's summary says of them. Like every record, an event only
//! ever gains fields.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ClientUpdate;
use super::gate::Flips;
use crate::edit::added_lines;
use crate::record::Event;
use crate::search::Child;

/// The most gates, and the most mechanisms, that a summary lists.
const LISTED: usize = 8;

/// `client`: what a client sent back. Its scores and counts are from its shard.
#[derive(Serialize)]
pub(super) struct ClientEvent {
    round: u64,
    client: usize,
    candidate: u64,
    changed: bool,
    before: Option<f64>,
    after: Option<f64>,
    fixed: usize,
    broke: usize,
}

impl ClientEvent {
    pub fn of(update: &ClientUpdate<'_>, round: u64) -> Self {
        let ClientUpdate { client, chosen } = update;
        let old = &client.broadcast;
        let Flips { fixed, broke, .. } = client.flips(&old.evaluation, &chosen.evaluation);
        Self {
            round,
            client: client.number,
            candidate: chosen.node.id,
            changed: chosen.node.harness != old.node.harness,
            before: old.evaluation.score(),
            after: chosen.evaluation.score(),
            fixed: fixed.len(),
            broke: broke.len(),
        }
    }
}

/// `merge`: what the merger says that it took, and what it did take.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct MergeEvent {
    round: u64,
    candidate: u64,
    mechanisms: Vec<Mechanism>,
    clients: Vec<Contribution>,
}

/// Something that clients built, and whether the merger says that it took it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Mechanism {
    pub adopted: bool,
    pub clients: Vec<usize>,
    pub description: String,
}

/// How many of the lines that a client added are in the merge, word for word.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Contribution {
    client: usize,
    candidate: u64,
    lines_added: usize,
    lines_kept: usize,
}

impl Contribution {
    fn of(update: &ClientUpdate<'_>, merge: &Child) -> Self {
        let ClientUpdate { client, chosen } = update;
        let global = &client.broadcast.node.harness;
        let merged = match &merge.harness {
            Some(harness) => BTreeSet::from_iter(added_lines(global, harness)),
            None => BTreeSet::new(),
        };
        let added = added_lines(global, &chosen.node.harness);
        Self {
            client: client.number,
            candidate: chosen.node.id,
            lines_added: added.len(),
            lines_kept: added.iter().filter(|line| merged.contains(*line)).count(),
        }
    }
}

impl MergeEvent {
    pub fn of(
        round: u64,
        updates: &[ClientUpdate<'_>],
        child: &Child,
        mechanisms: Vec<Mechanism>,
    ) -> Self {
        let contribution = |update| Contribution::of(update, child);
        Self {
            round,
            candidate: child.record.id,
            mechanisms,
            clients: updates.iter().map(contribution).collect(),
        }
    }
}

/// `gate`: a decision on the validation split.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct GateEvent {
    round: u64,
    attempt: u32,
    /// `merge`, `select-best` or `route`.
    stage: String,
    candidate: u64,
    fixed: usize,
    broke: usize,
    accepted: bool,
    /// Why the candidate has no score, if it has none.
    fault: Option<String>,
}

impl GateEvent {
    pub fn of(round: u64, attempt: u32, child: &Child, flips: &Flips, accepted: bool) -> Self {
        let record = &child.record;
        let stage = record.details.get("stage").and_then(Value::as_str);
        Self {
            round,
            attempt,
            stage: stage.unwrap_or_default().into(),
            candidate: record.id,
            fixed: flips.fixed.len(),
            broke: flips.broke.len(),
            accepted,
            fault: (!record.outcome.is_valid()).then(|| record.reason.clone()),
        }
    }
}

/// The clients, the last gates, and the mechanisms of the last merge that passed.
pub(super) fn highlights(events: &[Event]) -> Vec<String> {
    let clients = events.iter().filter(|event| event.kind == "shard").count();
    let gates: Vec<GateEvent> = Event::read(events, "gate");
    let accepted: Vec<_> = gates
        .iter()
        .filter(|gate| gate.accepted)
        .map(|gate| gate.candidate)
        .collect();
    let mut lines = vec![format!(
        "{clients} client(s); the gate accepted {} of {}",
        accepted.len(),
        gates.len()
    )];
    let last_gates = &gates[gates.len().saturating_sub(LISTED)..];
    lines.extend(last_gates.iter().map(gate_line));

    let merges: Vec<MergeEvent> = Event::read(events, "merge");
    let was_accepted = |merge: &&MergeEvent| accepted.contains(&merge.candidate);
    if let Some(merge) = merges.iter().rfind(was_accepted) {
        for mechanism in merge.mechanisms.iter().take(LISTED) {
            lines.push(mechanism_line(merge.round, mechanism));
        }
    }
    lines
}

fn gate_line(gate: &GateEvent) -> String {
    let retry = if gate.attempt > 1 { " retry" } else { "" };
    let decision = if gate.accepted { "accepted" } else { "refused" };
    let why = match &gate.fault {
        Some(fault) => fault.clone(),
        None => format!("fixed {}, broke {}", gate.fixed, gate.broke),
    };
    let GateEvent { round, stage, .. } = gate;
    format!("round {round}, {stage}{retry} {decision}: {why}")
}

fn mechanism_line(round: u64, mechanism: &Mechanism) -> String {
    let decision = if mechanism.adopted {
        "adopted"
    } else {
        "rejected"
    };
    let clients: Vec<_> = mechanism.clients.iter().map(usize::to_string).collect();
    format!(
        "round {round} {decision} from client {}: {}",
        clients.join(", "),
        mechanism.description
    )
}
