//! The losses, one token at a time.

use coevo_core::service::trainer::{Average, Objective};

/// What one sample's tokens count for in a step's loss.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub weight: f64,
    pub advantage: f64,
}

/// The weight of one token of each sample, given the samples' lengths by group.
pub fn weights(objective: Objective, groups: &[Vec<usize>]) -> Vec<f64> {
    let filled = groups.iter().filter(|group| !group.is_empty()).count();
    let tokens: usize = groups.iter().flatten().sum();
    let divisor = |samples: usize, length: usize| match objective {
        Objective::Supervised => filled * samples * length,
        Objective::Clipped {
            average: Average::FixedLength(length),
            ..
        } => filled * samples * length as usize,
        Objective::Clipped {
            average: Average::Tokens,
            ..
        } => tokens,
    };
    groups
        .iter()
        .flat_map(|group| {
            group
                .iter()
                .map(|&length| 1.0 / divisor(group.len(), length).max(1) as f64)
        })
        .collect()
}

/// A token's part of the loss, and its slope with respect to `logprob`. `old` is the
/// log-probability when the token was drawn.
pub fn token_loss(
    objective: Objective,
    Share { weight, advantage }: Share,
    logprob: f64,
    old: f64,
) -> (f64, f64) {
    let Objective::Clipped { low, high, .. } = objective else {
        return (-weight * logprob, -weight);
    };
    let ratio = (logprob - old).exp();
    let (free, clipped) = (
        ratio * advantage,
        ratio.max(1.0 - low).min(1.0 + high) * advantage,
    );
    if free <= clipped {
        (-weight * free, -weight * free)
    } else {
        (-weight * clipped, 0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The loss of groups of samples, each an advantage and its tokens' ratios.
    fn loss(objective: Objective, groups: &[&[(f64, &[f64])]]) -> f64 {
        let lengths: Vec<_> = groups
            .iter()
            .map(|group| group.iter().map(|(_, ratios)| ratios.len()).collect())
            .collect();
        let samples = groups
            .iter()
            .copied()
            .flatten()
            .zip(weights(objective, &lengths));
        let tokens = samples.flat_map(|(&(advantage, ratios), weight)| {
            ratios.iter().map(move |ratio| {
                token_loss(objective, Share { weight, advantage }, ratio.ln(), 0.0).0
            })
        });
        tokens.sum()
    }

    #[test]
    fn evo2_divides_by_a_fixed_length() {
        let objective = Objective::Clipped {
            low: 0.2,
            high: 0.2,
            average: Average::FixedLength(8),
        };
        let found = loss(objective, &[&[(0.5, &[1.0, 1.5]), (0.25, &[0.5])], &[]]);
        assert!((found + 0.076_562_5).abs() < 1e-9, "{found}");
    }

    #[test]
    fn pacevolve_averages_over_tokens() {
        let objective = Objective::Clipped {
            low: 0.2,
            high: 0.28,
            average: Average::Tokens,
        };
        let found = loss(objective, &[&[(1.0, &[1.5, 1.0]), (-1.0, &[0.5])]]);
        assert!((found + 0.493_333).abs() < 1e-6, "{found}");
    }

    #[test]
    fn supervision_averages_tokens_then_samples_then_groups() {
        let p = |nats: f64| (-nats).exp();
        let found = loss(
            Objective::Supervised,
            &[
                &[(0.0, &[p(1.0), p(3.0)]), (0.0, &[p(4.0)])],
                &[(0.0, &[p(7.0)])],
            ],
        );
        assert!((found - 5.0).abs() < 1e-9, "{found}");
    }
}
