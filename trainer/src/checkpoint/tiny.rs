//! Tiny random checkpoints, for tests that need a real model and no download.

use std::path::Path;

use coevo_core::{Result, hash};
use rand::RngExt;
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::{CONFIG, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS};
use crate::family::{Config, TensorSpec};
use crate::files::{NamedTensor, to_safetensors, write_atomically};

const START_TOKEN: &str = "<|im_start|>";
const END_TOKEN: &str = "<|im_end|>";
const TEMPLATE: &str = "\
    {% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
    {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// Writes a tiny random Llama with a byte-level tokenizer, a chat template and a long context.
#[doc(hidden)]
pub fn write_tiny_checkpoint(folder: &Path, seed: u64) -> Result<()> {
    write(folder, seed, &json!({}))
}

/// Like [`write_tiny_checkpoint`], with `changes` made to the configuration.
pub fn write(folder: &Path, seed: u64, changes: &Value) -> Result<()> {
    let mut config = json!({
        "model_type": "llama",
        "hidden_size": 32,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "vocab_size": 258,
        "max_position_embeddings": 65536,
        "tie_word_embeddings": true,
        "bos_token_id": 256,
        "eos_token_id": 257,
    });
    for (key, value) in changes.as_object().into_iter().flatten() {
        config[key] = value.clone();
    }
    let tokenizer_config = json!({
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": END_TOKEN,
        "chat_template": TEMPLATE,
    });
    let write_json =
        |name, json: &Value| write_atomically(&folder.join(name), json.to_string().as_bytes());
    write_json(CONFIG, &config)?;
    write_json(TOKENIZER, &tokenizer())?;
    write_json(TOKENIZER_CONFIG, &tokenizer_config)?;

    let specs = Config::parse(&config)?.tensors();
    let weights: Vec<_> = specs.iter().map(|spec| random_values(spec, seed)).collect();
    let named = specs
        .into_iter()
        .zip(&weights)
        .map(|(spec, values)| NamedTensor {
            name: spec.name,
            shape: spec.shape,
            values,
        });
    let bytes = to_safetensors(named, "format", "pt")?;
    write_atomically(&folder.join(WEIGHTS), &bytes)
}

/// The weights of norms are near 1, and the others near 0.
fn random_values(spec: &TensorSpec, seed: u64) -> Vec<f32> {
    let mean = if spec.name.ends_with("norm.weight") {
        1.0
    } else {
        0.0
    };
    let mut rng = hash::rng(seed, &spec.name);
    let mut values = vec![0.0_f32; spec.shape.iter().product()];
    values.fill_with(|| mean + rng.random_range(-0.25_f32..0.25));
    values
}

/// One token for each byte, and then the two special ones.
fn tokenizer() -> Value {
    let mut bytes = Vec::from_iter(ByteLevel::alphabet());
    bytes.sort_unstable();
    let vocabulary: Map<_, _> = bytes
        .into_iter()
        .enumerate()
        .map(|(id, byte)| (byte.into(), id.into()))
        .collect();
    let special = |id: u32, content: &str| {
        json!({
            "id": id,
            "content": content,
            "special": true,
            "single_word": false,
            "lstrip": false,
            "rstrip": false,
            "normalized": false,
        })
    };
    let byte_level = json!({
        "type": "ByteLevel",
        "add_prefix_space": false,
        "trim_offsets": false,
        "use_regex": false,
    });
    json!({
        "version": "1.0",
        "added_tokens": [special(256, START_TOKEN), special(257, END_TOKEN)],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": { "type": "BPE", "vocab": vocabulary, "merges": [] },
    })
}
