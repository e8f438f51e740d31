//! Qwen3: Llama with normalised queries and keys, and a head size that does not follow from the
//! hidden size.

use super::{Family, Traits, llama, qwen2};

pub(super) const FAMILY: Family = Family {
    model_type: "qwen3",
    traits: |fields| Traits {
        mlp_bias: false,
        qk_norm: true,
        sliding_window: fields.optional_sliding_window(),
        head_size: 128,
        ..llama::traits(fields)
    },
    ..qwen2::FAMILY
};
