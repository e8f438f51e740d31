//! Turning a group's rewards into advantages, and noticing when the penalty drowns the rest.

use crate::search::{Rollout, centred};

/// How many groups with a signal are seen before their variance is judged.
const GROUPS_TO_JUDGE: u64 = 8;

/// Multiplies the reward of each valid sample that did harm by `weight`.
pub(crate) fn weigh_harm(group: &mut [Rollout], weight: f64) {
    for rollout in group {
        if !rollout.invalid && rollout.reward < 0.0 {
            rollout.reward *= weight;
        }
    }
}

/// Sets each advantage to the reward less the group's mean, in which truncated samples count. To
/// `normalize` also divides it by the group's standard deviation.
pub(crate) fn with_advantages(mut group: Vec<Rollout>, normalize: bool) -> Vec<Rollout> {
    let rewards: Vec<_> = group.iter().map(|rollout| rollout.reward).collect();
    let deviations = centred(&rewards);
    let spread = (sum_of_squares(&deviations) / rewards.len() as f64).sqrt();
    let divisor = if normalize && spread > 0.0 {
        spread
    } else {
        1.0
    };
    for (rollout, deviation) in group.iter_mut().zip(deviations) {
        rollout.advantage = deviation / divisor;
    }
    group
}

fn sum_of_squares(values: &[f64]) -> f64 {
    values.iter().map(|value| value * value).sum()
}

/// How much of the advantages' variance is there only because invalid samples are penalised.
#[derive(Default)]
pub(crate) struct PenaltyShare {
    groups: u64,
    variance: f64,
    from_penalty: f64,
}

impl PenaltyShare {
    /// Counts a `group` that has its advantages. The penalty's part is the variance that the
    /// rewards would lose if each invalid sample earned 0.
    pub fn add(&mut self, group: &[Rollout]) {
        let mut advantages = Vec::new();
        let mut rewards = Vec::new();
        let mut gains = Vec::new();
        for rollout in group {
            advantages.push(rollout.advantage);
            rewards.push(rollout.reward);
            gains.push(if rollout.invalid { 0.0 } else { rollout.reward });
        }
        let variance = sum_of_squares(&advantages);
        if variance == 0.0 {
            return;
        }
        let kept = sum_of_squares(&centred(&gains)) / sum_of_squares(&centred(&rewards));
        self.groups += 1;
        self.variance += variance;
        self.from_penalty += variance * (1.0 - kept).max(0.0);
    }

    /// The penalty's share, once enough groups have shown that it is most of the variance.
    pub fn if_dominant(&self) -> Option<f64> {
        let share = self.from_penalty / self.variance;
        (self.groups >= GROUPS_TO_JUDGE && share > 0.5).then_some(share)
    }
}
