//! Mistral: Llama with no biases, and in some models a sliding window in every layer.

use serde_json::json;

use super::{Family, Traits, llama};

pub(super) const FAMILY: Family = Family {
    model_type: "mistral",
    defaults: || json!({ "num_key_value_heads": 8, "sliding_window": 4096 }),
    traits: |fields| Traits {
        qkv_bias: false,
        output_bias: false,
        mlp_bias: false,
        sliding_window: fields.sliding_window,
        ..llama::traits(fields)
    },
    ..llama::FAMILY
};
