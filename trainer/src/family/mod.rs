//! A checkpoint's `config.json`. The families share one decoder and differ in a few [`Traits`].

mod llama;
mod qwen2;
mod qwen3;
mod rope;

use candle_core::Tensor;
use coevo_core::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::backend::Precision;

/// `config.json` under its own names.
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
    /// Whether each query and key head is normalised before it is turned.
    pub qk_norm: bool,
    /// The head size where the configuration gives none.
    head_size: usize,
}

/// The attention heads, which lie side by side in a row of `[q | k | v]`.
#[derive(Clone, Copy, Debug)]
pub struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
}

impl Heads {
    /// The query heads that share a key head.
    pub fn group(self) -> usize {
        self.queries / self.keys
    }

    /// The first column of a key head.
    pub fn key(self, head: usize) -> usize {
        (self.queries + head) * self.size
    }

    /// The first column of a value head.
    pub fn value(self, head: usize) -> usize {
        self.key(self.keys + head)
    }

    pub fn width(self) -> usize {
        self.value(self.keys)
    }

    pub fn scale(self) -> f32 {
        1.0 / (self.size as f32).sqrt()
    }

    pub fn split(self, qkv: &Tensor) -> candle_core::Result<[Tensor; 3]> {
        let part = |start, heads| qkv.narrow(1, start, heads * self.size)?.contiguous();
        Ok([
            part(0, self.queries)?,
            part(self.key(0), self.keys)?,
            part(self.value(0), self.keys)?,
        ])
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub traits: Traits,
    pub hidden: usize,
    pub intermediate: usize,
    pub layers: usize,
    pub heads: Heads,
    pub vocabulary: usize,
    /// The most tokens of a prompt and its reply.
    pub context: usize,
    pub epsilon: f32,
    pub tied: bool,
    /// The angle that each pair of a head turns from one position to the next.
    pub frequencies: Vec<f32>,
    /// The precision that the configuration says the weights have.
    pub stored: Precision,
}

/// One matrix product of a decoder layer. Linear layers with the same input are one product.
#[derive(Clone, Copy)]
pub enum Site {
    Qkv,
    Output,
    GateUp,
    Down,
}

impl Site {
    /// Numbers the model's products in order. The head's is the last.
    pub fn slot(self, layer: usize) -> usize {
        layer * 4 + self as usize
    }
}

/// A linear layer as the checkpoint knows it.
#[derive(Clone, Debug)]
pub struct Module {
    /// Such as `model.layers.0.self_attn.q_proj`.
    pub path: String,
    pub inputs: usize,
    pub outputs: usize,
    pub bias: bool,
    /// The product that it is part of, and its first output there.
    pub slot: usize,
    pub offset: usize,
}

impl Module {
    pub const HEAD: &str = "lm_head";

    /// Such as `q_proj`.
    pub fn name(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::input(format!("{what} is not supported")).hint(
        "use an unquantised Llama 3, SmolLM2, Qwen2.5 or Qwen3 checkpoint, or serve this one and name it as \
         `openai/NAME@BASE_URL`",
    )
}

fn malformed(why: impl std::fmt::Display) -> Error {
    Error::input(format!(
        "`config.json` is not a model's configuration: {why}"
    ))
    .hint("restore the checkpoint's own file")
}

impl Config {
    pub fn parse(json: &Value) -> Result<Self> {
        let traits = match json["model_type"]
            .as_str()
            .ok_or_else(|| malformed("it has no `model_type`"))?
        {
            "llama" => llama::traits,
            "qwen2" => qwen2::traits,
            "qwen3" => qwen3::traits,
            other => return Err(unsupported(format!("the architecture `{other}`"))),
        };
        let fields = Fields::deserialize(json).map_err(malformed)?;
        if let Some(activation) = fields.hidden_act.as_ref().filter(|name| *name != "silu") {
            return Err(unsupported(format!("the activation `{activation}`")));
        } else if fields.use_sliding_window {
            return Err(unsupported("sliding-window attention"));
        } else if fields.quantization_config.is_some() {
            return Err(unsupported("a quantised checkpoint"));
        }
        let keys = fields
            .num_key_value_heads
            .unwrap_or(fields.num_attention_heads);
        for (name, value, most) in [
            ("hidden_size", fields.hidden_size, 1 << 16),
            ("intermediate_size", fields.intermediate_size, 1 << 20),
            ("num_hidden_layers", fields.num_hidden_layers, 1 << 10),
            ("num_attention_heads", fields.num_attention_heads, 1 << 10),
            ("num_key_value_heads", keys, 1 << 10),
            ("head_dim", fields.head_dim.unwrap_or(1), 1 << 12),
            ("vocab_size", fields.vocab_size, 1 << 24),
            (
                "max_position_embeddings",
                fields.max_position_embeddings,
                1 << 30,
            ),
        ] {
            if !(1..=most).contains(&value) {
                return Err(malformed(format!("`{name}` is missing or out of range")));
            }
        }
        let traits = traits(&fields);
        let heads = Heads {
            queries: fields.num_attention_heads,
            keys,
            size: fields.head_dim.unwrap_or(traits.head_size),
        };
        if !heads.queries.is_multiple_of(heads.keys)
            || heads.size == 0
            || !heads.size.is_multiple_of(2)
        {
            return Err(malformed("its attention heads do not divide evenly"));
        }
        let scaling = fields
            .rope_scaling
            .as_ref()
            .or(fields.rope_parameters.as_ref());
        let bf16 = fields
            .dtype
            .or(fields.torch_dtype)
            .is_some_and(|name| name == "bfloat16");
        Ok(Self {
            traits,
            hidden: fields.hidden_size,
            intermediate: fields.intermediate_size,
            layers: fields.num_hidden_layers,
            heads,
            vocabulary: fields.vocab_size,
            context: fields.max_position_embeddings,
            epsilon: fields.rms_norm_eps.unwrap_or(1e-6),
            tied: fields.tie_word_embeddings,
            frequencies: rope::frequencies(heads.size, fields.rope_theta, scaling)?,
            stored: if bf16 {
                Precision::Bf16
            } else {
                Precision::F32
            },
        })
    }

    pub fn head_slot(&self) -> usize {
        Site::Qkv.slot(self.layers)
    }

    /// Every linear layer, in the order of their slots.
    pub fn modules(&self) -> Vec<Module> {
        let Self {
            hidden,
            intermediate,
            heads,
            traits,
            ..
        } = *self;
        let (queries, keys) = (heads.queries * heads.size, heads.keys * heads.size);
        let each_layer = [
            (
                "self_attn.q_proj",
                Site::Qkv,
                0,
                hidden,
                queries,
                traits.qkv_bias,
            ),
            (
                "self_attn.k_proj",
                Site::Qkv,
                heads.key(0),
                hidden,
                keys,
                traits.qkv_bias,
            ),
            (
                "self_attn.v_proj",
                Site::Qkv,
                heads.value(0),
                hidden,
                keys,
                traits.qkv_bias,
            ),
            (
                "self_attn.o_proj",
                Site::Output,
                0,
                queries,
                hidden,
                traits.output_bias,
            ),
            (
                "mlp.gate_proj",
                Site::GateUp,
                0,
                hidden,
                intermediate,
                traits.mlp_bias,
            ),
            (
                "mlp.up_proj",
                Site::GateUp,
                intermediate,
                hidden,
                intermediate,
                traits.mlp_bias,
            ),
            (
                "mlp.down_proj",
                Site::Down,
                0,
                intermediate,
                hidden,
                traits.mlp_bias,
            ),
        ];
        let layers = (0..self.layers).flat_map(|layer| {
            each_layer.map(|(name, site, offset, inputs, outputs, bias)| {
                let path = format!("model.layers.{layer}.{name}");
                Module {
                    path,
                    inputs,
                    outputs,
                    bias,
                    slot: site.slot(layer),
                    offset,
                }
            })
        });
        let (path, slot) = (Module::HEAD.into(), self.head_slot());
        layers
            .chain([Module {
                path,
                inputs: hidden,
                outputs: self.vocabulary,
                bias: false,
                slot,
                offset: 0,
            }])
            .collect()
    }

    /// The weights of the matrices, which are nearly all of them.
    pub fn parameters(&self) -> usize {
        let embedding = if self.tied {
            0
        } else {
            self.vocabulary * self.hidden
        };
        embedding
            + self
                .modules()
                .iter()
                .map(|module| module.inputs * module.outputs)
                .sum::<usize>()
    }
}
