//! One HTTP exchange: no redirect, no retry, and a reply of bounded size.

use std::error::Error as _;
use std::net::IpAddr;
use std::time::{Duration, Instant, SystemTime};

use coevo_core::{Error, Result, json};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, Url};
use serde_json::Value;

use crate::failure::{Failure, Fault};
use crate::stream::Stream;
use crate::target::Target;
use crate::{flow, retry};

const MAX_REPLY_MIB: usize = 32;
/// A stream wraps each token in some hundred bytes.
const MAX_STREAM_MIB: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// A client that sends `target`'s key and headers with every request.
pub fn client(target: &Target) -> Result<Client> {
    let unusable = |cause: String| {
        let name = target.name();
        Error::outage(format!("cannot set up a client for `{name}`: {cause}"))
    };
    let mut headers = HeaderMap::new();
    for &(name, value) in target.protocol.headers() {
        headers.insert(name, HeaderValue::from_static(value));
    }
    let credentials = target.credentials.clone()?;
    if let Some(key) = &credentials.key {
        let header = target.protocol.key_header();
        let value = key
            .header(header.prefix)
            .map_err(|error| unusable(error.to_string()))?;
        headers.insert(header.name, value);
    }
    headers.extend(target.headers.clone());
    for (name, secret) in credentials.headers {
        let value = secret
            .header("")
            .map_err(|error| unusable(error.to_string()))?;
        headers.insert(name, value);
    }
    client_builder(&target.base)
        .default_headers(headers)
        .pool_max_idle_per_host(flow::most_connections() / 2)
        .build()
        .map_err(|error| unusable(root_cause(&error)).hint("install the system's CA certificates"))
}

/// The start of a client for `base`, which follows no redirect and repeats no request.
pub fn client_builder(base: &Url) -> ClientBuilder {
    // This fails only where a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but it builds far faster than aws-lc"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(concat!("coevo/", env!("CARGO_PKG_VERSION")))
        // A redirect could carry the key to another host.
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT);
    if is_loopback(base) {
        builder = builder.no_proxy();
    }
    if base.scheme() == "http" {
        // Loading no certificates lets plain HTTP work on a machine that has none.
        builder = builder.tls_certs_only([]);
    }
    builder
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

/// Sends `request` to `target`, logs the attempt, and returns the JSON of a successful response.
/// A stream is put together into the JSON of a whole reply.
pub async fn send(
    target: &Target,
    request: RequestBuilder,
    timeout: Duration,
) -> Result<Value, Failure> {
    let (client, request) = request.timeout(timeout).build_split();
    let request = request.map_err(|error| transport_failure(&error, timeout))?;
    let url = request.url().clone();
    let started = Instant::now();
    let mut status = None;
    let result = match client.execute(request).await {
        Ok(response) => {
            status = Some(response.status().as_u16());
            receive(target, response, timeout).await
        }
        Err(error) => Err(transport_failure(&error, timeout)),
    };
    tracing::debug!(
        model = target.name(),
        host = target.scrubbed(url.host_str().unwrap_or_default()),
        port = url.port(),
        path = target.scrubbed(url.path()),
        status,
        failure = result.as_ref().err().map(|why| why.for_log(target)),
        seconds = started.elapsed().as_secs_f64(),
        "endpoint attempt"
    );
    result
}

async fn receive(target: &Target, response: Response, timeout: Duration) -> Result<Value, Failure> {
    let status = response.status();
    let headers = response.headers().clone();
    let content_type = headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes);
    let is_stream = content_type.is_some_and(|name| name.starts_with(b"text/event-stream"));
    if status.is_success() && is_stream {
        return read_stream(target, response, timeout).await;
    }
    let body = read_whole(response, timeout, MAX_REPLY_MIB).await?;
    if status.is_success() {
        return json::parse(&body).map_err(|_| Failure::garbled(&body));
    }
    let retry_after = retry::asked_wait(&headers, SystemTime::now());
    Err(Failure {
        should_retry: retry::asked_to_retry(&headers),
        ..Failure::of_status(status.as_u16(), &body, retry_after)
    })
}

pub async fn read_whole(
    mut response: Response,
    timeout: Duration,
    most_mib: usize,
) -> Result<String, Failure> {
    let broken = |error| transport_failure(&error, timeout);
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        check_size(body.len() + chunk.len(), most_mib)?;
        body.extend_from_slice(&chunk);
    }
    Ok(String::from_utf8_lossy(&body).into_owned())
}

async fn read_stream(
    target: &Target,
    mut response: Response,
    timeout: Duration,
) -> Result<Value, Failure> {
    let broken = |error| transport_failure(&error, timeout);
    let mut stream = Stream::new(target.protocol.stream_decoder());
    let mut bytes = 0;
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        bytes += chunk.len();
        check_size(bytes, MAX_STREAM_MIB)?;
        if let Some(whole) = stream.push(&chunk)? {
            check_size(whole.to_string().len(), MAX_REPLY_MIB)?;
            return Ok(whole);
        }
    }
    stream.finish()
}

fn check_size(bytes: usize, most_mib: usize) -> Result<(), Failure> {
    if bytes <= most_mib << 20 {
        return Ok(());
    }
    let message = format!("its reply is larger than {most_mib} MiB");
    Err(Failure::new(Fault::Oversized, message))
}

pub fn transport_failure(error: &reqwest::Error, timeout: Duration) -> Failure {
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

pub fn root_cause(error: &reqwest::Error) -> String {
    let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
    root.map_or_else(|| error.to_string(), ToString::to_string)
}
