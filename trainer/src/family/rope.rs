//! Rotary position embeddings (RoPE): their frequencies, and the layers that have them.

use std::f32::consts::TAU;

use coevo_core::Result;
use serde::Deserialize;

use super::{Fields, malformed, unsupported};

const DEFAULT_THETA: f32 = 10_000.0;
/// YaRN keeps a frequency with more periods than this in the original context.
const DEFAULT_BETA_FAST: f32 = 32.0;
/// YaRN divides a frequency with fewer periods than this by the whole factor.
const DEFAULT_BETA_SLOW: f32 = 1.0;

#[derive(Clone, Debug)]
pub struct Rope {
    /// The angle per position, in radians, for each of a head's `size / 2` pairs of values.
    pub frequencies: Vec<f32>,
    /// The factor of every cosine and sine. It is 1 except under YaRN.
    pub scale: f32,
    /// By layer, whether queries and keys are rotated. In SmolLM3, some are not.
    pub in_layer: Vec<bool>,
    /// The number of positions that the embeddings are made for.
    pub(super) positions: usize,
}

/// `rope_scaling`, or `rope_parameters` as transformers 5 calls it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Scaling {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: f32,
    original_max_position_embeddings: Option<f32>,
    // Llama 3's settings.
    low_freq_factor: f32,
    high_freq_factor: f32,
    // YaRN's settings. As in transformers, vLLM's `attn_factor` is not among them.
    attention_factor: Option<f32>,
    beta_fast: Option<f32>,
    beta_slow: Option<f32>,
    mscale: Option<f32>,
    mscale_all_dim: Option<f32>,
    truncate: Option<bool>,
}

impl Rope {
    pub(super) fn new(fields: &Fields, head_size: usize, in_layer: Vec<bool>) -> Result<Self> {
        let none = Scaling::default();
        let scaling = fields.rope_scaling.as_ref();
        let scaling = scaling.or(fields.rope_parameters.as_ref()).unwrap_or(&none);
        let theta = scaling.rope_theta.or(fields.rope_theta);
        let theta = theta.unwrap_or(DEFAULT_THETA);
        let frequency = |pair| 1.0 / theta.powf((2 * pair) as f32 / head_size as f32);
        let mut rope = Self {
            frequencies: (0..head_size / 2).map(frequency).collect(),
            scale: 1.0,
            in_layer,
            positions: fields.max_position_embeddings,
        };
        match scaling.rope_type.as_deref().or(scaling.r#type.as_deref()) {
            None | Some("default") => {}
            Some("linear") => rope.scale_linearly(scaling),
            Some("llama3") => rope.scale_as_llama3(scaling),
            Some("yarn") => rope.scale_by_yarn(scaling, theta),
            Some(other) => return Err(unsupported(format!("`{other}` scaling of positions"))),
        }
        if !rope.scale.is_finite() || !rope.frequencies.iter().all(|value| value.is_finite()) {
            return Err(malformed("its rotary settings are incomplete"));
        }
        Ok(rope)
    }

    fn scale_linearly(&mut self, scaling: &Scaling) {
        for frequency in &mut self.frequencies {
            *frequency /= scaling.factor;
        }
    }

    /// A frequency with few periods in the original context is divided by the factor, one with many
    /// is kept, and those in between are interpolated.
    fn scale_as_llama3(&mut self, scaling: &Scaling) {
        let original = scaling.original_max_position_embeddings.unwrap_or_default();
        let few = scaling.low_freq_factor;
        let many = scaling.high_freq_factor;
        for frequency in &mut self.frequencies {
            let periods = original * *frequency / TAU;
            let kept = ((periods - few) / (many - few)).clamp(0.0, 1.0);
            *frequency = scaling.interpolate(*frequency, kept);
        }
    }

    /// YaRN (arXiv 2309.00071) is like Llama 3's scaling, but interpolates by a pair's index. It
    /// also sharpens attention, by lengthening queries and keys.
    fn scale_by_yarn(&mut self, scaling: &Scaling, theta: f32) {
        let original = scaling.original_max_position_embeddings;
        let original = original.unwrap_or(self.positions as f32);
        let pairs = self.frequencies.len() as f32;
        // The index, with a fraction, of the pair that has so many periods in the original context.
        let pair_with = |periods: f32| pairs * (original / (periods * TAU)).ln() / theta.ln();
        let mut last_kept = pair_with(scaling.beta_fast.unwrap_or(DEFAULT_BETA_FAST));
        let mut first_divided = pair_with(scaling.beta_slow.unwrap_or(DEFAULT_BETA_SLOW));
        if scaling.truncate.unwrap_or(true) {
            last_kept = last_kept.floor();
            first_divided = first_divided.ceil();
        }
        // These bounds, and the width that stands in for zero, are those of transformers.
        let last_kept = last_kept.max(0.0);
        let mut width = first_divided.min(2.0 * pairs - 1.0) - last_kept;
        if width == 0.0 {
            width = 0.001;
        }
        for (pair, frequency) in self.frequencies.iter_mut().enumerate() {
            let divided = ((pair as f32 - last_kept) / width).clamp(0.0, 1.0);
            *frequency = scaling.interpolate(*frequency, 1.0 - divided);
        }
        self.scale = scaling.yarn_scale();
        // Qwen's instructions add YaRN and leave `max_position_embeddings` at the original length.
        let stretched = (original * scaling.factor).min(super::MAX_CONTEXT as f32);
        self.positions = self.positions.max(stretched as usize);
    }
}

impl Scaling {
    /// A value between `frequency / factor`, where `kept` is 0, and `frequency`, where it is 1.
    fn interpolate(&self, frequency: f32, kept: f32) -> f32 {
        (1.0 - kept) * frequency / self.factor + kept * frequency
    }

    fn yarn_scale(&self) -> f32 {
        let scale_with = |weight: f32| 1.0 + 0.1 * weight * self.factor.max(1.0).ln();
        match (self.attention_factor, self.mscale, self.mscale_all_dim) {
            (Some(scale), ..) => scale,
            (None, Some(above), Some(below)) if above != 0.0 && below != 0.0 => {
                scale_with(above) / scale_with(below)
            }
            _ => scale_with(1.0),
        }
    }
}
