//! Qwen3: Llama with normalised queries and keys, in heads whose size is free of the hidden size.

use super::{Fields, Traits, llama};

pub(super) fn traits(fields: &Fields) -> Traits {
    Traits {
        mlp_bias: false,
        qk_norm: true,
        head_size: 128,
        ..llama::traits(fields)
    }
}
