//! A checkpoint's `config.json`. The families share one decoder and differ in a few [`Traits`].

mod heads;
mod llama;
mod mistral;
mod modules;
mod qwen2;
mod qwen3;
mod rope;
mod smollm3;

use coevo_core::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::backend::Precision;
pub use heads::Heads;
pub use modules::{MODULES_PER_LAYER, Module, ProjectionKind, TensorSpec};
pub use rope::Rope;

const DEFAULT_RMS_NORM_EPSILON: f32 = 1e-6;
const MAX_CONTEXT: usize = 1 << 30;

const FAMILIES: [Family; 5] = [
    llama::FAMILY,
    mistral::FAMILY,
    qwen2::FAMILY,
    qwen3::FAMILY,
    smollm3::FAMILY,
];

/// How the checkpoints of one `model_type` are read.
struct Family {
    model_type: &'static str,
    /// The values that transformers gives to this family's fields where `config.json` has none.
    defaults: fn() -> Value,
    traits: fn(&Fields) -> Traits,
    /// By layer, whether it has RoPE.
    rope_layers: fn(&Fields) -> Result<Vec<bool>>,
}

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
    sliding_window: Option<usize>,
    layer_types: Option<Vec<String>>,
    no_rope_layers: Option<Vec<u8>>,
    no_rope_layer_interval: Option<usize>,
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
    /// How many of the latest tokens some layers attend to. The decoder attends to all of them,
    /// which is the same as long as there are no more, so the window limits the context.
    pub sliding_window: Option<usize>,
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
    pub rope: Rope,
    /// The precision that the configuration says the weights have.
    pub stored_precision: Precision,
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::input(format!("{what} is not supported")).hint(
        "use an unquantised Llama 3, Mistral, Qwen2.5, Qwen3, SmolLM2 or SmolLM3 checkpoint; or \
         serve this one and name it as `openai/NAME@BASE_URL`; or, to train it, name it as \
         `tinker/ORG/NAME[@BASE_URL]` on a server of the Tinker API",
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

    /// The window of a family that names one even where no layer uses it.
    fn optional_sliding_window(&self) -> Option<usize> {
        let mut layer_types = self.layer_types.iter().flatten();
        let is_used =
            self.use_sliding_window || layer_types.any(|kind| kind == "sliding_attention");
        self.sliding_window.filter(|_| is_used)
    }

    fn check_supported(&self) -> Result<()> {
        if let Some(activation) = &self.hidden_act
            && activation != "silu"
        {
            return Err(unsupported(format!("the activation `{activation}`")));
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
        check("max_position_embeddings", context, MAX_CONTEXT)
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
        let Some(model_type) = json["model_type"].as_str() else {
            return Err(malformed("it has no `model_type`"));
        };
        let Some(family) = FAMILIES
            .iter()
            .find(|family| family.model_type == model_type)
        else {
            return Err(unsupported(format!("the architecture `{model_type}`")));
        };
        let mut with_defaults = (family.defaults)();
        for (key, value) in json.as_object().into_iter().flatten() {
            with_defaults[key] = value.clone();
        }
        let fields = Fields::deserialize(with_defaults).map_err(malformed)?;
        fields.check_supported()?;
        fields.check_sizes()?;
        let traits = (family.traits)(&fields);
        let heads = fields.heads(traits)?;
        let rope = Rope::new(&fields, heads.size, (family.rope_layers)(&fields)?)?;
        let context = match traits.sliding_window {
            Some(0) => return Err(malformed("`sliding_window` is out of range")),
            Some(window) => window.min(rope.positions),
            None => rope.positions,
        };
        Ok(Self {
            traits,
            hidden: fields.hidden_size,
            intermediate: fields.intermediate_size,
            layers: fields.num_hidden_layers,
            heads,
            vocabulary: fields.vocab_size,
            context,
            rms_norm_epsilon: fields.rms_norm_eps.unwrap_or(DEFAULT_RMS_NORM_EPSILON),
            tied_embeddings: fields.tie_word_embeddings,
            rope,
            stored_precision: fields.precision(),
        })
    }
}
