//! The page's server. It only reads, and answers only requests that are addressed to this machine.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use coevo_core::service::journal::Journal;
use coevo_core::{Error, ErrorKind, Result};
use coevo_journal::Store;
use coevo_run::items::Items;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::net::TcpListener;

use crate::exchanges::Prompts;
use crate::overview::{self, Overview, Seen};
use crate::page::{self, Delivery};
use crate::runs::{self, Runs};
use crate::{Json, candidate, to_json, verdicts};

/// The names by which a browser reaches this machine itself.
const LOOPBACK_NAMES: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];
/// These keep what is sent out of caches, and out of other sites' pages.
const PRIVACY_HEADERS: [(&str, &str); 4] = [
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
];

/// The query of a request. Each route reads the fields that it needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    /// The run's name.
    run: String,
    /// The run's stamp when the page last asked.
    stamp: String,
    /// A candidate's id.
    id: u64,
    /// A harness's hash.
    sha256: String,
    /// An item's index in the run's list.
    item: Option<usize>,
}

/// What a run has gained since the page last asked.
#[derive(Serialize)]
struct News {
    stamp: String,
    created: String,
    head: Value,
    overview: Overview,
}

/// Serves the page for the run in `folder`, or for the runs under it, until the future is dropped.
pub async fn serve(listener: TcpListener, folder: &Path) -> Result<()> {
    axum::serve(listener, routes(folder))
        .await
        .map_err(|e| Error::outage(format!("the server failed: {e}")))
}

fn routes(root: &Path) -> Router {
    let policy = format!(
        "{}; frame-ancestors 'none'",
        page::security_policy(Delivery::Served)
    );
    let policy =
        HeaderValue::try_from(policy).unwrap_or(HeaderValue::from_static("default-src 'none'"));
    Router::new()
        .route(
            "/",
            get(async || Html(page::start(Delivery::Served) + page::END)),
        )
        .route("/api/runs", get(get_runs))
        .route("/api/comparisons", get(get_comparisons))
        .route("/api/news", get(get_news))
        .route("/api/candidate", get(get_candidate))
        .route("/api/verdicts", get(get_verdicts))
        .with_state(Arc::new(Runs::under(root)))
        .layer(middleware::from_fn(refuse_other_hosts))
        .layer(middleware::from_fn_with_state(policy, add_headers))
        .layer(middleware::from_fn(log_request))
}

async fn get_runs(State(runs): State<Arc<Runs>>) -> Response {
    respond(move || to_json(&runs.list())).await
}

async fn get_comparisons(State(runs): State<Arc<Runs>>) -> Response {
    respond(move || to_json(&runs.comparisons())).await
}

/// The [`News`] of a run, or null if it has not changed.
async fn get_news(
    State(runs): State<Arc<Runs>>,
    Query(query): Query<Parameters>,
    Query(seen): Query<Seen>,
) -> Response {
    respond(move || {
        let folder = runs.folder(&query.run)?;
        let stamp = runs::stamp(&folder);
        if stamp == query.stamp {
            return to_json(&Value::Null);
        }
        let head = runs.head(&folder, &stamp)?;
        let overview = overview::read(&Store::read_only(&folder)?, seen, Prompts::Shown)?;
        to_json(&News {
            stamp,
            created: runs::creation_time(&folder),
            head,
            overview,
        })
    })
    .await
}

async fn get_candidate(State(runs): State<Arc<Runs>>, Query(query): Query<Parameters>) -> Response {
    respond(move || {
        let journal: &dyn Journal = &Store::read_only(&runs.folder(&query.run)?)?;
        match journal.get(&query.id.to_string())? {
            Some(stored) => candidate::read(journal, &stored, Prompts::Shown),
            None => Err(Error::input(format!("there is no candidate {}", query.id))),
        }
    })
    .await
}

async fn get_verdicts(State(runs): State<Arc<Runs>>, Query(query): Query<Parameters>) -> Response {
    respond(move || {
        let journal = Store::read_only(&runs.folder(&query.run)?)?;
        let wanted = query
            .item
            .map_or(0..usize::MAX, |item| item..item.saturating_add(1));
        to_json(&verdicts::read(
            &journal,
            &Items::load(&journal)?,
            &query.sha256,
            wanted,
            Prompts::Shown,
        )?)
    })
    .await
}

/// Runs `read` on a thread that may block, and sends its JSON or its error.
async fn respond(read: impl FnOnce() -> Result<Json> + Send + 'static) -> Response {
    let answer = tokio::task::spawn_blocking(read)
        .await
        .unwrap_or_else(|e| Err(e.into()));
    match answer {
        Ok(json) => {
            let body = Box::<str>::from(json).into_string();
            ([(header::CONTENT_TYPE, "application/json")], body).into_response()
        }
        Err(error) if error.kind == ErrorKind::Input => {
            (StatusCode::NOT_FOUND, error.cause).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.cause).into_response(),
    }
}

/// Another site can point its own name at this machine, and its pages could then read the answers.
/// Their requests still carry that name, and are refused.
async fn refuse_other_hosts(request: Request, next: Next) -> Response {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok());
    if host.is_some_and(is_loopback) {
        return next.run(request).await;
    }
    (
        StatusCode::FORBIDDEN,
        "open this page as `localhost` or `127.0.0.1`",
    )
        .into_response()
}

/// Whether `host` names this machine. Any port will do, because a tunnel may have another.
fn is_loopback(host: &str) -> bool {
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    LOOPBACK_NAMES
        .iter()
        .any(|own| own.eq_ignore_ascii_case(name))
}

async fn add_headers(State(policy): State<HeaderValue>, request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, policy);
    for (name, value) in PRIVACY_HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn log_request(request: Request, next: Next) -> Response {
    let started = Instant::now();
    let path = request.uri().path().to_owned();
    let response = next.run(request).await;
    tracing::debug!(
        path,
        status = response.status().as_u16(),
        milliseconds = started.elapsed().as_millis(),
        "the viewer answered a request"
    );
    response
}

#[cfg(test)]
mod tests {
    use super::is_loopback;

    #[test]
    fn only_this_machines_own_names_pass() {
        for host in ["127.0.0.1:7310", "LocalHost", "[::1]:80", "[::1]"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in [
            "",
            "a.test",
            "localhost.a.test:7310",
            "127.0.0.1.a.test",
            "localhost:1@a.test",
            "0.0.0.0",
        ] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
