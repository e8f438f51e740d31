//! A checkpoint's `config.json`. The families share one decoder and differ in a few [`Traits`].

mod heads;
mod llama;
mod modules;
mod qwen2;
mod qwen3;
mod rope;

use coevo_core::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::backend::Precision;
pub use heads::Heads;
pub use modules::{MODULES_PER_LAYER, Module, ProjectionKind};

const DEFAULT_RMS_NORM_EPSILON: f32 = 1e-6;

/// The fields of `config.json`, under the names that they have there.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    vocab_size: usize,
    max_position_embeddings: usize,
    rms_norm_eps: Option<f32>,
    hidden_act: Option<String>,
    tie_word_embeddings: bool,
    attention_bias: bool,
    mlp_bias: bool,
    use_sliding_window: bool,
    rope_theta: Option<f32>,
    rope_scaling: Option<rope::Scaling>,
    rope_parameters: Option<rope::Scaling>,
    quantization_config: Option<Value>,
    torch_dtype: Option<String>,
    dtype: Option<String>,
}

/// What sets a family apart.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    pub qkv_bias: bool,
    pub output_bias: bool,
    pub mlp_bias: bool,
    /// Whether each query and key head is normalised before RoPE.
    pub qk_norm: bool,
    /// The head size where the configuration gives none.
    head_size: usize,
}

/// A checked configuration.
#[derive(Clone, Debug)]
pub struct Config {
    pub traits: Traits,
    /// The width of the residual stream.
    pub hidden: usize,
    /// The width inside the MLP.
    pub intermediate: usize,
    pub layers: usize,
    pub heads: Heads,
    pub vocabulary: usize,
    /// The most tokens that a prompt and its reply can have together.
    pub context: usize,
    pub rms_norm_epsilon: f32,
    /// Whether the head multiplies by the embedding matrix, and has no weights of its own.
    pub tied_embeddings: bool,
    /// RoPE's angle per position, for each of a head's `size / 2` pairs of values.
    pub rope_frequencies: Vec<f32>,
    /// The precision that the configuration says the weights have.
    pub stored_precision: Precision,
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::input(format!("{what} is not supported")).hint(
        "use an unquantised Llama 3, SmolLM2, Qwen2.5 or Qwen3 checkpoint, or serve this one and \
         name it as `openai/NAME@BASE_URL`",
    )
}

fn malformed(why: impl std::fmt::Display) -> Error {
    let cause = format!("`config.json` is not a model's configuration: {why}");
    Error::input(cause).hint("restore the checkpoint's own file")
}

impl Fields {
    fn key_value_heads(&self) -> usize {
        self.num_key_value_heads.unwrap_or(self.num_attention_heads)
    }

    fn check_supported(&self) -> Result<()> {
        if let Some(activation) = &self.hidden_act
            && activation != "silu"
        {
            return Err(unsupported(format!("the activation `{activation}`")));
        }
        if self.use_sliding_window {
            return Err(unsupported("sliding-window attention"));
        }
        if self.quantization_config.is_some() {
            return Err(unsupported("a quantised checkpoint"));
        }
        Ok(())
    }

    /// The upper limits are far above any real model's sizes, and keep products from overflowing.
    fn check_sizes(&self) -> Result<()> {
        let check = |name: &str, value: usize, max: usize| {
            if (1..=max).contains(&value) {
                return Ok(());
            }
            Err(malformed(format!("`{name}` is missing or out of range")))
        };
        check("hidden_size", self.hidden_size, 1 << 16)?;
        check("intermediate_size", self.intermediate_size, 1 << 20)?;
        check("num_hidden_layers", self.num_hidden_layers, 1 << 10)?;
        check("num_attention_heads", self.num_attention_heads, 1 << 10)?;
        check("num_key_value_heads", self.key_value_heads(), 1 << 10)?;
        check("head_dim", self.head_dim.unwrap_or(1), 1 << 12)?;
        check("vocab_size", self.vocab_size, 1 << 24)?;
        let context = self.max_position_embeddings;
        check("max_position_embeddings", context, 1 << 30)
    }

    fn heads(&self, traits: Traits) -> Result<Heads> {
        let heads = Heads {
            queries: self.num_attention_heads,
            keys: self.key_value_heads(),
            size: self.head_dim.unwrap_or(traits.head_size),
        };
        // RoPE rotates a head's values in pairs.
        let has_pairs = heads.size > 0 && heads.size.is_multiple_of(2);
        if !has_pairs || !heads.queries.is_multiple_of(heads.keys) {
            return Err(malformed("its attention heads do not divide evenly"));
        }
        Ok(heads)
    }

    fn precision(&self) -> Precision {
        match self.dtype.as_deref().or(self.torch_dtype.as_deref()) {
            Some("bfloat16") => Precision::Bf16,
            _ => Precision::F32,
        }
    }
}

impl Config {
    pub fn parse(json: &Value) -> Result<Self> {
        let family_traits = match json["model_type"].as_str() {
            Some("llama") => llama::traits,
            Some("qwen2") => qwen2::traits,
            Some("qwen3") => qwen3::traits,
            Some(other) => return Err(unsupported(format!("the architecture `{other}`"))),
            None => return Err(malformed("it has no `model_type`")),
        };
        let fields = Fields::deserialize(json).map_err(malformed)?;
        fields.check_supported()?;
        fields.check_sizes()?;
        let traits = family_traits(&fields);
        let heads = fields.heads(traits)?;
        let scaling = fields
            .rope_scaling
            .as_ref()
            .or(fields.rope_parameters.as_ref());
        Ok(Self {
            traits,
            hidden: fields.hidden_size,
            intermediate: fields.intermediate_size,
            layers: fields.num_hidden_layers,
            heads,
            vocabulary: fields.vocab_size,
            context: fields.max_position_embeddings,
            rms_norm_epsilon: fields.rms_norm_eps.unwrap_or(DEFAULT_RMS_NORM_EPSILON),
            tied_embeddings: fields.tie_word_embeddings,
            rope_frequencies: rope::frequencies(heads.size, fields.rope_theta, scaling)?,
            stored_precision: fields.precision(),
        })
    }
}
