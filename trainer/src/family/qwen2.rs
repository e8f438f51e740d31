//! Qwen2 and Qwen2.5: Llama with a bias on queries, keys and values, and nowhere else.

use super::{Fields, Traits, llama};

pub(super) fn traits(fields: &Fields) -> Traits {
    Traits {
        qkv_bias: true,
        output_bias: false,
        mlp_bias: false,
        ..llama::traits(fields)
    }
}
