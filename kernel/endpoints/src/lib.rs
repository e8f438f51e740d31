//! Remote models, in the OpenAI chat protocol or the Anthropic Messages protocol.
//!
//! Internal to coevo. Only `endpoint` and `http` touch the network or the clock. What to send, what
//! a reply means and whether to try again are pure functions.

mod anthropic;
mod doctor;
mod endpoint;
mod failure;
mod http;
mod key;
mod openai;
mod quirks;
mod reply;
mod retry;
mod server;
mod target;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use coevo_core::Result;
use coevo_core::service::Finding;
use coevo_core::service::model::{Model, ModelSettings};
use coevo_core::service::progress::Progress;

use target::Target;

/// The model that `settings` name. This checks the settings and sends nothing; a missing key is an
/// error of the first request.
pub fn connect(settings: &ModelSettings, progress: Arc<dyn Progress>) -> Result<Arc<dyn Model>> {
    Ok(Arc::new(endpoint::Endpoint::new(
        target(settings)?,
        progress,
    )))
}

/// Checks that the model's key is in the environment, if it needs one.
pub fn check_key(settings: &ModelSettings) -> Result<()> {
    target(settings)?.key.map(drop)
}

/// The most requests that the model will have in flight.
pub fn concurrency(settings: &ModelSettings) -> Result<usize> {
    Ok(target(settings)?.concurrency())
}

/// Checks the address, the key and the model's name, without paying for a token.
pub async fn doctor(settings: &ModelSettings) -> Finding {
    let examined = async { doctor::examine(&target(settings)?).await };
    Finding::new(
        coevo_core::gateway::bare_name(&settings.name),
        examined.await,
    )
}

fn target(settings: &ModelSettings) -> Result<Target> {
    Target::new(settings, &|name| {
        std::env::var(name)
            .ok()
            .filter(|value| !value.trim().is_empty())
    })
}
