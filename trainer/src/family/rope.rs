//! The frequencies of rotary position embeddings (RoPE).

use coevo_core::Result;
use serde::Deserialize;

use super::{malformed, unsupported};

const DEFAULT_THETA: f32 = 10_000.0;

/// `rope_scaling`, or `rope_parameters` as transformers 5 calls it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Scaling {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    low_freq_factor: f32,
    high_freq_factor: f32,
    original_max_position_embeddings: f32,
}

/// The angle per position, in radians, for each pair of a head's values.
pub fn frequencies(
    head_size: usize,
    theta: Option<f32>,
    scaling: Option<&Scaling>,
) -> Result<Vec<f32>> {
    let none = Scaling::default();
    let scaling = scaling.unwrap_or(&none);
    let theta = scaling.rope_theta.or(theta).unwrap_or(DEFAULT_THETA);
    let plain =
        (0..head_size / 2).map(|pair| 1.0 / theta.powf((2 * pair) as f32 / head_size as f32));
    let frequencies: Vec<_> = match scaling.rope_type.as_deref().or(scaling.r#type.as_deref()) {
        None | Some("default") => plain.collect(),
        Some("linear") => plain.map(|frequency| frequency / scaling.factor).collect(),
        Some("llama3") => plain.map(|frequency| scaling.llama3(frequency)).collect(),
        Some(other) => return Err(unsupported(format!("`{other}` scaling of positions"))),
    };
    if !frequencies.iter().all(|frequency| frequency.is_finite()) {
        return Err(malformed("its rotary settings are incomplete"));
    }
    Ok(frequencies)
}

impl Scaling {
    /// Llama 3's scaling. A frequency with few periods in the original context is divided by
    /// `factor`, one with many is kept, and those in between are interpolated.
    fn llama3(&self, frequency: f32) -> f32 {
        let periods = self.original_max_position_embeddings * frequency / std::f32::consts::TAU;
        let kept = ((periods - self.low_freq_factor)
            / (self.high_freq_factor - self.low_freq_factor))
            .clamp(0.0, 1.0);
        (1.0 - kept) * frequency / self.factor + kept * frequency
    }
}
