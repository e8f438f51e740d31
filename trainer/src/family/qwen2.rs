//! Qwen2 and Qwen2.5: Llama with a bias on queries, keys and values, and nowhere else.

use serde_json::json;

use super::{Family, Traits, llama};

pub(super) const FAMILY: Family = Family {
    model_type: "qwen2",
    defaults: || json!({ "sliding_window": 4096 }),
    traits: |fields| Traits {
        qkv_bias: true,
        output_bias: false,
        mlp_bias: false,
        sliding_window: fields.optional_sliding_window(),
        ..llama::traits(fields)
    },
    ..llama::FAMILY
};
