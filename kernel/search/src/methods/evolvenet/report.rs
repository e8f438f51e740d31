//! The events that a report is made from. Like every record, they only ever gain fields.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Work;
use super::changes::added_lines;
use super::gate::Flips;
use crate::propose::Child;
use crate::record::Event;

/// The most gates, and the most mechanisms, that a summary lists.
const LISTED: usize = 8;

/// `client`: what a client sent back. Its scores and counts are from its shard.
#[derive(Serialize)]
pub(super) struct Returned {
    round: u64,
    client: usize,
    candidate: u64,
    changed: bool,
    before: Option<f64>,
    after: Option<f64>,
    fixed: usize,
    broke: usize,
}

impl Returned {
    pub fn of(Work { client, chosen }: &Work<'_>, round: u64) -> Self {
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
pub(super) struct Merge {
    round: u64,
    candidate: u64,
    mechanisms: Vec<Mechanism>,
    clients: Vec<Share>,
}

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
struct Share {
    client: usize,
    candidate: u64,
    lines_added: usize,
    lines_kept: usize,
}

impl Merge {
    pub fn of(round: u64, works: &[Work<'_>], child: &Child, mechanisms: Vec<Mechanism>) -> Self {
        let share = |Work { client, chosen }: &Work<'_>| {
            let global = &client.broadcast.node.harness;
            let merged: BTreeSet<_> = child
                .harness
                .iter()
                .flat_map(|merged| added_lines(global, merged))
                .collect();
            let added = added_lines(global, &chosen.node.harness);
            let lines_kept = added.iter().filter(|line| merged.contains(*line)).count();
            Share {
                client: client.number,
                candidate: chosen.node.id,
                lines_added: added.len(),
                lines_kept,
            }
        };
        Self {
            round,
            candidate: child.record.id,
            mechanisms,
            clients: works.iter().map(share).collect(),
        }
    }
}

/// `gate`: a decision on the validation split.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Gate {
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

impl Gate {
    pub fn of(round: u64, attempt: u32, child: &Child, flips: &Flips, accepted: bool) -> Self {
        let record = &child.record;
        Self {
            round,
            attempt,
            stage: record
                .details
                .get("stage")
                .and_then(|stage| stage.as_str())
                .unwrap_or_default()
                .into(),
            candidate: record.id,
            fixed: flips.fixed.len(),
            broke: flips.broke.len(),
            accepted,
            fault: (!record.outcome.is_valid()).then(|| record.reason.clone()),
        }
    }
}

/// The clients, the last gates, and the mechanisms of the last merge that passed.
pub(crate) fn highlights(events: &[Event]) -> Vec<String> {
    let (gates, merges): (Vec<Gate>, Vec<Merge>) =
        (Event::read(events, "gate"), Event::read(events, "merge"));
    let clients = events.iter().filter(|event| event.kind == "shard").count();
    let passed: Vec<_> = gates
        .iter()
        .filter(|gate| gate.accepted)
        .map(|gate| gate.candidate)
        .collect();
    let mut lines = vec![format!(
        "{clients} client(s); the gate accepted {} of {}",
        passed.len(),
        gates.len()
    )];

    for gate in &gates[gates.len().saturating_sub(LISTED)..] {
        let Gate {
            round,
            stage,
            fixed,
            broke,
            ..
        } = gate;
        let retry = if gate.attempt > 1 { " retry" } else { "" };
        let verdict = if gate.accepted { "accepted" } else { "refused" };
        let why = gate
            .fault
            .clone()
            .unwrap_or(format!("fixed {fixed}, broke {broke}"));
        lines.push(format!("round {round}, {stage}{retry} {verdict}: {why}"));
    }
    if let Some(merge) = merges
        .iter()
        .rfind(|merge| passed.contains(&merge.candidate))
    {
        for Mechanism {
            adopted,
            clients,
            description,
        } in merge.mechanisms.iter().take(LISTED)
        {
            let verdict = if *adopted { "adopted" } else { "rejected" };
            let clients = clients
                .iter()
                .map(usize::to_string)
                .collect::<Vec<_>>()
                .join(", ");
            lines.push(format!(
                "round {} {verdict} from client {clients}: {description}",
                merge.round
            ));
        }
    }
    lines
}
