//! Downloads from Hugging Face, into the cache that its own tools use.
//!
//! Every file is checked against its commit's list of hashes, when it arrives and at each load.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::{
    CONFIG, Checkpoint, SMALL_FILES, digest, read_config, read_json, shards, write_atomically,
};

const ATTEMPTS: u32 = 3;

/// The default model, whose commit and hashes are part of coevo.
#[derive(Deserialize)]
struct Pinned {
    repository: String,
    commit: String,
    files: Vec<File>,
    config: Value,
}

static PINNED: LazyLock<Pinned> = LazyLock::new(|| {
    serde_json::from_str(include_str!("pinned.json")).expect("pinned.json is well formed")
});

/// An entry of the hub's listing of a commit.
#[derive(Clone, Serialize, Deserialize)]
struct File {
    path: String,
    #[serde(default)]
    size: u64,
    /// Git's SHA-1 of the blob.
    oid: String,
    lfs: Option<Large>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Large {
    /// The SHA-256 of the content.
    oid: String,
}

impl File {
    fn hash(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |large| &large.oid)
    }

    async fn matches(&self, path: &Path) -> Result<bool> {
        let (path, large, header) = (
            path.to_owned(),
            self.lfs.is_some(),
            format!("blob {}\0", self.size),
        );
        let found = move || {
            if large {
                digest(&path, Sha256::new())
            } else {
                digest(&path, Sha1::new_with_prefix(header))
            }
        };
        Ok(tokio::task::spawn_blocking(found).await?? == self.hash())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    pub name: String,
    pub revision: String,
}

impl Repository {
    pub fn new(name: String, revision: Option<String>) -> Self {
        let usual = if name == PINNED.repository {
            &PINNED.commit
        } else {
            "main"
        };
        Self {
            revision: revision.unwrap_or_else(|| usual.into()),
            name,
        }
    }

    pub fn known_config(&self) -> Option<Value> {
        (self.name == PINNED.repository).then(|| PINNED.config.clone())
    }
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
}

impl Hub {
    pub fn from_environment() -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
        let caches =
            caches.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
        let home = variable("HF_HOME").map_or_else(|| caches.join("huggingface"), PathBuf::from);
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from),
            token: variable("HF_TOKEN"),
            offline: variable("HF_HUB_OFFLINE")
                .is_some_and(|on| ["1", "on", "yes", "true"].contains(&&*on.to_lowercase())),
        }
    }

    fn root(&self, repository: &Repository) -> PathBuf {
        self.cache
            .join(format!("models--{}", repository.name.replace('/', "--")))
    }

    fn known_commit(&self, repository: &Repository) -> Option<String> {
        let named = || {
            std::fs::read_to_string(
                self.root(repository)
                    .join("refs")
                    .join(&repository.revision),
            )
            .ok()
        };
        Some(repository.revision.clone())
            .filter(|r| is_commit(r))
            .or_else(named)
            .filter(|commit| is_commit(commit))
    }

    /// The revision's folder in the cache, where its commit is known with no network.
    pub fn snapshot(&self, repository: &Repository) -> Option<PathBuf> {
        Some(
            self.root(repository)
                .join("snapshots")
                .join(self.known_commit(repository)?),
        )
    }

    pub async fn fetch(
        &self,
        repository: &Repository,
        progress: &dyn Progress,
    ) -> Result<Checkpoint> {
        let fetch = async {
            let commit = Repository {
                name: repository.name.clone(),
                revision: self.commit(repository).await?,
            };
            let (files, folder) = (
                self.files(&commit).await?,
                self.root(&commit).join("snapshots").join(&commit.revision),
            );
            let listed = |name: &str| {
                files.iter().find(|file| file.path == name).ok_or_else(|| {
                    Error::input(format!("it has no `{name}`"))
                        .hint("name a model with safetensors weights")
                })
            };
            // The configuration comes first, so that nothing large is fetched for a model that cannot run.
            self.obtain(&commit, listed(CONFIG)?, &folder, progress)
                .await?;
            read_config(&folder)?;
            for file in SMALL_FILES
                .into_iter()
                .filter(|name| *name != CONFIG)
                .flat_map(listed)
                .collect::<Vec<_>>()
            {
                self.obtain(&commit, file, &folder, progress).await?;
            }
            for shard in shards(&folder)? {
                self.obtain(&commit, listed(&shard)?, &folder, progress)
                    .await?;
            }
            // The listing is kept only now that it has proved right. A cache that cannot be written still serves.
            if !self.kept_listing(&commit).exists() {
                let _ = write_atomically(
                    &self.kept_listing(&commit),
                    json!(files).to_string().as_bytes(),
                );
            }
            Ok(Checkpoint {
                folder,
                revision: commit.revision,
            })
        };
        fetch
            .await
            .map_err(|error: Error| error.context(format!("cannot get `hf/{}`", repository.name)))
    }

    /// A branch keeps the commit that it had when it was first fetched, so runs repeat and resume.
    async fn commit(&self, repository: &Repository) -> Result<String> {
        if let Some(commit) = self.known_commit(repository) {
            return Ok(commit);
        }
        let Repository { name, revision } = repository;
        let about = self
            .json(&format!(
                "api/models/{name}/revision/{}",
                revision.replace('/', "%2F")
            ))
            .await?;
        let commit = about["sha"]
            .as_str()
            .filter(|sha| is_commit(sha))
            .ok_or_else(|| outage("the hub named no commit"))?;
        write_atomically(
            &self.root(repository).join("refs").join(revision),
            commit.as_bytes(),
        )?;
        Ok(commit.into())
    }

    async fn files(&self, commit: &Repository) -> Result<Vec<File>> {
        let Repository { name, revision } = commit;
        if (name, revision) == (&PINNED.repository, &PINNED.commit) {
            return Ok(PINNED.files.clone());
        }
        if let Some(files) = read_json(&self.kept_listing(commit))
            .ok()
            .and_then(|json| serde_json::from_value(json).ok())
        {
            return Ok(files);
        }
        let listing = self
            .json(&format!("api/models/{name}/tree/{revision}"))
            .await?;
        Vec::deserialize(listing)
            .map_err(|error| outage(format!("the hub's listing is malformed: {error}")))
    }

    fn kept_listing(&self, commit: &Repository) -> PathBuf {
        self.root(commit)
            .join("coevo")
            .join(format!("{}.json", commit.revision))
    }

    /// Has `file` in `folder`, with the right content.
    async fn obtain(
        &self,
        commit: &Repository,
        file: &File,
        folder: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let path = folder.join(&file.path);
        if !path.exists() {
            return retried(|| self.download(commit, file, &path, progress)).await;
        } else if file.matches(&path).await? {
            return Ok(());
        }
        Err(Error::input(format!(
            "`{}` differs from the file of commit {}",
            path.display(),
            commit.revision
        ))
        .hint("delete it, and it will be downloaded again"))
    }

    async fn download(
        &self,
        commit: &Repository,
        file: &File,
        path: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let mut response = self
            .get(&format!(
                "{}/resolve/{}/{}",
                commit.name, commit.revision, file.path
            ))
            .await?;
        let unwritable = |error: std::io::Error| Error::unwritable(path, error);
        let mut partial = super::temporary_beside(path).map_err(unwritable)?;
        let (label, mut done) = (format!("downloading {} (MB)", file.path), 0);
        let show = |done: u64| {
            (file.size >= 10_000_000)
                .then(|| progress.bar(&label, done / 1_000_000, file.size / 1_000_000))
        };
        let received = async {
            while let Some(bytes) = response
                .chunk()
                .await
                .map_err(unreachable)?
                .filter(|_| done <= file.size)
            {
                partial.write_all(&bytes).map_err(unwritable)?;
                done += bytes.len() as u64;
                show(done);
            }
            Ok::<_, Error>(())
        };
        let received = received.await;
        if done < file.size {
            show(file.size);
        }
        received?;
        if !file.matches(partial.path()).await? {
            return Err(outage(format!(
                "`{}` arrived with the wrong hash",
                file.path
            )));
        }
        partial
            .persist(path)
            .map(drop)
            .map_err(|error| unwritable(error.into()))
    }

    async fn json(&self, path: &str) -> Result<Value> {
        retried(|| async { self.get(path).await?.json().await.map_err(unreachable) }).await
    }

    async fn get(&self, path: &str) -> Result<reqwest::Response> {
        if self.offline {
            return Err(
                Error::input("it is not in the cache, and `HF_HUB_OFFLINE` is set")
                    .hint("unset the variable, or name a checkpoint folder"),
            );
        }
        // Fails only when a provider is already installed.
        #[allow(
            deprecated,
            reason = "ring lacks post-quantum key exchange, but builds with no CMake"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder().connect_timeout(Duration::from_secs(15));
        let client = client
            .read_timeout(Duration::from_secs(300))
            .build()
            .map_err(unreachable)?;
        let mut request = client.get(format!("{}/{path}", self.endpoint.trim_end_matches('/')));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(unreachable)?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status if matches!(status.as_u16(), 401 | 403 | 404) => Err(Error::input(format!(
                "the hub answered {status}"
            ))
            .hint("check the name and the revision; a gated or private model needs `HF_TOKEN`")),
            status => Err(outage(format!("the hub answered {status}"))),
        }
    }
}

async fn retried<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    for failures in 1..ATTEMPTS {
        match attempt().await {
            Err(error) if error.kind == ErrorKind::Outage => {
                tokio::time::sleep(failures * Duration::from_millis(300)).await
            }
            result => return result,
        }
    }
    attempt().await
}

fn outage(cause: impl Into<String>) -> Error {
    Error::outage(cause).hint("check the network and try again, or name a checkpoint folder")
}

fn unreachable(error: reqwest::Error) -> Error {
    let host = error
        .url()
        .and_then(|url| url.host_str())
        .unwrap_or("the hub");
    let deepest = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
        error.source()
    })
    .last();
    outage(format!(
        "the download from {host} failed: {}",
        deepest.map(ToString::to_string).unwrap_or_default()
    ))
}
