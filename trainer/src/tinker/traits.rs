//! The ways in which a server departs from the API's documentation, and how coevo finds them.
//!
//! It trains a scratch copy of the adapter twice on a few tokens, the second time with doubled
//! weights in the loss.

use coevo_core::service::trainer::Optimiser;
use serde::Deserialize;
use serde_json::{Value, json};

use super::data::Reduction;
use crate::train::adam;

/// Any text of a few tokens would do.
pub const PROBE_TEXT: &str = "1 2";
/// It is too small to move the weights, and a 16-bit float cannot hold it.
pub const PROBE_RATE: f64 = (1.0 + 1.0 / 512.0) / (1u64 << 40) as f64;
/// The largest bfloat16 below 1. A beta that is rounded to 1 makes Adam divide 0 by 0.
const LARGEST_ROUNDED_BETA: f64 = 1.0 - 1.0 / 256.0;

pub const ROUNDING_WARNING: &str = "the server trains in 16-bit floats, so small updates are lost \
    and Adam's betas are held to 0.996; to avoid that, give it a checkpoint whose `dtype` is float32";

/// What the server says of an update. Each is null where it does not say.
#[derive(Clone, Copy, Deserialize)]
pub struct Metrics {
    pub gradient_norm: Option<f64>,
    pub learning_rate: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub reduction: Reduction,
    /// Whether it rounds the optimiser's settings to 16 bits, as SkyRL's JAX back end does for a
    /// checkpoint of that precision.
    pub rounds_settings: bool,
}

impl Traits {
    /// From the two updates of the probe.
    pub fn of(single: Metrics, double: Metrics) -> Self {
        let reduction = match (single.gradient_norm, double.gradient_norm) {
            (Some(single), Some(double)) if double < 1.5 * single => Reduction::Mean,
            _ => Reduction::Sum,
        };
        let is_rounded = |rate: f64| (rate / PROBE_RATE - 1.0).abs() > 1e-4;
        Self {
            reduction,
            rounds_settings: single.learning_rate.is_some_and(is_rounded),
        }
    }

    /// The SDK's `AdamParams`.
    pub fn adam_parameters(self, optimiser: &Optimiser) -> Value {
        let largest_beta = if self.rounds_settings {
            LARGEST_ROUNDED_BETA
        } else {
            1.0
        };
        let (beta1, beta2) = optimiser.betas;
        json!({
            "learning_rate": optimiser.learning_rate,
            "beta1": beta1.min(largest_beta),
            "beta2": beta2.min(largest_beta),
            "eps": adam::EPSILON,
            "weight_decay": optimiser.weight_decay,
            // To the API, 0 means no limit.
            "grad_clip_norm": if optimiser.clip.is_finite() { optimiser.clip } else { 0.0 },
        })
    }
}

#[cfg(test)]
mod tests {
    use half::bf16;

    use super::*;

    fn probed(norms: [f64; 2], learning_rate: f64) -> Traits {
        let [single, double] = norms.map(|norm| Metrics {
            gradient_norm: Some(norm),
            learning_rate: Some(learning_rate),
        });
        Traits::of(single, double)
    }

    #[test]
    fn a_server_whose_gradient_does_not_double_averages() {
        assert_eq!(probed([3.0, 6.0], PROBE_RATE).reduction, Reduction::Sum);
        assert_eq!(probed([3.0, 3.0], PROBE_RATE).reduction, Reduction::Mean);
    }

    #[test]
    fn no_beta_is_rounded_to_one() {
        let optimiser = Optimiser {
            learning_rate: 3e-5,
            betas: (0.9, 0.999),
            weight_decay: 0.0,
            clip: 1.0,
        };
        let beta = |rate: f64| {
            probed([3.0, 3.0], rate).adam_parameters(&optimiser)["beta2"]
                .as_f64()
                .unwrap()
        };
        assert_eq!(beta((PROBE_RATE as f32).into()), 0.999);
        let held = beta(bf16::from_f64(PROBE_RATE).into());
        assert!(held > 0.996 && bf16::from_f64(held) < bf16::ONE);
    }
}
