//! The next token's distribution. Sampling and training share it, so the probability ratio of a
//! token that the same adapter drew is exactly 1.

use rand::{Rng, RngExt};

use crate::backend::cpu::{Isa, math};

pub struct Distribution<'a> {
    logits: &'a [f32],
    /// The probabilities, times `total`.
    weights: &'a mut [f32],
    total: f64,
    most: f32,
    coolness: f32,
}

/// The first of the likeliest tokens.
pub fn likeliest(logits: &[f32]) -> u32 {
    let most = Isa::chosen().vectorised(
        #[inline(always)]
        || math::max(logits),
    );
    logits.iter().position(|&logit| logit == most).unwrap_or(0) as u32
}

impl<'a> Distribution<'a> {
    /// `weights` is room for as many floats as there are logits.
    pub fn new(logits: &'a [f32], temperature: f64, weights: &'a mut [f32]) -> Self {
        let coolness = (temperature.recip() as f32).min(1e30);
        Isa::chosen().vectorised(
            #[inline(always)]
            || {
                let (most, mut total) = (math::max(logits), 0.0);
                // Short sums, so that the long tail is not rounded away.
                for (weights, logits) in weights.chunks_mut(256).zip(logits.chunks(256)) {
                    for (weight, logit) in weights.iter_mut().zip(logits) {
                        *weight = math::exp((logit - most) * coolness);
                    }
                    total += f64::from(math::sum(weights));
                }
                Self {
                    logits,
                    weights,
                    total,
                    most,
                    coolness,
                }
            },
        )
    }

    pub fn logprob(&self, token: u32) -> f32 {
        (self.logits[token as usize] - self.most) * self.coolness - self.total.ln() as f32
    }

    /// In nats.
    pub fn entropy(&self) -> f64 {
        let mean_logit = f64::from(math::dot(self.weights, self.logits)) / self.total;
        (self.total.ln() - (mean_logit - f64::from(self.most)) * f64::from(self.coolness)).max(0.0)
    }

    /// Draws from the fewest likeliest tokens whose probabilities reach `top_p`.
    pub fn draw(&self, top_p: f64, rng: &mut impl Rng) -> u32 {
        // The tokens below this weight together have less than `1 - top_p`, so they need no sorting.
        let least = (((1.0 - top_p) * self.total / self.weights.len() as f64) as f32)
            .max(f32::MIN_POSITIVE);
        let mut nucleus: Vec<_> = (0..)
            .zip(self.weights.iter().copied())
            .filter(|&(_, weight)| weight >= least)
            .collect();
        let mut mass = self.total;
        if top_p < 1.0 {
            nucleus.sort_by(|a, b| b.1.total_cmp(&a.1));
            nucleus.truncate(reaching(&nucleus, top_p * self.total) + 1);
            mass = nucleus.iter().map(|&(_, weight)| f64::from(weight)).sum();
        }
        nucleus
            .get(reaching(&nucleus, rng.random::<f64>() * mass))
            .map_or(0, |&(token, _)| token)
    }

    /// Leaves in `weights` the gradient of `slope · logprob(token)` with respect to the logits.
    pub fn into_gradient(self, token: u32, slope: f64) {
        let slope = slope * f64::from(self.coolness);
        math::scale(self.weights, (-slope / self.total) as f32);
        self.weights[token as usize] += slope as f32;
    }
}

/// The index at which the running sum of the weights reaches `mass`, or else the last.
fn reaching(tokens: &[(u32, f32)], mut mass: f64) -> usize {
    let reached = tokens.iter().position(|&(_, weight)| {
        mass -= f64::from(weight);
        mass <= 0.0
    });
    reached.unwrap_or(tokens.len().saturating_sub(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_temperature_and_stay_in_the_nucleus() {
        // At temperature 2 the probabilities are 0.1, 0.6 and 0.3.
        let (logits, mut weights) = ([0.01f32, 0.36, 0.09].map(f32::ln), [0.0; 3]);
        let distribution = Distribution::new(&logits, 2.0, &mut weights);
        assert!((distribution.logprob(2) - 0.3f32.ln()).abs() < 1e-6);
        assert!((distribution.entropy() - 0.897_946).abs() < 1e-6);
        let mut rng = coevo_core::hash::rng(0, "");
        for (top_p, expected) in [
            (1.0, [0.1, 0.6, 0.3]),
            (0.8, [0.0, 2.0 / 3.0, 1.0 / 3.0]),
            (0.0, [0.0, 1.0, 0.0]),
        ] {
            let mut shares = [0.0f64; 3];
            (0..10_000).for_each(|_| shares[distribution.draw(top_p, &mut rng) as usize] += 1e-4);
            assert!(
                shares
                    .iter()
                    .zip(expected)
                    .all(|(share, p)| (share - p).abs() < 0.02),
                "{top_p}: {shares:?}"
            );
        }
    }
}
