//! Local models: one decoder that generates and trains LoRA adapters.
//!
//! Internal to coevo. [`Local`] is the way in. Below it, `generate` batches requests and `train`
//! takes steps; both run the `decoder`, whose operations come from a `backend`.

mod adapter;
mod backend;
mod chat;
mod checkpoint;
mod decoder;
mod device;
mod distribution;
mod family;
mod generate;
mod local;
mod memory;
#[cfg(test)]
mod tests;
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

/// The peak bytes that the model takes, where its configuration is known with no network.
pub fn estimate_memory(settings: &ModelSettings, training: Option<&Lora>) -> Option<u64> {
    let config = Origin::parse(&settings.name).ok()?.config().ok()??;
    let trained = training
        .map(|lora| adapter::Shape::new(&config, lora))
        .transpose()
        .ok()?
        .map(|shape| shape.size(&config));
    Some(memory::estimate(
        &config,
        precision(settings).ok()?.unwrap_or(config.stored),
        trained,
    ) as u64)
}

/// Whether the model can run, as far as can be told with no download.
pub fn doctor(settings: &ModelSettings) -> Finding {
    let examine = || {
        let (origin, _) = (Origin::parse(&settings.name)?, precision(settings)?);
        if let (Some(config), Some(adapter)) = (origin.config()?, &settings.adapter) {
            adapter::peft::read(adapter, &config)?;
        }
        let state = match (
            &origin,
            origin.folder().map(|folder| checkpoint::is_whole(&folder)),
        ) {
            (Origin::Hub(_), Some(Ok(()))) => "in the cache",
            (Origin::Hub(_), _) => "downloads on first use",
            (Origin::Folder(_), whole) => whole.transpose().map(|_| "a checkpoint folder")?,
        };
        Ok(format!(
            "{state}; {} kernels on {} threads",
            Isa::chosen().name(),
            pool::threads()
        ))
    };
    Finding::new(&settings.name, examine())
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
