//! An [`Attempt`]: a candidate, as later proposers may know it.

use std::sync::Arc;

use coevo_core::Harness;

use super::check::Check;
use super::{Attempts, Child};
use crate::record::{Outcome, Screening};

/// What was tried, and what came of it. Of the validation split it holds only means.
#[derive(Clone, Debug, Default)]
pub struct Attempt {
    pub id: u64,
    pub parent: Option<Parent>,
    /// Set where the edit applied.
    pub harness: Option<Arc<Harness>>,
    /// From the parent to `harness`, as a unified diff.
    pub diff: String,
    /// What its proposer said of it.
    pub note: String,
    pub outcome: Outcome,
    pub score: Option<f64>,
    pub screening: Option<Screening>,
    /// Why it was turned down before it ran on any item.
    pub fault: String,
    pub check: Check,
    /// What its proposer was told of. Only a proposer of the same group is told of it in turn.
    pub group: Attempts,
}

#[derive(Clone, Debug)]
pub struct Parent {
    pub id: u64,
    pub harness: Arc<Harness>,
    pub score: f64,
    pub is_estimate: bool,
}

impl Attempt {
    pub(super) fn of(child: &Child) -> Self {
        let record = &child.record;
        let score = record.validation.or(record.train);
        let parent = child.parent.as_ref().map(|parent| Parent {
            id: parent.id,
            harness: parent.harness.clone(),
            score: parent.score,
            is_estimate: parent.is_estimate,
        });
        Self {
            id: record.id,
            parent,
            harness: child.harness.clone(),
            diff: child.diff.clone(),
            note: child.note.clone(),
            outcome: record.outcome,
            score: score.filter(|_| record.outcome.is_valid()),
            screening: record.screening,
            fault: String::new(),
            check: child.check.clone(),
            group: child.group,
        }
    }

    /// `child` as it was committed, with the `outcome` and the `reason` that the journal holds.
    pub(super) fn committed(child: &Child, outcome: Outcome, reason: &str) -> Self {
        // The reason for a refusal is the server's text, which tells a proposer nothing.
        let is_safe = !child.has_run() && outcome != Outcome::Refused;
        Self {
            outcome,
            fault: if is_safe {
                reason.into()
            } else {
                String::new()
            },
            ..Self::of(child)
        }
    }
}
