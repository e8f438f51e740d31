//! One HTTP exchange: no redirect, no retry, and a reply of bounded size.

use std::error::Error as _;
use std::time::{Duration, Instant, SystemTime};

use coevo_core::{Error, Result};
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, RequestBuilder, StatusCode};

use crate::failure::{Failure, Fault};
use crate::retry;
use crate::target::Target;

const MAX_REPLY_MIB: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

struct Response {
    status: StatusCode,
    headers: HeaderMap,
    body: String,
}

/// A client that sends `target`'s key with every request.
pub fn client(target: &Target) -> Result<Client> {
    let unusable = |cause: String| {
        let name = target.name();
        Error::outage(format!("cannot set up a client for `{name}`: {cause}"))
    };
    let mut headers = HeaderMap::new();
    for &(name, value) in target.protocol.headers() {
        headers.insert(name, HeaderValue::from_static(value));
    }
    if let Some(key) = target.key.clone()? {
        let header = target.protocol.key_header();
        let value = key
            .header(&header)
            .map_err(|error| unusable(error.to_string()))?;
        headers.insert(header.name, value);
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
        // A redirect could carry the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT);
    if target.is_loopback() {
        builder = builder.no_proxy();
    }
    if target.base.scheme() == "http" {
        // Loading no certificates lets plain HTTP work on a machine that has none.
        builder = builder.tls_certs_only([]);
    }
    builder
        .build()
        .map_err(|error| unusable(root_cause(&error)).hint("install the system's CA certificates"))
}

/// Sends `request` to `target`, logs the attempt, and returns the body of a successful response.
pub async fn send(
    target: &Target,
    request: RequestBuilder,
    timeout: Duration,
) -> Result<String, Failure> {
    let (client, request) = request.timeout(timeout).build_split();
    let request = request.map_err(|error| transport_failure(&error, timeout))?;
    let url = request.url().clone();
    let started = Instant::now();
    let result = exchange(&client, request, timeout).await;
    tracing::debug!(
        model = target.name(),
        host = target.scrubbed(url.host_str().unwrap_or_default()),
        port = url.port(),
        path = target.scrubbed(url.path()),
        status = result.as_ref().ok().map(|reply| reply.status.as_u16()),
        failure = result.as_ref().err().map(|why| why.for_log(target)),
        seconds = started.elapsed().as_secs_f64(),
        "endpoint attempt"
    );

    let response = result?;
    if response.status.is_success() {
        return Ok(response.body);
    }
    let status = response.status.as_u16();
    let retry_after = retry::asked_wait(&response.headers, SystemTime::now());
    let failure = target
        .protocol
        .decode_error(status, &response.body, retry_after.is_some());
    Err(Failure {
        retry_after,
        should_retry: retry::asked_to_retry(&response.headers),
        ..failure
    })
}

async fn exchange(
    client: &Client,
    request: reqwest::Request,
    timeout: Duration,
) -> Result<Response, Failure> {
    let broken = |error| transport_failure(&error, timeout);
    let mut response = client.execute(request).await.map_err(broken)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        if body.len() + chunk.len() > MAX_REPLY_MIB << 20 {
            let message = format!("its reply is larger than {MAX_REPLY_MIB} MiB");
            return Err(Failure::new(Fault::Oversized, message));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Response {
        status: response.status(),
        headers: std::mem::take(response.headers_mut()),
        body: String::from_utf8_lossy(&body).into_owned(),
    })
}

fn transport_failure(error: &reqwest::Error, timeout: Duration) -> Failure {
    if error.is_connect() {
        let message = format!("cannot connect: {}", root_cause(error));
        Failure::new(Fault::Unreachable, message)
    } else if error.is_timeout() {
        let message = format!("no reply in {} seconds", timeout.as_secs_f64());
        Failure::new(Fault::Timeout, message)
    } else {
        Failure::new(Fault::Transient, root_cause(error))
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}
