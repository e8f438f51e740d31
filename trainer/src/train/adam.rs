//! AdamW with a clipped gradient, as PyTorch computes it.

use coevo_core::service::trainer::Optimiser;
use coevo_core::{Error, Result};

use crate::backend::cpu::pool;

pub const EPSILON: f32 = 1e-8;
/// PyTorch's `clip_grad_norm_` adds this to the norm before it divides by it.
const CLIP_EPSILON: f64 = 1e-6;
/// The weights that one task of the thread pool updates.
const WEIGHTS_PER_TASK: usize = 1 << 16;

/// The optimiser's state.
#[derive(Clone)]
pub struct Adam {
    /// The running mean of the gradient.
    pub first_moment: Vec<f32>,
    /// The running mean of the gradient's square.
    pub second_moment: Vec<f32>,
    pub steps: u32,
}

pub fn check(settings: &Optimiser) -> Result<()> {
    let is_rate = |rate: f64| rate.is_finite() && rate >= 0.0;
    let is_beta = |beta: f64| (0.0..1.0).contains(&beta);
    if is_rate(settings.learning_rate)
        && is_rate(settings.weight_decay)
        && is_beta(settings.betas.0)
        && is_beta(settings.betas.1)
        && settings.clip > 0.0
    {
        return Ok(());
    }
    let cause = format!("the optimiser's settings cannot be used: {settings:?}");
    Err(Error::input(cause).hint(
        "the learning rate and weight decay must be 0 or more, each beta from 0 to under 1, and \
         the clip above 0",
    ))
}

/// The Euclidean norm.
pub fn norm(gradient: &[f32]) -> f64 {
    gradient
        .iter()
        .map(|&value| f64::from(value).powi(2))
        .sum::<f64>()
        .sqrt()
}

/// The values that one task updates.
struct Part<'a> {
    weights: &'a mut [f32],
    first_moment: &'a mut [f32],
    second_moment: &'a mut [f32],
    changed: bool,
}

impl Adam {
    pub fn new(size: usize) -> Self {
        Self {
            first_moment: vec![0.0; size],
            second_moment: vec![0.0; size],
            steps: 0,
        }
    }

    /// `norm` is the gradient's [`norm`]. Returns whether any weight changed.
    pub fn step(
        &mut self,
        weights: &mut [f32],
        gradient: &[f32],
        norm: f64,
        settings: &Optimiser,
    ) -> bool {
        let (beta1, beta2) = settings.betas;
        self.steps += 1;
        let bias_correction = |beta: f64| 1.0 - beta.powf(self.steps.into());
        let step_size = (settings.learning_rate / bias_correction(beta1)) as f32;
        let root_correction = bias_correction(beta2).sqrt() as f32;
        let decay_factor = (1.0 - settings.learning_rate * settings.weight_decay) as f32;
        let clip_factor = (settings.clip / (norm + CLIP_EPSILON)).min(1.0) as f32;
        let first_rate = (1.0 - beta1) as f32;
        let second_rate = (1.0 - beta2) as f32;

        let first_parts = self.first_moment.chunks_mut(WEIGHTS_PER_TASK);
        let second_parts = self.second_moment.chunks_mut(WEIGHTS_PER_TASK);
        let mut parts: Vec<_> = weights
            .chunks_mut(WEIGHTS_PER_TASK)
            .zip(first_parts.zip(second_parts))
            .map(|(weights, (first_moment, second_moment))| Part {
                weights,
                first_moment,
                second_moment,
                changed: false,
            })
            .collect();
        pool::chunks(&mut parts, 1, move |index, part| {
            let part = &mut part[0];
            let weights = part
                .weights
                .iter_mut()
                .zip(&gradient[index * WEIGHTS_PER_TASK..]);
            let moments = part.first_moment.iter_mut().zip(&mut *part.second_moment);
            let mut changed = false;
            for ((weight, gradient), (first, second)) in weights.zip(moments) {
                let gradient = gradient * clip_factor;
                *first += first_rate * (gradient - *first);
                *second += second_rate * (gradient * gradient - *second);
                let denominator = second.sqrt() / root_correction + EPSILON;
                let updated = *weight * decay_factor - step_size * *first / denominator;
                changed |= updated != *weight;
                *weight = updated;
            }
            part.changed = changed;
        });
        parts.iter().any(|part| part.changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Optimiser = Optimiser {
        learning_rate: 1.0,
        betas: (0.9, 0.999),
        weight_decay: 0.0,
        clip: 10.0,
    };

    /// This is why a step with no signal must never reach the optimiser.
    #[test]
    fn momentum_moves_the_weights_without_a_gradient() {
        let mut adam = Adam::new(1);
        let mut weights = [1.0];
        adam.step(&mut weights, &[1.0], 1.0, &PLAIN);
        assert!(weights[0].abs() < 1e-6);
        adam.step(&mut weights, &[0.0], 0.0, &PLAIN);
        assert!((weights[0] + 0.670_058).abs() < 1e-6, "{weights:?}");
    }

    #[test]
    fn the_gradient_is_clipped_and_the_weights_decay() {
        let mut adam = Adam::new(2);
        let mut weights = [2.0, 2.0];
        adam.step(
            &mut weights,
            &[30.0, -40.0],
            50.0,
            &Optimiser {
                learning_rate: 0.1,
                weight_decay: 0.5,
                clip: 1.0,
                ..PLAIN
            },
        );
        for (found, expected) in weights
            .iter()
            .chain(&adam.first_moment)
            .zip([1.8, 2.0, 0.06, -0.08])
        {
            assert!(
                (found - expected).abs() < 1e-6,
                "{found} against {expected}"
            );
        }
    }
}
