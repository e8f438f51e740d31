//! Llama 3 and SmolLM2: biases only where the configuration asks for them.

use super::{Fields, Traits};

pub(super) fn traits(fields: &Fields) -> Traits {
    Traits {
        qkv_bias: fields.attention_bias,
        output_bias: fields.attention_bias,
        mlp_bias: fields.mlp_bias,
        qk_norm: false,
        head_size: fields.hidden_size / fields.num_attention_heads,
    }
}
