//! AdamW, as PyTorch computes it.

use coevo_core::service::trainer::Optimiser;
use coevo_core::{Error, Result};

const EPSILON: f32 = 1e-8;

/// The running means of the gradient and of its square.
pub struct Adam {
    pub mean: Vec<f32>,
    pub square: Vec<f32>,
    pub steps: u32,
}

pub fn check(settings: &Optimiser) -> Result<()> {
    let Optimiser {
        learning_rate,
        betas,
        weight_decay,
        clip,
    } = *settings;
    let rates = [learning_rate, weight_decay]
        .iter()
        .all(|rate| rate.is_finite() && *rate >= 0.0);
    if rates
        && clip > 0.0
        && [betas.0, betas.1]
            .iter()
            .all(|beta| (0.0..1.0).contains(beta))
    {
        return Ok(());
    }
    Err(Error::input(format!("the optimiser's settings cannot be used: {settings:?}")).hint(
        "the learning rate and weight decay must be 0 or more, each beta from 0 to under 1, and the clip above 0",
    ))
}

pub fn norm(gradient: &[f32]) -> f64 {
    gradient
        .iter()
        .map(|&value| f64::from(value).powi(2))
        .sum::<f64>()
        .sqrt()
}

impl Adam {
    pub fn new(size: usize) -> Self {
        Self {
            mean: vec![0.0; size],
            square: vec![0.0; size],
            steps: 0,
        }
    }

    pub fn step(&mut self, weights: &mut [f32], gradient: &[f32], settings: &Optimiser) {
        let Optimiser {
            learning_rate,
            betas,
            weight_decay,
            clip,
        } = *settings;
        self.steps += 1;
        let unbias = |beta: f64| 1.0 - beta.powf(self.steps.into());
        let (rate, root) = (
            (learning_rate / unbias(betas.0)) as f32,
            unbias(betas.1).sqrt() as f32,
        );
        let (kept, clipped) = (
            (1.0 - learning_rate * weight_decay) as f32,
            (clip / (norm(gradient) + 1e-6)).min(1.0) as f32,
        );
        let fresh = ((1.0 - betas.0) as f32, (1.0 - betas.1) as f32);
        for (((weight, gradient), mean), square) in weights
            .iter_mut()
            .zip(gradient)
            .zip(&mut self.mean)
            .zip(&mut self.square)
        {
            let gradient = gradient * clipped;
            *mean += fresh.0 * (gradient - *mean);
            *square += fresh.1 * (gradient * gradient - *square);
            *weight = *weight * kept - rate * *mean / (square.sqrt() / root + EPSILON);
        }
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
        let (mut adam, mut weights) = (Adam::new(1), [1.0]);
        adam.step(&mut weights, &[1.0], &PLAIN);
        assert!(weights[0].abs() < 1e-6);
        adam.step(&mut weights, &[0.0], &PLAIN);
        assert!((weights[0] + 0.670_058).abs() < 1e-6, "{weights:?}");
    }

    #[test]
    fn the_gradient_is_clipped_and_the_weights_decay() {
        let (mut adam, mut weights) = (Adam::new(2), [2.0, 2.0]);
        adam.step(
            &mut weights,
            &[30.0, -40.0],
            &Optimiser {
                learning_rate: 0.1,
                weight_decay: 0.5,
                clip: 1.0,
                ..PLAIN
            },
        );
        for (found, expected) in weights
            .iter()
            .chain(&adam.mean)
            .zip([1.8, 2.0, 0.06, -0.08])
        {
            assert!(
                (found - expected).abs() < 1e-6,
                "{found} against {expected}"
            );
        }
    }
}
