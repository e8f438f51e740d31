//! Checking an endpoint by its list of models, which costs nothing.

use std::time::Duration;

use coevo_core::{Error, Result, text};
use serde_json::Value;

use crate::failure::Failure;
use crate::http;
use crate::server::Server;
use crate::target::Target;

const TIMEOUT: Duration = Duration::from_secs(15);

/// A sentence on what works.
pub async fn examine(target: &Target) -> Result<String> {
    let client = http::client(target)?;
    let get = |route| http::send(client.get(target.url(route)), TIMEOUT);
    let failed = |failure: Failure| failure.into_error(target, 1);
    if target.server == Server::OpenRouter {
        // Its list of models is public, and so says nothing of the key.
        get("key").await.map_err(failed)?;
    }
    let route = if target.server == Server::Anthropic {
        "models?limit=1000"
    } else {
        "models"
    };
    let mut list = match get(route).await {
        Ok(body) => serde_json::from_str(&body).map_err(|_| failed(Failure::garbled(&body)))?,
        // Not every server has the route.
        Err(Failure {
            status: Some(404 | 405 | 501),
            ..
        }) if target.url("").ends_with("/v1/") => Value::Null,
        Err(failure) => return Err(failed(failure)),
    };
    let key = target.key().inspect(|key| key.scrub_json(&mut list));
    let key = key.map_or("no key".into(), |key| {
        format!("the key in `{}`", key.variable)
    });
    Ok(format!(
        "{} answers with {key}, and {}",
        target.base,
        offer(target, &list["data"])?
    ))
}

/// What the server's `models` say of the one that is wanted.
fn offer(target: &Target, models: &Value) -> Result<String> {
    let Target { model, base, .. } = target;
    let ids: Vec<_> = models
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|model| model["id"].as_str())
        .collect();
    let owner = models[0]["owned_by"].as_str();
    let offer = match ids[..] {
        [] => "lists no models, so the name is unchecked".into(),
        _ if ids.iter().any(|id| is_listed_as(target, id)) => format!("lists `{model}`"),
        [only] if owner == Some("llamacpp") => {
            format!("serves `{}` under any name", text::printable(only))
        }
        _ => {
            let hint = text::printable(&text::suggest(model, ids));
            return Err(
                Error::input(format!("{base} does not list the model `{model}`"))
                    .hint(text::cut(&hint, 400)),
            );
        }
    };
    Ok(match (target.server, owner) {
        (Server::Generic, Some("llamacpp")) => {
            format!("{offer}; set `server = \"llama.cpp\"` for true prefill")
        }
        (Server::Generic, Some("vllm")) => {
            format!("{offer}; set `server = \"vllm\"` for true prefill")
        }
        _ => offer,
    })
}

fn is_listed_as(target: &Target, id: &str) -> bool {
    let model = target.model.as_str();
    let is_alias = match target.server {
        // An alias leaves out the date.
        Server::Anthropic => id
            .rsplit_once('-')
            .is_some_and(|(alias, date)| alias == model && date.len() == 8),
        Server::OpenRouter => model.split_once(':').is_some_and(|(plain, _)| plain == id),
        _ => id.trim_start_matches("models/").trim_end_matches(":latest") == model,
    };
    id == model || is_alias
}
