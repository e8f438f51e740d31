//! Llama 3 and SmolLM2: biases only where the configuration asks for them.

use serde_json::json;

use super::{Family, Fields, Traits};

pub(super) const FAMILY: Family = Family {
    model_type: "llama",
    defaults: || json!({}),
    traits,
    rope_layers: |fields| Ok(vec![true; fields.num_hidden_layers]),
};

pub(super) fn traits(fields: &Fields) -> Traits {
    Traits {
        qkv_bias: fields.attention_bias,
        output_bias: fields.attention_bias,
        mlp_bias: fields.mlp_bias,
        qk_norm: false,
        sliding_window: None,
        head_size: fields.hidden_size / fields.num_attention_heads,
    }
}
