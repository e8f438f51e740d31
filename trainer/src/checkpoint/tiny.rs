//! Tiny random checkpoints, for tests that need a real model and no download.

use std::path::Path;

use coevo_core::{Result, hash};
use rand::RngExt;
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::{CONFIG, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS};
use crate::family::{Config, Module};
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

    let tensors = random_weights(&Config::parse(&config)?, seed);
    let named = tensors.iter().map(|tensor| NamedTensor {
        name: tensor.name.clone(),
        shape: tensor.shape.clone(),
        values: &tensor.values,
    });
    let bytes = to_safetensors(named, "format", "pt")?;
    write_atomically(&folder.join(WEIGHTS), &bytes)
}

struct RandomTensor {
    name: String,
    shape: Vec<usize>,
    values: Vec<f32>,
}

/// Every weight of the model. Those of norms are near 1, and the others near 0.
fn random_weights(config: &Config, seed: u64) -> Vec<RandomTensor> {
    let mut tensors = Vec::new();
    let mut add = |name: &str, shape: &[usize], mean: f32| {
        let mut rng = hash::rng(seed, name);
        let mut values = vec![0.0; shape.iter().product()];
        values.fill_with(|| mean + rng.random_range(-0.25..0.25));
        tensors.push(RandomTensor {
            name: name.into(),
            shape: shape.into(),
            values,
        });
    };
    let hidden = config.hidden;
    add(
        "model.embed_tokens.weight",
        &[config.vocabulary, hidden],
        0.0,
    );
    add("model.norm.weight", &[hidden], 1.0);
    for module in config.modules() {
        let path = &module.path;
        if config.tied_embeddings && path == Module::HEAD {
            continue;
        }
        add(
            &format!("{path}.weight"),
            &[module.outputs, module.inputs],
            0.0,
        );
        if module.bias {
            add(&format!("{path}.bias"), &[module.outputs], 0.0);
        }
    }
    for layer in 0..config.layers {
        let name = |norm| format!("model.layers.{layer}.{norm}.weight");
        add(&name("input_layernorm"), &[hidden], 1.0);
        add(&name("post_attention_layernorm"), &[hidden], 1.0);
        if config.traits.qk_norm {
            add(&name("self_attn.q_norm"), &[config.heads.size], 1.0);
            add(&name("self_attn.k_norm"), &[config.heads.size], 1.0);
        }
    }
    tensors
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
