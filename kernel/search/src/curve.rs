//! How a policy's edits changed as it was trained.

use std::collections::HashMap;

use coevo_core::evaluate::mean;
use serde::{Deserialize, Serialize};

use crate::record::{Candidate, Update};

/// The most periods in a curve.
const PERIODS: usize = 4;

/// Proposals that follow each other in training.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub proposals: u64,
    /// How many of them gave a harness that ran.
    pub valid: u64,
    /// The mean reward of those, which is their gain over their parents.
    pub mean_valid_gain: Option<f64>,
}

/// `proposals` in periods of about equal size, by the age of the adapter that wrote each.
pub(crate) fn curve(mut proposals: Vec<Candidate>, steps: &[Update]) -> Vec<Period> {
    let mut step_of = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        if let Some(adapter) = step.adapter.as_ref().filter(|_| step.updated) {
            step_of.entry(adapter).or_insert(index);
        }
    }
    // The first adapter came from no step, and `None` sorts first.
    proposals.sort_by_key(|proposal| step_of.get(proposal.adapter.as_ref()?));
    let size = proposals.len().div_ceil(PERIODS).max(1);
    proposals.chunks(size).map(Period::of).collect()
}

impl Period {
    fn of(proposals: &[Candidate]) -> Self {
        let valid = proposals.iter().filter(|each| each.outcome.has_merit());
        let gains: Vec<_> = valid.filter_map(|each| each.reward).collect();
        Self {
            proposals: proposals.len() as u64,
            valid: gains.len() as u64,
            mean_valid_gain: mean(&gains),
        }
    }
}
