//! Remote models: servers that coevo reaches over HTTP.
//!
//! Internal to coevo. A model's settings resolve to a `target`, which names one of the `protocols`.
//! An `endpoint` has the protocol encode each request, sends it through `http`, and tries again as
//! `retry` and `quirks` decide. Only `endpoint`, `doctor` and `http` touch the network or the
//! clock. Only `key` can read a key.

mod doctor;
mod endpoint;
mod failure;
mod http;
mod key;
mod prefill;
mod protocols;
mod quirks;
mod reply;
mod retry;
mod target;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use coevo_core::Result;
use coevo_core::gateway::bare_name;
use coevo_core::service::Finding;
use coevo_core::service::model::{Model, ModelSettings};
use coevo_core::service::progress::Progress;

use endpoint::Endpoint;
use target::Target;

/// The model that `settings` name. This checks the settings and sends nothing; a missing key is an
/// error of the first request.
pub fn connect(settings: &ModelSettings, progress: Arc<dyn Progress>) -> Result<Arc<dyn Model>> {
    Ok(Arc::new(Endpoint::new(target(settings)?, progress)))
}

/// Checks the model's settings, apart from its key.
pub fn check_settings(settings: &ModelSettings) -> Result<()> {
    target(settings).map(drop)
}

/// Checks that the model's key is in the environment, if it needs one.
pub fn check_key(settings: &ModelSettings) -> Result<()> {
    target(settings)?.key?;
    Ok(())
}

/// The base URL that the model's requests go to. It holds no credential.
pub fn base_url(settings: &ModelSettings) -> Result<String> {
    Ok(target(settings)?.base.into())
}

/// The most requests that the model will have in flight.
pub fn concurrency(settings: &ModelSettings) -> Result<usize> {
    Ok(target(settings)?.concurrency())
}

/// Checks the address, the key and the model's name, without paying for a token.
pub async fn doctor(settings: &ModelSettings) -> Finding {
    let result = match target(settings) {
        Ok(target) => doctor::examine(&target).await,
        Err(error) => Err(error),
    };
    Finding::new(bare_name(&settings.name), result)
}

fn target(settings: &ModelSettings) -> Result<Target> {
    Target::new(settings, &|name| {
        std::env::var(name)
            .ok()
            .filter(|value| !value.trim().is_empty())
    })
}
