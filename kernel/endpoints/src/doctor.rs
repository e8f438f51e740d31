//! Checking an endpoint by its list of models, which costs nothing.

use std::time::Duration;

use coevo_core::{Error, Result, text};
use reqwest::Client;
use serde_json::Value;

use crate::failure::Failure;
use crate::http;
use crate::protocols::Listing;
use crate::target::Target;

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_HINT_BYTES: usize = 400;

/// Returns a sentence that says what works, or the error that a request would meet.
pub async fn examine(target: &Target) -> Result<String> {
    let client = http::client(target)?;
    let mut response = fetch_listing(target, &client)
        .await
        .map_err(|failure| failure.to_outage(target, 1))?;
    let mut credentials = String::from("no key");
    for key in target.secrets() {
        key.scrub_json(&mut response);
        credentials = format!("the key in `{}`", key.variable);
    }
    let listing = target.protocol.decode_listing(target, &response);
    let models = describe(target, &listing)?;
    let mut finding = format!("{} answers with {credentials}, and {models}", target.base);
    if let Some(advice) = listing.advice {
        finding += &format!("; {advice}");
    }
    Ok(finding)
}

/// The server's list of models, or null if it has no route for one.
async fn fetch_listing(target: &Target, client: &Client) -> Result<Value, Failure> {
    let route = target.protocol.listing_route(target);
    if let Some(url) = &route.key_check_url {
        http::send(target, client.get(url), TIMEOUT).await?;
    }
    match http::send(target, client.get(&route.url), TIMEOUT).await {
        Err(failure) if route.optional && matches!(failure.status, Some(404 | 405 | 501)) => {
            Ok(Value::Null)
        }
        result => result,
    }
}

/// What `listing` says about the target's model.
fn describe(target: &Target, listing: &Listing) -> Result<String> {
    let Target { model, base, .. } = target;
    match &listing.ids[..] {
        [] => Ok("lists no models, so the name is unchecked".into()),
        _ if listing.has_model => Ok(format!("lists `{model}`")),
        [only] if listing.ignores_name => {
            Ok(format!("serves `{}` under any name", text::printable(only)))
        }
        ids => {
            let hint = text::printable(&text::suggest(model, ids.iter().map(String::as_str)));
            Err(
                Error::input(format!("{base} does not list the model `{model}`"))
                    .hint(text::cut(&hint, MAX_HINT_BYTES)),
            )
        }
    }
}
