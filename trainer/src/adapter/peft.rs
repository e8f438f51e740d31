//! Adapters in PEFT's format, both ways.

use std::collections::BTreeSet;
use std::path::Path;

use candle_core::{DType, Device};
use coevo_core::{Error, Result};
use serde_json::{Value, json};

use super::{Pair, Shape, Weights, serialise};
use crate::checkpoint::{Origin, damaged, read_json, write_atomically};
use crate::family::Config;

const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";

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

fn key(module: &str, matrix: char) -> String {
    format!("base_model.model.{module}.lora_{matrix}.weight")
}

/// Each matrix's key, shape and place among the values.
pub fn matrices(
    pairs: &[Pair],
    rank: usize,
) -> impl Iterator<Item = (String, Vec<usize>, std::ops::Range<usize>)> {
    pairs.iter().flat_map(move |Pair { module, a, b }| {
        [
            (key(&module.path, 'A'), vec![rank, module.inputs], a.clone()),
            (
                key(&module.path, 'B'),
                vec![module.outputs, rank],
                b.clone(),
            ),
        ]
    })
}

fn unsupported_setting(json: &Value) -> Option<&'static str> {
    let is_set =
        |key: &&str| ![Value::Null, json!(false), json!([]), json!({})].contains(&json[*key]);
    let is_other = |key: &str, usual: &[&str]| {
        json[key]
            .as_str()
            .is_some_and(|value| !usual.contains(&value))
    };
    // The other initialisations, such as PiSSA, change the base weights.
    let usual = [
        ("peft_type", &["LORA"][..]),
        ("bias", &["none"]),
        ("init_lora_weights", &["gaussian", "eva", "orthogonal"]),
    ];
    UNSUPPORTED.into_iter().find(is_set).or(usual
        .into_iter()
        .find(|(key, usual)| is_other(key, usual))
        .map(|(key, _)| key))
}

pub fn read(folder: &Path, config: &Config) -> Result<Weights> {
    let (json, path) = (read_json(&folder.join(CONFIG))?, folder.join(WEIGHTS));
    if let Some(key) = unsupported_setting(&json) {
        return Err(Error::input(format!(
            "the adapter `{}` sets `{key}`, which is not supported",
            folder.display()
        ))
        .hint("use a plain LoRA adapter, or merge this one into its model with PEFT"));
    }
    let (Some(rank), Some(alpha)) = (json["r"].as_u64(), json["lora_alpha"].as_f64()) else {
        return Err(damaged(
            &folder.join(CONFIG),
            "it needs `r` and `lora_alpha`",
        ));
    };
    let bytes = std::fs::read(&path).map_err(|error| Error::unreadable(&path, error))?;
    let mut tensors = candle_core::safetensors::load_buffer(&bytes, &Device::Cpu)
        .map_err(|error| damaged(&path, error))?;
    let misfit = |why: String| {
        let base = json["base_model_name_or_path"]
            .as_str()
            .unwrap_or("the one that it was trained on");
        Error::input(format!(
            "the adapter `{}` does not fit the model: {why}",
            folder.display()
        ))
        .hint(format!("use it with its base model, {base}"))
    };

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
    let mut weights = Weights::zeros(
        config,
        shape
            .checked()
            .map_err(|error| error.context(folder.display()))?,
    );
    for (key, shape, place) in matrices(&weights.pairs, weights.shape.rank) {
        let tensor = tensors.remove(&key).filter(|tensor| tensor.dims() == shape);
        let tensor = tensor.ok_or_else(|| misfit(format!("`{key}` must have shape {shape:?}")))?;
        let values = tensor
            .to_dtype(DType::F32)
            .and_then(|tensor| tensor.flatten_all()?.to_vec1());
        weights.values[place].copy_from_slice(&values.map_err(|error| damaged(&path, error))?);
    }
    // With LoRA on the head, PEFT also saves a copy of the head's frozen weights.
    match tensors
        .keys()
        .filter(|key| !key.ends_with("lm_head.base_layer.weight"))
        .min()
    {
        Some(key) => Err(misfit(format!("it has no place for `{key}`"))),
        None => Ok(weights),
    }
}

pub fn write(folder: &Path, weights: &Weights, config: &Config, base: &Origin) -> Result<()> {
    let Weights {
        shape,
        pairs,
        values,
    } = weights;
    // Short names serve where every layer has the same targets.
    let mut targets: BTreeSet<_> = pairs.iter().map(|pair| pair.module.name()).collect();
    if config
        .modules()
        .iter()
        .filter(|module| targets.contains(module.name()))
        .count()
        != pairs.len()
    {
        targets = pairs.iter().map(|pair| pair.module.path.as_str()).collect();
    }
    let alpha = if shape.alpha.fract() == 0.0 {
        json!(shape.alpha as i64)
    } else {
        json!(shape.alpha)
    };
    let json = json!({
        "peft_type": "LORA", "task_type": "CAUSAL_LM", "base_model_name_or_path": base.base_name(), "r": shape.rank,
        "lora_alpha": alpha, "use_rslora": shape.rank_stabilised, "target_modules": targets, "bias": "none",
    });
    let tensors =
        matrices(pairs, shape.rank).map(|(key, shape, place)| (key, shape, &values[place]));
    write_atomically(
        &folder.join(WEIGHTS),
        &serialise(tensors, ("format", "pt".into()))?,
    )?;
    write_atomically(&folder.join(CONFIG), format!("{json:#}\n").as_bytes())
}
