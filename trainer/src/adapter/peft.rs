//! Reading and writing adapters in the format of Hugging Face's PEFT library.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use candle_core::{DType, Device};
use coevo_core::{Error, Result};
use serde_json::{Value, json};

use super::{Pair, Shape, Weights};
use crate::checkpoint::Origin;
use crate::family::Config;
use crate::files::{NamedTensor, damaged, read_json, to_safetensors, write_atomically};

pub const CONFIG: &str = "adapter_config.json";
pub const WEIGHTS: &str = "adapter_model.safetensors";

/// Settings that change what an adapter computes, and that are not implemented.
const UNSUPPORTED: [&str; 10] = [
    "use_dora",
    "use_qalora",
    "lora_bias",
    "modules_to_save",
    "rank_pattern",
    "alpha_pattern",
    "layer_replication",
    "trainable_token_indices",
    "alora_invocation_tokens",
    "target_parameters",
];

/// Settings that are supported only with the listed strings as values.
const RESTRICTED: [(&str, &[&str]); 3] = [
    ("peft_type", &["LORA"]),
    ("bias", &["none"]),
    // The other initialisations, such as PiSSA, change the base weights.
    ("init_lora_weights", &["gaussian", "eva", "orthogonal"]),
];

/// One `A` or `B` matrix, as PEFT's file has it.
pub struct Matrix {
    pub key: String,
    pub shape: Vec<usize>,
    /// Where it lies in [`Weights::values`].
    pub range: Range<usize>,
}

fn key(module: &str, matrix: char) -> String {
    format!("base_model.model.{module}.lora_{matrix}.weight")
}

pub fn matrices(weights: &Weights) -> Vec<Matrix> {
    let rank = weights.shape.rank;
    let mut matrices = Vec::new();
    for Pair { module, a, b } in &weights.pairs {
        matrices.push(Matrix {
            key: key(&module.path, 'A'),
            shape: vec![rank, module.inputs],
            range: a.clone(),
        });
        matrices.push(Matrix {
            key: key(&module.path, 'B'),
            shape: vec![module.outputs, rank],
            range: b.clone(),
        });
    }
    matrices
}

fn unsupported_setting(json: &Value) -> Option<&'static str> {
    let unset = [Value::Null, json!(false), json!([]), json!({})];
    for setting in UNSUPPORTED {
        if !unset.contains(&json[setting]) {
            return Some(setting);
        }
    }
    for (setting, allowed) in RESTRICTED {
        if let Some(value) = json[setting].as_str()
            && !allowed.contains(&value)
        {
            return Some(setting);
        }
    }
    None
}

/// Reads the adapter in `folder`, and checks that it fits the model that `config` describes.
pub fn read(folder: &Path, config: &Config) -> Result<Weights> {
    let name = folder.display();
    let json = read_json(&folder.join(CONFIG))?;
    if let Some(setting) = unsupported_setting(&json) {
        let cause = format!("the adapter `{name}` sets `{setting}`, which is not supported");
        return Err(Error::input(cause)
            .hint("use a plain LoRA adapter, or merge this one into its model with PEFT"));
    }
    let incomplete = || damaged(&folder.join(CONFIG), "it needs `r` and `lora_alpha`");
    let rank = json["r"].as_u64().ok_or_else(incomplete)?;
    let alpha = json["lora_alpha"].as_f64().ok_or_else(incomplete)?;

    let path = folder.join(WEIGHTS);
    let bytes = std::fs::read(&path).map_err(|error| Error::unreadable(&path, error))?;
    let mut tensors = candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)
        .map_err(|error| damaged(&path, error))?;
    let modules = config
        .modules()
        .into_iter()
        .map(|module| module.path)
        .filter(|path| tensors.contains_key(&key(path, 'A')));
    let shape = Shape {
        rank: rank as usize,
        alpha,
        rank_stabilised: json["use_rslora"] == true,
        modules: modules.collect(),
    };
    shape.check().map_err(|error| error.context(&name))?;

    let misfit = |why: String| {
        let base = json["base_model_name_or_path"]
            .as_str()
            .unwrap_or("the one that it was trained on");
        Error::input(format!(
            "the adapter `{name}` does not fit the model: {why}"
        ))
        .hint(format!("use it with its base model, {base}"))
    };
    let mut weights = Weights::zeros(config, shape);
    for Matrix { key, shape, range } in matrices(&weights) {
        let Some(tensor) = tensors.remove(&key).filter(|tensor| tensor.dims() == shape) else {
            return Err(misfit(format!("`{key}` must have shape {shape:?}")));
        };
        let values = tensor
            .to_dtype(DType::F32)
            .and_then(|tensor| tensor.flatten_all()?.to_vec1())
            .map_err(|error| damaged(&path, error))?;
        weights.values[range].copy_from_slice(&values);
    }
    // With LoRA on the head, PEFT also saves a copy of the head's frozen weights.
    tensors.retain(|key, _| !key.ends_with("lm_head.base_layer.weight"));
    match tensors.keys().min() {
        Some(key) => Err(misfit(format!("it has no place for `{key}`"))),
        None => Ok(weights),
    }
}

pub fn write(folder: &Path, weights: &Weights, config: &Config, base: &Origin) -> Result<()> {
    let shape = &weights.shape;
    let alpha = if shape.alpha.fract() == 0.0 {
        json!(shape.alpha as i64)
    } else {
        json!(shape.alpha)
    };
    let json = json!({
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base.base_name(),
        "r": shape.rank,
        "lora_alpha": alpha,
        "use_rslora": shape.rank_stabilised,
        "target_modules": target_modules(&weights.pairs, config),
        "bias": "none",
    });
    let tensors = matrices(weights).into_iter().map(|matrix| NamedTensor {
        name: matrix.key,
        shape: matrix.shape,
        values: &weights.values[matrix.range],
    });
    let bytes = to_safetensors(tensors, "format", "pt")?;
    write_atomically(&folder.join(WEIGHTS), &bytes)?;
    write_atomically(&folder.join(CONFIG), format!("{json:#}\n").as_bytes())
}

/// Short names such as `q_proj` if they select exactly the adapted modules, or else whole paths.
fn target_modules<'a>(pairs: &'a [Pair], config: &Config) -> BTreeSet<&'a str> {
    let names: BTreeSet<_> = pairs.iter().map(|pair| pair.module.name()).collect();
    let mut selected = config.modules();
    selected.retain(|module| names.contains(module.name()));
    if selected.len() == pairs.len() {
        names
    } else {
        pairs.iter().map(|pair| pair.module.path.as_str()).collect()
    }
}
