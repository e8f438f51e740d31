//! Connecting a command to a cache of replies, and telling apart the models that share one.

use std::path::Path;
use std::sync::Arc;

use coevo_core::gateway::{Gateway, bare_name};
use coevo_core::service::cache::ReplyCache;
use coevo_core::service::model::ModelSettings;
use coevo_core::{Result, hash};
use coevo_journal::Cache;

use crate::Context;
use crate::task::is_local;

/// Has `gateway` share its replies through the cache in `folder`.
pub(crate) fn attach(gateway: &Gateway, folder: &Path, context: &Context) -> Result<Arc<Cache>> {
    let cache = Arc::new(Cache::new(folder, context.progress.clone()));
    let replies: Arc<dyn ReplyCache> = cache.clone();
    gateway.attach_cache(&replies, |settings| fingerprint(settings, context))?;
    Ok(cache)
}

/// A hash of what decides a model's replies, besides its revision and the request.
///
/// A setting counts unless it is named here, so a new one errs on the side of asking again. Even
/// `api_key_env` counts, since a gateway may choose the model by the key. So does coevo's version,
/// since another release may encode a request or read a reply differently.
fn fingerprint(settings: &ModelSettings, context: &Context) -> Result<String> {
    let served_at = if is_local(settings) {
        context.machine.device.clone()
    } else {
        // The URL may come from the environment, and not from the model's name.
        coevo_endpoints::base_url(settings)?
    };
    let deciding = ModelSettings {
        name: bare_name(&settings.name).into(),
        // The request has these.
        temperature: None,
        top_p: None,
        max_tokens: None,
        // These change no reply.
        weight: None,
        prices: None,
        concurrency: None,
        timeout: None,
        retries: None,
        patience: None,
        stream: None,
        prompt_cache: None,
        ..settings.clone()
    };
    Ok(hash::of(&(env!("CARGO_PKG_VERSION"), served_at, deciding)))
}
