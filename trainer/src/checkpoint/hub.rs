//! Models from the Hugging Face hub, kept in the cache that its own tools use.
//!
//! Every file is checked against its commit's list of hashes, when it arrives and at each load.

use std::path::{Path, PathBuf};

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::download::outage;
use super::listing::{ListedFile, PINNED};
use super::{CONFIG, Checkpoint, SMALL_FILES, read_config, shards};
use crate::files::{read_json, write_atomically};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// `ORG/NAME`
    pub name: String,
    /// A branch, a tag or a commit.
    pub revision: String,
}

impl Repository {
    pub fn new(name: String, revision: Option<String>) -> Self {
        let revision = match revision {
            Some(revision) => revision,
            None if name == PINNED.repository => PINNED.commit.clone(),
            None => "main".into(),
        };
        Self { name, revision }
    }

    /// The model's `config.json`, if this is the model that coevo has built in.
    pub fn built_in_config(&self) -> Option<&'static Value> {
        (self.name == PINNED.repository).then(|| &PINNED.config)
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
        let folder = |name| variable(name).map(PathBuf::from);
        let caches = folder("XDG_CACHE_HOME")
            .unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
        let home = folder("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let offline = variable("HF_HUB_OFFLINE").unwrap_or_default();
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: folder("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            token: variable("HF_TOKEN"),
            offline: matches!(&*offline.to_lowercase(), "1" | "on" | "yes" | "true"),
        }
    }

    /// The repository's folder in the cache.
    fn root(&self, repository: &Repository) -> PathBuf {
        let name = repository.name.replace('/', "--");
        self.cache.join(format!("models--{name}"))
    }

    /// The file that holds the commit of a branch or tag.
    fn ref_path(&self, repository: &Repository) -> PathBuf {
        self.root(repository)
            .join("refs")
            .join(&repository.revision)
    }

    /// Where coevo keeps a commit's listing, so that it can check the files with no network.
    fn listing_path(&self, commit: &Repository) -> PathBuf {
        let name = format!("{}.json", commit.revision);
        self.root(commit).join("coevo").join(name)
    }

    fn known_commit(&self, repository: &Repository) -> Option<String> {
        if is_commit(&repository.revision) {
            return Some(repository.revision.clone());
        }
        let commit = std::fs::read_to_string(self.ref_path(repository)).ok()?;
        is_commit(&commit).then_some(commit)
    }

    /// The revision's folder in the cache, if its commit is known with no network.
    pub fn snapshot(&self, repository: &Repository) -> Option<PathBuf> {
        let commit = self.known_commit(repository)?;
        Some(self.root(repository).join("snapshots").join(commit))
    }

    /// Downloads the files that the cache lacks, and checks those that it has.
    pub async fn fetch(
        &self,
        repository: &Repository,
        progress: &dyn Progress,
    ) -> Result<Checkpoint> {
        self.fetch_files(repository, progress)
            .await
            .map_err(|error| error.context(format!("cannot get `hf/{}`", repository.name)))
    }

    async fn fetch_files(
        &self,
        repository: &Repository,
        progress: &dyn Progress,
    ) -> Result<Checkpoint> {
        let commit = Repository {
            name: repository.name.clone(),
            revision: self.resolve(repository).await?,
        };
        let files = self.listing(&commit).await?;
        let folder = self.root(&commit).join("snapshots").join(&commit.revision);
        let listed = |name: &str| {
            files.iter().find(|file| file.path == name).ok_or_else(|| {
                Error::input(format!("it has no `{name}`"))
                    .hint("name a model with safetensors weights")
            })
        };

        // The configuration comes first, so that a model that cannot run costs no large download.
        self.obtain(&commit, listed(CONFIG)?, &folder, progress)
            .await?;
        read_config(&folder)?;
        for name in SMALL_FILES {
            if name != CONFIG
                && let Ok(file) = listed(name)
            {
                self.obtain(&commit, file, &folder, progress).await?;
            }
        }
        for shard in shards(&folder)? {
            self.obtain(&commit, listed(&shard)?, &folder, progress)
                .await?;
        }

        // The listing is kept only now that every file has matched it. A read-only cache is still
        // usable, so a failure to write it is no error.
        let listing_path = self.listing_path(&commit);
        if !listing_path.exists()
            && let Err(error) = write_atomically(&listing_path, json!(files).to_string().as_bytes())
        {
            tracing::debug!(cause = error.cause, "cannot keep the hub's listing");
        }
        Ok(Checkpoint {
            folder,
            revision: commit.revision,
        })
    }

    /// The revision's commit. A branch keeps the commit that it had when it was first fetched, so
    /// that runs repeat and resume.
    async fn resolve(&self, repository: &Repository) -> Result<String> {
        if let Some(commit) = self.known_commit(repository) {
            return Ok(commit);
        }
        let revision = repository.revision.replace('/', "%2F");
        let route = format!("api/models/{}/revision/{revision}", repository.name);
        let about = self.get_json(&route).await?;
        let Some(commit) = about["sha"].as_str().filter(|sha| is_commit(sha)) else {
            return Err(outage("the hub named no commit"));
        };
        write_atomically(&self.ref_path(repository), commit.as_bytes())?;
        Ok(commit.into())
    }

    async fn listing(&self, commit: &Repository) -> Result<Vec<ListedFile>> {
        let Repository { name, revision } = commit;
        if *name == PINNED.repository && *revision == PINNED.commit {
            return Ok(PINNED.files.clone());
        }
        if let Ok(json) = read_json(&self.listing_path(commit))
            && let Ok(files) = serde_json::from_value(json)
        {
            return Ok(files);
        }
        let route = format!("api/models/{name}/tree/{revision}");
        Vec::deserialize(self.get_json(&route).await?)
            .map_err(|error| outage(format!("the hub's listing is malformed: {error}")))
    }

    /// Makes sure that `folder` has `file`, with the right content.
    async fn obtain(
        &self,
        commit: &Repository,
        file: &ListedFile,
        folder: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let path = folder.join(&file.path);
        if !path.exists() {
            return self.download(commit, file, &path, progress).await;
        }
        if file.matches(&path).await? {
            tracing::debug!(file = file.path, "the cached file has the right hash");
            return Ok(());
        }
        let path = path.display();
        let cause = format!(
            "`{path}` differs from the file of commit {}",
            commit.revision
        );
        Err(Error::input(cause).hint("delete it, and it will be downloaded again"))
    }
}
