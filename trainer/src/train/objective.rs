//! The training objectives, one token at a time: cross-entropy for supervised steps, and the
//! clipped surrogate of PPO and GRPO for reinforcement.

use coevo_core::service::trainer::{Average, Objective};

/// How the tokens of one sample count in a step's loss.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weighting {
    /// The factor of each token's loss, which makes their sum the objective's average.
    pub weight: f64,
    pub advantage: f64,
}

/// The weight of one token of each sample, given the samples' lengths by group.
pub fn token_weights(objective: Objective, groups: &[Vec<usize>]) -> Vec<f64> {
    let nonempty_groups = groups.iter().filter(|group| !group.is_empty()).count();
    let all_tokens: usize = groups.iter().flatten().sum();
    let mut weights = Vec::new();
    for group in groups {
        for &length in group {
            let divisor = match objective {
                Objective::Supervised => nonempty_groups * group.len() * length,
                Objective::Clipped { average, .. } => match average {
                    Average::FixedLength(fixed) => nonempty_groups * group.len() * fixed as usize,
                    Average::Tokens => all_tokens,
                },
            };
            weights.push(1.0 / divisor.max(1) as f64);
        }
    }
    weights
}

/// One token's part of the loss.
pub struct TokenLoss {
    pub value: f64,
    /// The derivative of `value` with respect to the token's log-probability.
    pub slope: f64,
}

/// `old_logprob` is the token's log-probability when it was sampled.
pub fn token_loss(
    objective: Objective,
    Weighting { weight, advantage }: Weighting,
    logprob: f64,
    old_logprob: f64,
) -> TokenLoss {
    let Objective::Clipped { low, high, .. } = objective else {
        return TokenLoss {
            value: -weight * logprob,
            slope: -weight,
        };
    };
    let ratio = (logprob - old_logprob).exp();
    let unclipped = ratio * advantage;
    let clipped = ratio.max(1.0 - low).min(1.0 + high) * advantage;
    if unclipped <= clipped {
        // The ratio is an exponential of the log-probability, so it is its own derivative.
        let value = -weight * unclipped;
        TokenLoss {
            value,
            slope: value,
        }
    } else {
        TokenLoss {
            value: -weight * clipped,
            slope: 0.0,
        }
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
            .zip(token_weights(objective, &lengths));
        let tokens = samples.flat_map(|(&(advantage, ratios), weight)| {
            ratios.iter().map(move |ratio| {
                token_loss(objective, Weighting { weight, advantage }, ratio.ln(), 0.0).value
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
