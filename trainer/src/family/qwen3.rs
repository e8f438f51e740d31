//! Qwen3: Llama with normalised queries and keys, and a head size that does not follow from the
//! hidden size.

use super::{Fields, Traits, llama};

pub(super) fn traits(fields: &Fields) -> Traits {
    Traits {
        mlp_bias: false,
        qk_norm: true,
        head_size: 128,
        ..llama::traits(fields)
    }
}
