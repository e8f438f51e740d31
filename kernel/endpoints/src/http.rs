//! One HTTP exchange: no redirect, no retry, and a bounded reply.

use std::error::Error as _;
use std::time::{Duration, SystemTime};

use coevo_core::{Error, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder};

use crate::failure::{Failure, Fault};
use crate::server::Server;
use crate::target::Target;
use crate::{anthropic, retry};

const MOST_MEBIBYTES: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// A client that sends `target`'s key.
pub fn client(target: &Target) -> Result<Client> {
    let unusable = |cause: String| {
        Error::outage(format!(
            "cannot set up a client for `{}`: {cause}",
            target.name()
        ))
    };
    let is_anthropic = target.server == Server::Anthropic;
    let mut headers = HeaderMap::new();
    if is_anthropic {
        headers.insert(
            "anthropic-version",
            HeaderValue::from_static(anthropic::VERSION),
        );
    }
    if let Some(key) = target.key.clone()? {
        let (name, value) = match is_anthropic {
            true => (HeaderName::from_static("x-api-key"), key.secret),
            false => (AUTHORIZATION, format!("Bearer {}", key.secret)),
        };
        let mut value =
            HeaderValue::try_from(value).map_err(|error| unusable(error.to_string()))?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }

    // This fails only where a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it builds far faster than aws-lc"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("coevo/", env!("CARGO_PKG_VERSION")))
        .default_headers(headers)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT);
    if target.is_loopback() {
        builder = builder.no_proxy();
    }
    if target.base.scheme() == "http" {
        // Plain HTTP works on a machine with no certificates.
        builder = builder.tls_certs_only([]);
    }
    builder
        .build()
        .map_err(|error| unusable(root_cause(&error)).hint("install the system's CA certificates"))
}

/// Sends `request`, and gives the body of a successful response.
pub async fn send(request: RequestBuilder, timeout: Duration) -> Result<String, Failure> {
    let broken = |error: reqwest::Error| match error {
        _ if error.is_connect() => Failure::new(
            Fault::Unreachable,
            format!("cannot connect: {}", root_cause(&error)),
        ),
        _ if error.is_timeout() => Failure::new(
            Fault::Slow,
            format!("no reply in {} seconds", timeout.as_secs_f64()),
        ),
        _ => Failure::new(Fault::Passing, root_cause(&error)),
    };
    let mut response = request.timeout(timeout).send().await.map_err(broken)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > MOST_MEBIBYTES << 20 {
            return Err(Failure::new(
                Fault::Oversized,
                format!("its reply is larger than {MOST_MEBIBYTES} MiB"),
            ));
        }
        body.extend_from_slice(&chunk);
    }
    let body = String::from_utf8_lossy(&body).into_owned();
    if response.status().is_success() {
        return Ok(body);
    }
    let headers = response.headers();
    Err(Failure {
        should_retry: headers
            .get("x-should-retry")
            .and_then(|value| value.to_str().ok()?.parse().ok()),
        ..Failure::of_status(
            response.status().as_u16(),
            &body,
            retry::asked_wait(headers, SystemTime::now()),
        )
    })
}

fn root_cause(error: &reqwest::Error) -> String {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}
