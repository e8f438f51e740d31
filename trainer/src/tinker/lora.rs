//! The layers of an adapter. The API has them in three groups, and adapts the whole of a group.

use std::fmt;

use coevo_core::service::trainer::Lora;
use coevo_core::{Error, Result};
use serde::Serialize;

/// Its fields are arguments of the SDK's `create_lora_training_client`.
#[derive(Debug, Default, PartialEq, Serialize)]
pub struct Layers {
    train_attn: bool,
    train_mlp: bool,
    train_unembed: bool,
}

impl Layers {
    /// The groups that have the targets of `lora`.
    pub fn of(lora: &Lora) -> Result<Self> {
        let mut layers = Self::default();
        for target in &lora.targets {
            match target.as_str() {
                "q_proj" | "k_proj" | "v_proj" | "o_proj" => layers.train_attn = true,
                "gate_proj" | "up_proj" | "down_proj" => layers.train_mlp = true,
                "lm_head" => layers.train_unembed = true,
                "all-linear" => {
                    layers.train_attn = true;
                    layers.train_mlp = true;
                }
                _ => return Err(unusable(format!("a Tinker model cannot adapt `{target}`"))),
            }
        }
        if layers == Self::default() {
            return Err(unusable("`lora_targets` names no layer".into()));
        }
        Ok(layers)
    }
}

fn unusable(cause: String) -> Error {
    Error::input(cause).hint(
        "in `lora_targets`, write `all-linear`, or `q_proj` for all attention layers, `up_proj` \
         for all MLP layers and `lm_head` for the head",
    )
}

impl fmt::Display for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = Vec::new();
        names.extend(self.train_attn.then_some("all attention layers"));
        names.extend(self.train_mlp.then_some("all MLP layers"));
        names.extend(self.train_unembed.then_some("the head"));
        f.write_str(&names.join(" and "))
    }
}
