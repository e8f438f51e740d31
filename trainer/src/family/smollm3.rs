//! SmolLM3: Llama with no RoPE in some of its layers, usually every fourth.

use coevo_core::Result;
use serde_json::json;

use super::{Family, Fields, Traits, llama, malformed};

pub(super) const FAMILY: Family = Family {
    model_type: "smollm3",
    defaults: || {
        json!({
            "num_key_value_heads": 4,
            "no_rope_layer_interval": 4,
            "rope_theta": 2e6,
            "tie_word_embeddings": true,
        })
    },
    traits: |fields| Traits {
        sliding_window: fields.optional_sliding_window(),
        ..llama::traits(fields)
    },
    rope_layers,
};

fn rope_layers(fields: &Fields) -> Result<Vec<bool>> {
    let layers = fields.num_hidden_layers;
    match (&fields.no_rope_layers, fields.no_rope_layer_interval) {
        // Despite the list's name, a 1 marks a layer that has RoPE.
        (Some(flags), _) if flags.len() >= layers => {
            Ok(flags[..layers].iter().map(|&flag| flag != 0).collect())
        }
        (None, Some(interval @ 1..)) => Ok((1..=layers).map(|nth| nth % interval != 0).collect()),
        _ => Err(malformed("`no_rope_layers` lacks an entry for some layers")),
    }
}
