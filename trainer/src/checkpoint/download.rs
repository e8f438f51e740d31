//! Requests to the hub. This is the only code in the trainer that uses the network, and the only
//! code that sends `HF_TOKEN`.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use coevo_core::service::progress::Progress;
use coevo_core::{Error, ErrorKind, Result};
use reqwest::Response;
use serde_json::Value;

use super::hub::{Hub, Repository};
use super::listing::ListedFile;
use crate::files::temporary_beside;

const ATTEMPTS: u32 = 3;
/// Each retry waits this much longer than the one before.
const RETRY_STEP: Duration = Duration::from_millis(300);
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
        let repository = &commit.name;
        tracing::info!(
            repository,
            file = file.path,
            bytes = file.size,
            "downloading"
        );
        let started = Instant::now();
        with_retries(|| self.download_once(commit, file, path, progress)).await?;
        let seconds = started.elapsed().as_secs_f64();
        tracing::info!(repository, file = file.path, seconds, "downloaded");
        Ok(())
    }

    async fn download_once(
        &self,
        commit: &Repository,
        file: &ListedFile,
        path: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let route = format!("{}/resolve/{}/{}", commit.name, commit.revision, file.path);
        let mut response = self.get(&route).await?;
        let unwritable = |error: std::io::Error| Error::unwritable(path, error);
        let mut partial = temporary_beside(path).map_err(unwritable)?;
        let label = format!("downloading {} (MB)", file.path);
        let show = |bytes: u64| {
            if file.size >= MIN_BAR_BYTES {
                progress.bar(&label, bytes / MB, file.size / MB);
            }
        };

        let mut received = 0;
        let receive = async {
            // A server that sends more than the listed size is not allowed to fill the disk.
            while received <= file.size
                && let Some(bytes) = response.chunk().await.map_err(transport_error)?
            {
                partial.write_all(&bytes).map_err(unwritable)?;
                received += bytes.len() as u64;
                show(received);
            }
            Ok::<_, Error>(())
        };
        let result = receive.await;
        if received < file.size {
            // A bar goes away only when it is full.
            show(file.size);
        }
        result?;

        if !file.matches(partial.path()).await? {
            let cause = format!("`{}` arrived with the wrong hash", file.path);
            return Err(outage(cause));
        }
        partial
            .persist(path)
            .map_err(|error| unwritable(error.into()))?;
        Ok(())
    }

    pub(super) async fn get_json(&self, route: &str) -> Result<Value> {
        let attempt = || async { self.get(route).await?.json().await.map_err(transport_error) };
        with_retries(attempt).await
    }

    async fn get(&self, route: &str) -> Result<Response> {
        if self.offline {
            return Err(
                Error::input("it is not in the cache, and `HF_HUB_OFFLINE` is set")
                    .hint("unset the variable, or name a checkpoint folder"),
            );
        }
        // This fails only where a provider is installed already.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with no CMake"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(READ_TIMEOUT)
            .build()
            .map_err(transport_error)?;
        let mut request = client.get(format!("{}/{route}", self.endpoint.trim_end_matches('/')));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(transport_error)?;
        let status = response.status();
        // The rest of the final URL is left out, because a redirect's query holds a signature.
        let host = response.url().host_str();
        tracing::debug!(host, route, status = status.as_u16(), "hub request");
        let cause = format!("the hub answered {status}");
        match status.as_u16() {
            200..300 => Ok(response),
            401 | 403 | 404 => Err(Error::input(cause).hint(
                "check the name and the revision; a gated or private model needs `HF_TOKEN`",
            )),
            _ => Err(outage(cause)),
        }
    }
}

/// Calls `attempt` until it ends in something other than an outage, at most [`ATTEMPTS`] times.
async fn with_retries<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    for failures in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.kind == ErrorKind::Outage => {
                let wait = failures * RETRY_STEP;
                let wait_seconds = wait.as_secs_f64();
                tracing::info!(wait_seconds, cause = error.cause, "retrying a hub request");
                tokio::time::sleep(wait).await;
            }
            result => return result,
        }
    }
    attempt().await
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
