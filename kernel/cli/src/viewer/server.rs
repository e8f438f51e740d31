//! The page's server. It only reads, and answers only requests that are addressed to this machine.

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Query, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use coevo_core::service::journal::Journal;
use coevo_core::{Error, ErrorKind, Result};
use coevo_journal::Store;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::folder::{self, Runs};
use super::overview::{self, Overview, Seen};
use super::page::{self, Data};
use super::verdicts::Items;
use super::{Json, candidate, json};

/// What a route may be asked. Each reads the fields that it needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Question {
    run: String,
    stamp: String,
    id: u64,
    sha256: String,
    item: Option<usize>,
}

#[derive(Serialize)]
struct News {
    stamp: String,
    birth: String,
    head: Value,
    overview: Overview,
}

/// The routes for the run in `root`, or for the runs under it.
pub fn routes(root: &Path) -> Router {
    let policy = format!("{}; frame-ancestors 'none'", page::policy(Data::Served));
    let policy =
        HeaderValue::try_from(policy).unwrap_or(HeaderValue::from_static("default-src 'none'"));
    let ask = |work: fn(&Runs, Question, Seen) -> Result<Json>| {
        get(
            move |State(runs): State<Arc<Runs>>, Query(question), Query(seen)| async move {
                respond(
                    tokio::task::spawn_blocking(move || work(&runs, question, seen))
                        .await
                        .unwrap_or_else(|e| Err(e.into())),
                )
            },
        )
    };
    Router::new()
        .route(
            "/",
            get(async || Html(page::start(Data::Served) + page::END)),
        )
        .route("/api/runs", ask(|runs, _, _| json(&runs.list())))
        .route("/api/news", ask(news))
        .route("/api/candidate", ask(candidate))
        .route("/api/verdicts", ask(verdicts))
        .with_state(Arc::new(Runs::under(root)))
        .layer(middleware::from_fn_with_state(policy, guard))
}

/// What a run has gained since the page last asked, or null if it has not changed.
fn news(runs: &Runs, question: Question, seen: Seen) -> Result<Json> {
    let folder = runs.folder(&question.run)?;
    let stamp = folder::stamp(&folder);
    if stamp == question.stamp {
        return json(&());
    }
    let head = runs.head(&folder, &stamp)?;
    let overview = overview::read(&Store::read_only(&folder)?, seen)?;
    json(&News {
        stamp,
        birth: folder::birth(&folder),
        head,
        overview,
    })
}

fn candidate(runs: &Runs, Question { run, id, .. }: Question, _: Seen) -> Result<Json> {
    let journal: &dyn Journal = &Store::read_only(&runs.folder(&run)?)?;
    let stored = journal
        .get(&id.to_string())?
        .ok_or_else(|| Error::input(format!("there is no candidate {id}")))?;
    candidate::read(journal, &stored)
}

fn verdicts(
    runs: &Runs,
    Question {
        run, sha256, item, ..
    }: Question,
    _: Seen,
) -> Result<Json> {
    let journal = &Store::read_only(&runs.folder(&run)?)?;
    Items::load(journal)?.verdicts(journal, &sha256, item)
}

fn respond(answer: Result<Json>) -> Response {
    match answer {
        Ok(json) => (
            [(header::CONTENT_TYPE, "application/json")],
            String::from(Box::<str>::from(json)),
        )
            .into_response(),
        Err(error) if error.kind == ErrorKind::Input => {
            (StatusCode::NOT_FOUND, error.cause).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.cause).into_response(),
    }
}

/// Refuses another site's name that has been pointed at this machine, and keeps other sites' pages
/// from loading what is sent.
async fn guard(State(policy): State<HeaderValue>, request: Request, next: Next) -> Response {
    let host = request
        .headers()
        .get(header::HOST)
        .and_then(|host| host.to_str().ok());
    let mut response = match host.is_some_and(is_loopback) {
        true => next.run(request).await,
        false => (
            StatusCode::FORBIDDEN,
            "open this page as `localhost` or `127.0.0.1`",
        )
            .into_response(),
    };
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_SECURITY_POLICY, policy);
    for (name, value) in [
        ("cache-control", "no-store"),
        ("cross-origin-resource-policy", "same-origin"),
        ("referrer-policy", "no-referrer"),
        ("x-content-type-options", "nosniff"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Any port will do, because a tunnel may have another.
fn is_loopback(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"]
        .iter()
        .any(|own| own.eq_ignore_ascii_case(name))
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
