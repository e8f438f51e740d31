//! Tiny random checkpoints, for tests that need a real model and no download.

use std::collections::BTreeMap;
use std::path::Path;

use coevo_core::{Result, hash};
use rand::RngExt;
use serde_json::{Map, Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::{CONFIG, TOKENIZER, TOKENIZER_CONFIG, WEIGHTS, write_atomically};
use crate::adapter::serialise;
use crate::family::{Config, Module};

const SPECIAL: [&str; 2] = ["<|im_start|>", "<|im_end|>"];
const TEMPLATE: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n\
                        {% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// Writes a tiny random Llama with a byte-level tokenizer, a chat template and a long context.
#[doc(hidden)]
pub fn write_tiny_checkpoint(folder: &Path, seed: u64) -> Result<()> {
    write(folder, seed, &json!({}))
}

/// Like [`write_tiny_checkpoint`], with `changes` made to the configuration.
pub fn write(folder: &Path, seed: u64, changes: &Value) -> Result<()> {
    let mut json = json!({
        "model_type": "llama", "hidden_size": 32, "intermediate_size": 96, "num_hidden_layers": 2,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "vocab_size": 258,
        "max_position_embeddings": 65536, "tie_word_embeddings": true, "bos_token_id": 256, "eos_token_id": 257,
    });
    for (key, value) in changes.as_object().into_iter().flatten() {
        json[key] = value.clone();
    }
    let write_json =
        |name, json: &Value| write_atomically(&folder.join(name), json.to_string().as_bytes());
    write_json(CONFIG, &json)?;
    write_json(TOKENIZER, &tokenizer())?;
    let roles = json!({ "tokenizer_class": "PreTrainedTokenizerFast", "eos_token": SPECIAL[1], "chat_template": TEMPLATE });
    write_json(TOKENIZER_CONFIG, &roles)?;

    let config = Config::parse(&json)?;
    let mut tensors = BTreeMap::new();
    let mut random = |name: String, shape: Vec<usize>, mean: f32| {
        let mut rng = hash::rng(seed, &name);
        let values: Vec<f32> = (0..shape.iter().product())
            .map(|_| mean + rng.random_range(-0.25..0.25))
            .collect();
        tensors.insert(name, (shape, values));
    };
    random(
        "model.embed_tokens.weight".into(),
        vec![config.vocabulary, config.hidden],
        0.0,
    );
    random("model.norm.weight".into(), vec![config.hidden], 1.0);
    for module in config
        .modules()
        .iter()
        .filter(|module| !(config.tied && module.path == Module::HEAD))
    {
        random(
            format!("{}.weight", module.path),
            vec![module.outputs, module.inputs],
            0.0,
        );
        if module.bias {
            random(format!("{}.bias", module.path), vec![module.outputs], 0.0);
        }
    }
    let mut norms = vec![
        ("input_layernorm", config.hidden),
        ("post_attention_layernorm", config.hidden),
    ];
    if config.traits.qk_norm {
        norms.extend([
            ("self_attn.q_norm", config.heads.size),
            ("self_attn.k_norm", config.heads.size),
        ]);
    }
    for layer in 0..config.layers {
        norms.iter().for_each(|(name, len)| {
            random(
                format!("model.layers.{layer}.{name}.weight"),
                vec![*len],
                1.0,
            )
        });
    }
    let tensors = tensors
        .iter()
        .map(|(name, (shape, values))| (name.clone(), shape.clone(), &values[..]));
    write_atomically(
        &folder.join(WEIGHTS),
        &serialise(tensors, ("format", "pt".into()))?,
    )
}

/// One token for each byte, and then the special ones.
fn tokenizer() -> Value {
    let mut bytes = Vec::from_iter(ByteLevel::alphabet());
    bytes.sort_unstable();
    let vocabulary: Map<_, _> = bytes
        .into_iter()
        .enumerate()
        .map(|(id, byte)| (byte.into(), id.into()))
        .collect();
    let special = |(id, content)| {
        json!({ "id": id, "content": content, "special": true, "single_word": false, "lstrip": false, "rstrip": false,
                "normalized": false })
    };
    let level = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false });
    json!({
        "version": "1.0", "added_tokens": Vec::from_iter((256..).zip(SPECIAL).map(special)),
        "pre_tokenizer": level, "decoder": level, "model": { "type": "BPE", "vocab": vocabulary, "merges": [] },
    })
}
