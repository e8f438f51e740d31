//! The frequencies of rotary position embeddings.

use coevo_core::Result;
use serde::Deserialize;

use super::{malformed, unsupported};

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

pub fn frequencies(
    head_size: usize,
    theta: Option<f32>,
    scaling: Option<&Scaling>,
) -> Result<Vec<f32>> {
    let none = Scaling::default();
    let scaling = scaling.unwrap_or(&none);
    let theta = scaling.rope_theta.or(theta).unwrap_or(10_000.0);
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
    /// Slows the waves that are long against the original context, and blends those in between.
    fn llama3(&self, frequency: f32) -> f32 {
        let turns = self.original_max_position_embeddings * frequency / std::f32::consts::TAU;
        let kept = ((turns - self.low_freq_factor)
            / (self.high_freq_factor - self.low_freq_factor))
            .clamp(0.0, 1.0);
        (1.0 - kept) * frequency / self.factor + kept * frequency
    }
}
