//! Models that a server of the Tinker API samples and trains.
//!
//! The API takes and gives token ids, so the `model` applies the chat template here, as a local one
//! does. The `trainer` turns a step into the API's `data` to suit the server's `traits`, and
//! `states` records which of the server's saved states each adapter is. Every request goes through
//! the `helper`, a Python process with the official SDK.

mod data;
mod helper;
mod lora;
mod model;
mod states;
mod tokenizer;
mod trainer;
mod traits;

use std::path::PathBuf;

use async_trait::async_trait;
use coevo_core::Result;
use coevo_core::service::model::ModelSettings;
use coevo_core::service::trainer::Lora;

pub use model::TinkerModel;
pub use states::STATE_FILE;
pub use trainer::TinkerTrainer;

/// The packages of the helper, as pip reads them.
pub const REQUIREMENTS: &str = include_str!("helper/requirements.txt");
/// The oldest minor version of Python 3 that they run on.
pub const OLDEST_PYTHON_MINOR: u32 = 11;

/// An interpreter, and a folder that has the [`REQUIREMENTS`].
pub struct Sdk {
    pub python: PathBuf,
    pub packages: PathBuf,
}

#[async_trait]
pub trait Installer: Send + Sync {
    /// Installs the SDK, unless it is there already.
    async fn install(&self) -> Result<Sdk>;
}

/// Refuses a tokenizer or an adapter that is on the disk and cannot be used. It sends nothing.
pub fn check_files(settings: &ModelSettings) -> Result<()> {
    tokenizer::check(settings)?;
    states::starting_state(settings).map(drop)
}

/// Refuses an adapter that the API cannot make.
pub fn check_lora(lora: &Lora) -> Result<()> {
    lora::Layers::of(lora).map(drop)
}

/// The adapter that a server makes for `lora`, in words for a person.
pub fn describe_lora(lora: &Lora) -> Result<String> {
    let layers = lora::Layers::of(lora)?;
    let rank = lora.rank;
    Ok(format!(
        "trained by the server, which adapts {layers} at rank {rank}, with its own alpha"
    ))
}
