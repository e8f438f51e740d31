//! The softmax over the next token. Sampling and the fused CPU kernels' training share this code,
//! so there the probability ratio of a token that the same adapter drew is exactly 1.

use rand::{Rng, RngExt};

use crate::backend::cpu::{Isa, math};

/// Keeps a temperature near zero from making the scaled logits infinite.
const MAX_INVERSE_TEMPERATURE: f32 = 1e30;
/// The weights are summed this many at a time, so that the long tail is not rounded away.
const SUM_CHUNK: usize = 256;

pub struct Distribution<'a> {
    logits: &'a [f32],
    /// The probabilities before they are divided by `total`.
    weights: &'a mut [f32],
    total: f64,
    max_logit: f32,
    inverse_temperature: f32,
}

struct Candidate {
    token: u32,
    weight: f32,
}

/// The first of the tokens with the highest logit.
pub fn argmax(logits: &[f32]) -> u32 {
    let max = Isa::chosen().vectorised(
        #[inline(always)]
        || math::max(logits),
    );
    logits.iter().position(|&logit| logit == max).unwrap_or(0) as u32
}

/// The factor of the logits.
pub fn inverse_temperature(temperature: f64) -> f32 {
    (temperature.recip() as f32).min(MAX_INVERSE_TEMPERATURE)
}

impl<'a> Distribution<'a> {
    /// `weights` is room for as many floats as there are logits.
    pub fn new(logits: &'a [f32], temperature: f64, weights: &'a mut [f32]) -> Self {
        let inverse_temperature = inverse_temperature(temperature);
        Isa::chosen().vectorised(
            #[inline(always)]
            || {
                let max_logit = math::max(logits);
                let mut total = 0.0;
                let chunks = weights.chunks_mut(SUM_CHUNK).zip(logits.chunks(SUM_CHUNK));
                for (weights, logits) in chunks {
                    for (weight, logit) in weights.iter_mut().zip(logits) {
                        *weight = math::exp((logit - max_logit) * inverse_temperature);
                    }
                    total += f64::from(math::sum(weights));
                }
                Self {
                    logits,
                    weights,
                    total,
                    max_logit,
                    inverse_temperature,
                }
            },
        )
    }

    pub fn logprob(&self, token: u32) -> f32 {
        let scaled = (self.logits[token as usize] - self.max_logit) * self.inverse_temperature;
        scaled - self.total.ln() as f32
    }

    /// The entropy in nats.
    pub fn entropy(&self) -> f64 {
        let mean_logit = f64::from(math::dot(self.weights, self.logits)) / self.total;
        let scaled = (mean_logit - f64::from(self.max_logit)) * f64::from(self.inverse_temperature);
        (self.total.ln() - scaled).max(0.0)
    }

    /// Nucleus sampling: draws from the smallest set of likeliest tokens whose probabilities add up
    /// to `top_p`.
    pub fn sample(&self, top_p: f64, rng: &mut impl Rng) -> u32 {
        // The tokens below this weight together have less than `1 - top_p`, so none of them is in
        // the nucleus, and they need not be sorted.
        let cutoff = ((1.0 - top_p) * self.total / self.weights.len() as f64) as f32;
        let cutoff = cutoff.max(f32::MIN_POSITIVE);
        let mut nucleus: Vec<_> = (0..)
            .zip(self.weights.iter())
            .map(|(token, &weight)| Candidate { token, weight })
            .filter(|candidate| candidate.weight >= cutoff)
            .collect();
        let mut mass = self.total;
        if top_p < 1.0 {
            nucleus.sort_by(|a, b| b.weight.total_cmp(&a.weight));
            nucleus.truncate(index_at_mass(&nucleus, top_p * self.total) + 1);
            mass = nucleus.iter().map(|kept| f64::from(kept.weight)).sum();
        }
        let index = index_at_mass(&nucleus, rng.random::<f64>() * mass);
        nucleus.get(index).map_or(0, |candidate| candidate.token)
    }

    /// Leaves in `weights` the gradient of `slope · logprob(token)` with respect to the logits.
    pub fn into_gradient(self, token: u32, slope: f64) {
        let slope = slope * f64::from(self.inverse_temperature);
        math::scale(self.weights, (-slope / self.total) as f32);
        self.weights[token as usize] += slope as f32;
    }
}

/// The index at which the running sum of the weights reaches `mass`, or else the last index.
fn index_at_mass(candidates: &[Candidate], mut mass: f64) -> usize {
    for (index, candidate) in candidates.iter().enumerate() {
        mass -= f64::from(candidate.weight);
        if mass <= 0.0 {
            return index;
        }
    }
    candidates.len().saturating_sub(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_follow_the_temperature_and_stay_in_the_nucleus() {
        // At temperature 2 the probabilities are 0.1, 0.6 and 0.3.
        let logits = [0.01f32, 0.36, 0.09].map(f32::ln);
        let mut weights = [0.0; 3];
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
            for _ in 0..10_000 {
                shares[distribution.sample(top_p, &mut rng) as usize] += 1e-4;
            }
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
