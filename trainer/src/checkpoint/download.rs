//! Requests to the hub. This is the only code in the trainer that uses the network, and the only
//! code that sends the hub's token.

use std::path::Path;
use std::time::{Duration, Instant};

use coevo_core::service::progress::Progress;
use coevo_core::{Error, ErrorKind, Result};
use reqwest::header::{CONTENT_RANGE, LOCATION, RANGE};
use reqwest::{Client, Response, StatusCode, Url, redirect};
use serde_json::Value;

use super::hub::{Hub, Repository};
use super::listing::ListedFile;
use super::partial::Partial;

const ATTEMPTS: u32 = 3;
/// Each retry waits this much longer than the one before.
const RETRY_STEP: Duration = Duration::from_millis(300);
const MAX_REDIRECTS: usize = 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const READ_TIMEOUT: Duration = Duration::from_secs(300);
const MB: u64 = 1_000_000;
/// A smaller file gets no progress bar.
const MIN_BAR_BYTES: u64 = 10 * MB;

impl Hub {
    /// Downloads `file` to `path`. Nothing appears there unless it has the listed hash.
    pub(super) async fn download(
        &self,
        commit: &Repository,
        file: &ListedFile,
        path: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        self.check_online()?;
        let mut partial = Partial::open(path, progress).await?;
        if path.exists() {
            // Another process has downloaded and checked it meanwhile.
            return Ok(());
        }
        let repository = &commit.name;
        tracing::info!(
            repository,
            file = file.path,
            bytes = file.size,
            resumed_at = partial.len,
            "downloading"
        );
        let started = Instant::now();
        let route = format!("{repository}/resolve/{}/{}", commit.revision, file.path);
        let mut retries = Retries::default();
        let mut furthest = partial.len;
        while let Err(error) = self.complete(&route, file, &mut partial, progress).await {
            // However often a connection breaks, a download that gets further each time will end.
            if partial.len > furthest {
                furthest = partial.len;
                retries = Retries::default();
            }
            retries.wait_after(error).await?;
        }
        partial.finish(path)?;
        let seconds = started.elapsed().as_secs_f64();
        tracing::info!(repository, file = file.path, seconds, "downloaded");
        Ok(())
    }

    /// Fetches what `partial` lacks of `file`, and checks the whole.
    async fn complete(
        &self,
        route: &str,
        file: &ListedFile,
        partial: &mut Partial,
        progress: &dyn Progress,
    ) -> Result<()> {
        if partial.len < file.size {
            let response = self.get_rest(route, partial).await?;
            receive(response, file, partial, progress).await?;
        }
        let whole = vec![(partial.path.clone(), file.algorithm())];
        if self.hashes.of_all(whole).await? != [file.hash()] {
            partial.clear()?;
            let cause = format!("`{}` arrived with the wrong hash", file.path);
            return Err(outage(cause));
        }
        Ok(())
    }

    /// A response whose body continues `partial`. From a server that cannot resume, it is the whole
    /// file, and `partial` is emptied.
    async fn get_rest(&self, route: &str, partial: &mut Partial) -> Result<Response> {
        let mut response = self.send(route, partial.len).await?;
        let range = response.headers().get(CONTENT_RANGE);
        let expected = format!("bytes {}-", partial.len);
        let continues =
            range.is_some_and(|range| range.as_bytes().starts_with(expected.as_bytes()));
        match response.status() {
            StatusCode::PARTIAL_CONTENT if continues => return Ok(response),
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                response = self.send(route, 0).await?;
            }
            _ => {}
        }
        let response = successful(response, route)?;
        partial.clear()?;
        Ok(response)
    }

    pub(super) async fn get_json(&self, route: &str) -> Result<Value> {
        let attempt = || async {
            let response = successful(self.send(route, 0).await?, route)?;
            response.json().await.map_err(transport_error)
        };
        let mut retries = Retries::default();
        loop {
            match attempt().await {
                Ok(json) => return Ok(json),
                Err(error) => retries.wait_after(error).await?,
            }
        }
    }

    fn check_online(&self) -> Result<()> {
        if self.offline {
            return Err(
                Error::input("it is not in the cache, and `HF_HUB_OFFLINE` is set")
                    .hint("unset the variable, or name a checkpoint folder"),
            );
        }
        Ok(())
    }

    /// Asks for `route` from the byte at `start`.
    ///
    /// Redirects are followed here, so that the token goes to the hub alone. Reqwest would send it
    /// to another host that redirects to itself.
    async fn send(&self, route: &str, start: u64) -> Result<Response> {
        self.check_online()?;
        let client = client()?;
        let mut url = self.url(route)?;
        let hub = url.origin();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = client.get(url.clone());
            if url.origin() == hub
                && let Some(token) = self.checked_token()?
            {
                request = request.bearer_auth(token);
            }
            if start > 0 {
                request = request.header(RANGE, format!("bytes={start}-"));
            }
            let response = request.send().await.map_err(transport_error)?;
            let status = response.status().as_u16();
            // The rest of the URL is left out, because a redirect's query holds a signature.
            tracing::debug!(host = url.host_str(), route, status, "hub request");
            match redirect_target(&url, &response) {
                Some(target) => url = target,
                None => return Ok(response),
            }
        }
        Err(outage(format!("the hub redirects `{route}` without end")))
    }

    fn url(&self, route: &str) -> Result<Url> {
        let endpoint = self.endpoint.trim_end_matches('/');
        Url::parse(&format!("{endpoint}/{route}")).map_err(|error| {
            Error::input(format!("`HF_ENDPOINT` is not a URL: {error}"))
                .hint("write it as `https://HOST`, or unset it")
        })
    }

    fn checked_token(&self) -> Result<Option<&str>> {
        let token = self.token.as_deref();
        if token.is_some_and(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::input("the hub's token is not a single word")
                .hint("correct `HF_TOKEN`, or log in again with `hf auth login`"));
        }
        Ok(token)
    }
}

fn client() -> Result<Client> {
    // This fails only where a provider is installed already.
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds with no CMake"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT)
        .redirect(redirect::Policy::none())
        .build()
        .map_err(transport_error)
}

/// Where the `response` to `url` points. A relative address keeps the user and password of `url`,
/// which the response's own URL has lost.
fn redirect_target(url: &Url, response: &Response) -> Option<Url> {
    if !response.status().is_redirection() {
        return None;
    }
    let location = response.headers().get(LOCATION)?.to_str().ok()?;
    url.join(location).ok()
}

fn successful(response: Response, route: &str) -> Result<Response> {
    let cause = format!("the hub answered {} for `{route}`", response.status());
    match response.status().as_u16() {
        200..300 => Ok(response),
        401 | 403 | 404 => Err(denied(cause)),
        _ => Err(outage(cause)),
    }
}

/// Adds the body of `response` to `partial`.
async fn receive(
    mut response: Response,
    file: &ListedFile,
    partial: &mut Partial,
    progress: &dyn Progress,
) -> Result<()> {
    let label = format!("downloading {} (MB)", file.path);
    let show = |bytes: u64| {
        if file.size >= MIN_BAR_BYTES {
            progress.bar(&label, bytes / MB, file.size / MB);
        }
    };
    let copy = async {
        // A server that sends more than the listed size is not allowed to fill the disk.
        while partial.len <= file.size
            && let Some(bytes) = response.chunk().await.map_err(transport_error)?
        {
            partial.append(&bytes)?;
            show(partial.len);
        }
        Ok(())
    };
    let result = copy.await;
    if partial.len < file.size {
        // A bar goes away only when it is full.
        show(file.size);
    }
    result
}

#[derive(Default)]
struct Retries {
    failures: u32,
}

impl Retries {
    /// Waits until it is time to try again. Returns `error` if it is not an outage, or if it ended
    /// the last of the [`ATTEMPTS`].
    async fn wait_after(&mut self, error: Error) -> Result<()> {
        self.failures += 1;
        if error.kind != ErrorKind::Outage || self.failures == ATTEMPTS {
            return Err(error);
        }
        let wait = self.failures * RETRY_STEP;
        let wait_seconds = wait.as_secs_f64();
        tracing::info!(wait_seconds, cause = error.cause, "retrying a hub request");
        tokio::time::sleep(wait).await;
        Ok(())
    }
}

pub(super) fn denied(cause: impl Into<String>) -> Error {
    Error::input(cause).hint(
        "check the name and the revision; a gated or private model needs a valid token, in \
         `HF_TOKEN` or from `hf auth login`",
    )
}

pub(super) fn outage(cause: impl Into<String>) -> Error {
    Error::outage(cause).hint("check the network and try again, or name a checkpoint folder")
}

/// Names the host and the root cause, and never the whole URL.
fn transport_error(error: reqwest::Error) -> Error {
    let host = error.url().and_then(|url| url.host_str());
    let host = host.unwrap_or("the hub").to_owned();
    let error = error.without_url();
    let mut root: &dyn std::error::Error = &error;
    while let Some(cause) = root.source() {
        root = cause;
    }
    outage(format!("the download from {host} failed: {root}"))
}
