//! From scores to rewards, and from a group's rewards to advantages.
//!
//! SLOO, subset leave-one-out, credits a rollout with what it adds to the best reward of a subset
//! of its group. GRPO compares it with the group's mean instead.

use coevo_core::evaluate::mean;

use super::{Estimator, Settings};

/// Keeps a divisor from being zero.
const EPSILON: f64 = 1e-8;
/// The deviation below which a group has collapsed.
const COLLAPSED: f64 = 1e-6;
const FULL_REWARD: f64 = 5.0;

/// The most that entropic weights may differ from uniform, as a share of the greatest difference.
const MAX_KL_SHARE: f64 = 0.9;
/// The search for β gives up above this, and halves its interval this often.
const MAX_BETA: f64 = 1e6;
const BISECTIONS: usize = 80;

/// The fitnesses between which progress is measured.
#[derive(Clone, Copy)]
pub(super) struct Scale {
    pub start: f64,
    pub target: Option<f64>,
}

impl Scale {
    /// How far `fitness` has come from the start towards the target, between 0 and 1. With no
    /// target, a gain as large as the start is half way.
    pub fn progress(self, fitness: f64) -> f64 {
        let gain = fitness - self.start;
        if gain <= 0.0 {
            return 0.0;
        }
        let gap = match self.target {
            Some(target) => target - self.start,
            None if self.start == 0.0 => gain + 1.0,
            None => gain + self.start.abs(),
        };
        // A target at or below the start is passed by any gain.
        let share = gain / gap;
        if share > 0.0 { share.min(1.0) } else { 1.0 }
    }
}

pub(super) fn reward(progress: f64, exponent: f64) -> f64 {
    FULL_REWARD * progress.powf(exponent)
}

/// The weight of SLOO at `step`, which counts from 0, of `steps`.
pub(super) fn alpha(objective: Estimator, step: u64, steps: u64) -> f64 {
    match objective {
        Estimator::PhaseAdaptive if steps > 1 => step as f64 / (steps - 1) as f64,
        Estimator::MaxAtK => 1.0,
        _ => 0.0,
    }
}

/// The advantages of one group. There are none if it has collapsed, and then its step is skipped.
pub(super) fn advantages(rewards: &[f64], alpha: f64, settings: &Settings) -> Option<Vec<f64>> {
    if !rewards.iter().all(|reward| reward.is_finite()) {
        return None;
    }
    match settings.objective {
        Estimator::None => None,
        Estimator::Entropic => {
            let has_spread = standardised(rewards).is_some();
            has_spread.then(|| entropic(rewards, settings.entropic_kl))
        }
        Estimator::PhaseAdaptive | Estimator::Grpo | Estimator::MaxAtK => {
            mixed(rewards, alpha, settings.k)
        }
    }
}

/// `(1 - alpha)·z(rewards) + alpha·z(SLOO)`. A term without weight may have collapsed.
fn mixed(rewards: &[f64], alpha: f64, k: usize) -> Option<Vec<f64>> {
    let mut sums = vec![0.0; rewards.len()];
    for (weight, term) in [(1.0 - alpha, rewards), (alpha, &sloo(rewards, k))] {
        if weight > 0.0 {
            for (sum, z) in sums.iter_mut().zip(standardised(term)?) {
                *sum += weight * z;
            }
        }
    }
    Some(sums)
}

/// Each value's distance from the mean, in standard deviations, unless the values have collapsed.
fn standardised(values: &[f64]) -> Option<Vec<f64>> {
    let centre = mean(values)?;
    let squares: Vec<_> = values.iter().map(|x| (x - centre).powi(2)).collect();
    let deviation = mean(&squares)?.sqrt();
    let z = |value: &f64| (value - centre) / (deviation + EPSILON);
    (deviation >= COLLAPSED).then(|| values.iter().map(z).collect())
}

/// What each reward adds to the best of a subset of `k` that holds it, averaged over all subsets.
fn sloo(rewards: &[f64], k: usize) -> Vec<f64> {
    let n = rewards.len();
    let k = k.min(n);
    let mut sorted = rewards.to_vec();
    sorted.sort_by(f64::total_cmp);
    // The share of subsets whose runner-up has rank j is C(j, k-2) / C(n, k). Each share follows
    // from the next, so no binomial can overflow.
    let mut shares = vec![0.0; n];
    if k >= 2 {
        shares[n - 2] = (k * (k - 1)) as f64 / (n * (n - 1)) as f64;
        for j in (k - 1..=n - 2).rev() {
            shares[j - 1] = shares[j] * (j + 2 - k) as f64 / j as f64;
        }
    }
    let lead = |reward: &f64| {
        sorted
            .iter()
            .zip(&shares)
            .map(|(other, share)| share * (reward - other).max(0.0))
            .sum()
    };
    rewards.iter().map(lead).collect()
}

/// Weights `exp(β·reward)` that are `kl` from uniform, each against the mean of the others.
fn entropic(rewards: &[f64], kl: f64) -> Vec<f64> {
    let weights = tilted(rewards, beta(rewards, kl));
    let others = |index: usize| [&weights[..index], &weights[index + 1..]].concat();
    (0..weights.len())
        .map(|index| weights[index] / (mean(&others(index)).unwrap_or(0.0) + EPSILON) - 1.0)
        .collect()
}

/// `exp(beta·reward)`, scaled so that the greatest is 1.
fn tilted(rewards: &[f64], beta: f64) -> Vec<f64> {
    let top = rewards.iter().copied().fold(f64::MIN, f64::max);
    rewards
        .iter()
        .map(|reward| (beta * (reward - top)).exp())
        .collect()
}

/// The β at which the tilted weights have the divergence `kl` from uniform, by bisection.
fn beta(rewards: &[f64], kl: f64) -> f64 {
    let n = rewards.len() as f64;
    let is_too_flat = |beta| {
        let weights = tilted(rewards, beta);
        let total: f64 = weights.iter().sum();
        let shares = weights
            .iter()
            .map(|weight| weight / total)
            .filter(|share| *share > 0.0);
        shares.map(|share| share * (share * n).ln()).sum::<f64>() < kl.min(MAX_KL_SHARE * n.ln())
    };
    let mut low = 0.0;
    let mut high = 1.0;
    while is_too_flat(high) && high < MAX_BETA {
        high *= 2.0;
    }
    for _ in 0..BISECTIONS {
        let middle = f64::midpoint(low, high);
        if is_too_flat(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    high
}

#[cfg(test)]
pub(super) mod tests {
    use std::f64::consts::LN_2;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const REWARDS: [f64; 4] = [-1.0, 1.0, 2.0, 5.0];

    #[track_caller]
    pub fn assert_close(found: &[f64], expected: &[f64]) {
        let is_close = found
            .iter()
            .zip(expected)
            .all(|(a, b)| (a - b).abs() < 1e-6);
        assert!(
            is_close && found.len() == expected.len(),
            "{found:?} is not {expected:?}"
        );
    }

    fn progress(fitness: f64, start: f64, target: Option<f64>) -> f64 {
        Scale { start, target }.progress(fitness)
    }

    fn of(objective: Estimator, k: usize, alpha: f64, rewards: &[f64]) -> Option<Vec<f64>> {
        advantages(
            rewards,
            alpha,
            &Settings {
                objective,
                k,
                ..Settings::default()
            },
        )
    }

    /// PKPO and SLOO by their definitions.
    fn enumerated(rewards: &[f64], k: usize) -> [Vec<f64>; 2] {
        let subsets: Vec<u32> = (0..1u32 << rewards.len())
            .filter(|set| set.count_ones() as usize == k)
            .collect();
        let best = |set: u32| {
            (0..rewards.len())
                .filter(|i| set >> i & 1 == 1)
                .map(|i| rewards[i])
                .fold(f64::MIN, f64::max)
        };
        [0.0, 1.0].map(|baseline| {
            let credit = |i: usize| -> f64 {
                let holding = subsets.iter().filter(|set| *set >> i & 1 == 1);
                holding
                    .map(|set| best(*set) - baseline * best(set & !(1 << i)))
                    .sum()
            };
            (0..rewards.len())
                .map(|i| credit(i) / subsets.len() as f64)
                .collect()
        })
    }

    #[test]
    fn a_reward_is_progress_between_the_bounds() {
        let rewards = [0.7, 0.2, 3.0].map(|score| reward(progress(score, 0.5, Some(1.0)), 1.0));
        assert_close(&rewards, &[2.0, 0.0, 5.0]);
        // Less is better: from 1 down to 0.5.
        assert_close(
            &[
                reward(progress(-0.7, -1.0, Some(-0.5)), 1.0),
                reward(0.5, 2.0),
            ],
            &[3.0, 1.25],
        );
        let edges = [
            progress(4.0, 2.0, None),
            progress(1.0, 1.0, Some(1.0)),
            progress(f64::MAX, f64::MIN, None),
        ];
        assert_close(&edges, &[0.5, 0.0, 1.0]);
    }

    #[test]
    fn advantages_have_their_known_values() {
        assert_close(&enumerated(&REWARDS, 2)[0], &[1.333333, 1.333333, 1.5, 2.5]);
        assert_close(&sloo(&REWARDS, 2), &[0.0, 0.333333, 0.666667, 2.166667]);
        assert_close(&sloo(&REWARDS, 3), &[0.0, 0.0, 0.25, 2.5]);
        assert_eq!(sloo(&REWARDS, 9), sloo(&REWARDS, 4));
        assert_close(&[beta(&REWARDS, LN_2)], &[0.624002]);
        for (objective, step, expected) in [
            (
                Estimator::Grpo,
                1,
                [-1.270171, -0.346410, 0.115470, 1.501111],
            ),
            (
                Estimator::PhaseAdaptive,
                0,
                [-1.270171, -0.346410, 0.115470, 1.501111],
            ),
            (
                Estimator::MaxAtK,
                0,
                [-0.955994, -0.553470, -0.150946, 1.660410],
            ),
            (
                Estimator::PhaseAdaptive,
                4,
                [-0.955994, -0.553470, -0.150946, 1.660410],
            ),
            (
                Estimator::PhaseAdaptive,
                1,
                [-1.191626, -0.398175, 0.048866, 1.540936],
            ),
            (
                Estimator::Entropic,
                1,
                [-0.942586, -0.790025, -0.582809, 10.543488],
            ),
        ] {
            assert_close(
                &of(objective, 2, alpha(objective, step, 5), &REWARDS).unwrap(),
                &expected,
            );
        }
        assert_eq!(alpha(Estimator::PhaseAdaptive, 0, 1), 0.0);
    }

    #[test]
    fn a_collapsed_group_is_skipped() {
        let tied = [0.0, 5.0, 5.0, 5.0];
        assert_eq!(sloo(&tied, 3), [0.0; 4]);
        assert!(of(Estimator::PhaseAdaptive, 3, 0.0, &tied).is_some());
        assert_eq!(of(Estimator::PhaseAdaptive, 3, 0.01, &tied), None);
        assert!(
            of(Estimator::Entropic, 3, 0.0, &tied)
                .unwrap()
                .iter()
                .all(|advantage| advantage.is_finite())
        );
        for objective in [
            Estimator::PhaseAdaptive,
            Estimator::Grpo,
            Estimator::Entropic,
            Estimator::MaxAtK,
        ] {
            for rewards in [&[3.0; 4][..], &[1.0, f64::NAN], &[2.0], &[]] {
                assert_eq!(
                    of(objective, 2, alpha(objective, 1, 3), rewards),
                    None,
                    "{objective:?} {rewards:?}"
                );
            }
        }
    }

    #[test]
    fn sloo_survives_a_large_group() {
        let rewards: Vec<_> = (0..2000).map(f64::from).collect();
        assert!(
            sloo(&rewards, 1000)
                .iter()
                .all(|advantage| advantage.is_finite())
        );
    }

    proptest! {
        #[test]
        fn closed_form_sloo_equals_enumeration(halves in vec(-2..11i32, 2..10), k in 2..10usize) {
            let rewards: Vec<_> = halves.into_iter().map(|half| f64::from(half) / 2.0).collect();
            assert_close(&sloo(&rewards, k), &enumerated(&rewards, k.min(rewards.len()))[1]);
        }

        #[test]
        fn standardised_advantages_ignore_a_positive_affine_change(
            rewards in vec((-1..6i32).prop_map(f64::from), 2..10),
            (k, alpha, scale, shift) in (2..10usize, 0.0..=1.0, 0.5..100.0, -100.0..100.0),
        ) {
            let moved: Vec<f64> = rewards.iter().map(|reward| scale * reward + shift).collect();
            let [before, after] = [rewards, moved]
                .map(|rewards| of(Estimator::PhaseAdaptive, k, alpha, &rewards));
            prop_assert_eq!(before.is_some(), after.is_some());
            for (a, b) in before.into_iter().flatten().zip(after.into_iter().flatten()) {
                prop_assert!((a - b).abs() < 1e-4, "{a} became {b}");
            }
        }
    }
}
