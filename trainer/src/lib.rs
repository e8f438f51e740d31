//! Models that can be trained: local ones, with one decoder that generates text and trains LoRA
//! adapters, and those on a server of the [`tinker`] API.
//!
//! Internal to coevo. [`Local`] is the way in to local models. It finds a `checkpoint`, reads its `family` from
//! `config.json`, and loads it as an `engine`. There `generate` batches requests and `train` takes
//! optimiser steps. Both run the same `decoder`, whose operations come from a `backend`.
//!
//! Comments give a tensor's shape in brackets, as in `[rows, hidden]`. A row is one token, and
//! `[rows, q | k | v]` means that each row holds those parts side by side.
//!
//! An adapter is named by the hash of its bytes, and stored runs refer to it by that name. So the
//! order of floating-point operations with the fused CPU kernels must not change.

mod adapter;
mod backend;
mod chat;
mod checkpoint;
mod decoder;
mod device;
mod distribution;
mod engine;
mod family;
mod files;
mod generate;
mod local;
mod memory;
#[cfg(test)]
mod tests;
pub mod tinker;
mod train;
mod worker;

use coevo_core::service::Finding;
use coevo_core::service::model::ModelSettings;
use coevo_core::service::trainer::Lora;
use coevo_core::{Error, Result};

use backend::Precision;
use backend::cpu::{Isa, pool};
use checkpoint::Origin;
pub use checkpoint::tiny::write_tiny_checkpoint;
pub use local::{Local, WeightHashes};

/// The peak bytes that the model takes, if its configuration is known without the network.
pub fn estimate_memory(settings: &ModelSettings, training: Option<&Lora>) -> Option<u64> {
    let config = Origin::parse(&settings.name).ok()?.config().ok()??;
    let lora_weights = match training {
        Some(lora) => Some(adapter::Shape::new(&config, lora).ok()?.size(&config)),
        None => None,
    };
    let precision = precision(settings).ok()?.unwrap_or(config.stored_precision);
    Some(memory::estimate(&config, precision, lora_weights) as u64)
}

/// Whether the model can run, as far as can be told with no download.
pub fn doctor(settings: &ModelSettings) -> Finding {
    Finding::new(&settings.name, examine(settings))
}

/// Refuses a model that cannot load. It reads the small files and the headers of the weights, and
/// of a hub model only what the cache has.
pub fn check_model(settings: &ModelSettings) -> Result<()> {
    match check_files(settings) {
        Ok(_) => Ok(()),
        Err(error) => Err(error.context(format!("cannot load `{}`", settings.name))),
    }
}

/// Checks the files that are on the disk, and says where they are.
fn check_files(settings: &ModelSettings) -> Result<&'static str> {
    const NOT_CACHED: &str = "downloads on first use";
    let origin = Origin::parse(&settings.name)?;
    precision(settings)?;
    let Some(config) = origin.config()? else {
        return Ok(NOT_CACHED);
    };
    if let Some(adapter) = &settings.adapter {
        adapter::peft::read(adapter, &config)?;
    }
    let (folder, state) = match (&origin, origin.folder()) {
        (Origin::Folder(_), Some(folder)) => (folder, "a checkpoint folder"),
        (_, Some(folder)) if checkpoint::check_complete(&folder).is_ok() => {
            (folder, "in the cache")
        }
        _ => return Ok(NOT_CACHED),
    };
    checkpoint::check_complete(&folder)?;
    match chat::Chat::load(&folder, &config) {
        Err(_) if origin.may_lack_files() => return Ok(NOT_CACHED),
        chat => chat?,
    };
    checkpoint::headers::check_weights(&checkpoint::shard_paths(&folder)?, &config)?;
    Ok(state)
}

fn examine(settings: &ModelSettings) -> Result<String> {
    let state = check_files(settings)?;
    let kernels = Isa::chosen().name();
    let threads = pool::threads();
    Ok(format!("{state}; {kernels} kernels on {threads} threads"))
}

fn precision(settings: &ModelSettings) -> Result<Option<Precision>> {
    settings
        .precision
        .as_deref()
        .map(Precision::parse)
        .transpose()
}

/// A failure of the machinery, not of anything that the user gave.
fn failed(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("the local model failed: {cause}"))
        .hint("if memory has not run out, this is a fault in coevo")
}
