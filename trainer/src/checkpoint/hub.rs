//! Models from the Hugging Face hub, kept in the cache that its own tools use.
//!
//! Every file is checked against its commit's list of hashes, when it arrives and at each load.

use std::path::{Path, PathBuf};

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::download::{denied, outage};
use super::hashes::Hashes;
use super::listing::{ListedFile, PINNED, is_sha1};
use super::{
    CHAT_FILES, CONFIG, Checkpoint, SMALL_FILES, TOKENIZER, check_complete, present_files,
    read_config, shards,
};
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

pub struct Hub {
    pub endpoint: String,
    pub cache: PathBuf,
    pub token: Option<String>,
    pub offline: bool,
    pub hashes: Hashes,
}

impl Hub {
    pub fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Reads the variables, and the file with the token, as Hugging Face's own tools do.
    pub fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name| lookup(name).filter(|value| !value.is_empty());
        let path = |name| variable(name).map(PathBuf::from);
        let is_on = |name| {
            let value = variable(name).unwrap_or_default().to_lowercase();
            matches!(&*value, "1" | "on" | "yes" | "true")
        };
        let caches = path("XDG_CACHE_HOME")
            .unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        // This is where Hugging Face asks other programs to keep their own files.
        let assets = path("HF_ASSETS_CACHE").unwrap_or_else(|| home.join("assets"));

        let mut token = variable("HF_TOKEN");
        if token.is_none() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
            let file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
            token = std::fs::read_to_string(file).ok();
        }
        let token = token.map(|token| token.trim().to_owned());
        Self {
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            token: token.filter(|token| !token.is_empty()),
            offline: is_on("HF_HUB_OFFLINE"),
            hashes: Hashes {
                records: assets.join("coevo/hashes"),
            },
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
        if is_sha1(&repository.revision) {
            return Some(repository.revision.clone());
        }
        let commit = std::fs::read_to_string(self.ref_path(repository)).ok()?;
        is_sha1(&commit).then_some(commit)
    }

    /// The revision's folder in the cache, if its commit is known with no network.
    pub fn snapshot(&self, repository: &Repository) -> Option<PathBuf> {
        let commit = self.known_commit(repository)?;
        Some(self.root(repository).join("snapshots").join(commit))
    }

    /// Whether coevo has fetched the revision, so that the cache lacks none of its files.
    pub fn has_fetched(&self, repository: &Repository) -> bool {
        self.known_commit(repository).is_some_and(|revision| {
            let name = repository.name.clone();
            self.listing_path(&Repository { name, revision }).exists()
        })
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

    /// Downloads the tokenizer and the chat template, and gives their folder.
    pub async fn fetch_tokenizer(
        &self,
        repository: &Repository,
        progress: &dyn Progress,
    ) -> Result<PathBuf> {
        let (commit, folder) = self.commit_and_folder(repository).await?;
        let files = match self.listing(&commit).await {
            Ok(files) => files,
            Err(_) if folder.join(TOKENIZER).exists() => return Ok(folder),
            Err(error) => return Err(error),
        };
        let is_needed = |file: &&ListedFile| CHAT_FILES.contains(&file.path.as_str());
        let needed: Vec<_> = files.iter().filter(is_needed).collect();
        self.obtain(&commit, &needed, &folder, progress).await?;
        Ok(folder)
    }

    /// The revision as a commit, and its folder in the cache.
    async fn commit_and_folder(&self, repository: &Repository) -> Result<(Repository, PathBuf)> {
        let commit = Repository {
            name: repository.name.clone(),
            revision: self.resolve(repository).await?,
        };
        let folder = self.root(&commit).join("snapshots").join(&commit.revision);
        Ok((commit, folder))
    }

    async fn fetch_files(
        &self,
        repository: &Repository,
        progress: &dyn Progress,
    ) -> Result<Checkpoint> {
        let (commit, folder) = self.commit_and_folder(repository).await?;
        match self.listing(&commit).await {
            Ok(files) => {
                self.fetch_listed(&commit, &files, &folder, progress)
                    .await?
            }
            Err(error) => {
                let Some(files) = listing_from_links(&folder) else {
                    return Err(error);
                };
                tracing::info!(
                    cause = error.cause,
                    "using the cache without the hub's listing"
                );
                self.check_cached(&commit, &Vec::from_iter(&files), &folder)
                    .await?;
            }
        }
        Ok(Checkpoint {
            folder,
            revision: commit.revision,
        })
    }

    async fn fetch_listed(
        &self,
        commit: &Repository,
        files: &[ListedFile],
        folder: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let listed = |name: &str| {
            files.iter().find(|file| file.path == name).ok_or_else(|| {
                Error::input(format!("it has no `{name}`"))
                    .hint("name a model with safetensors weights")
            })
        };

        // The configuration comes first, so that a model that cannot run costs no large download.
        self.obtain(commit, &[listed(CONFIG)?], folder, progress)
            .await?;
        read_config(folder)?;
        let other_names = SMALL_FILES.into_iter().filter(|&name| name != CONFIG);
        let small_files: Vec<_> = other_names.filter_map(|name| listed(name).ok()).collect();
        self.obtain(commit, &small_files, folder, progress).await?;
        let mut weights = Vec::new();
        for shard in shards(folder)? {
            weights.push(listed(&shard)?);
        }
        self.obtain(commit, &weights, folder, progress).await?;

        // The listing is kept only now that every file has matched it. A read-only cache is still
        // usable, so a failure to write it is no error.
        let listing_path = self.listing_path(commit);
        if !listing_path.exists()
            && let Err(error) = write_atomically(&listing_path, json!(files).to_string().as_bytes())
        {
            tracing::debug!(cause = error.cause, "cannot keep the hub's listing");
        }
        Ok(())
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
        let Some(commit) = about["sha"].as_str().filter(|sha| is_sha1(sha)) else {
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
        let files = Vec::<ListedFile>::deserialize(self.get_json(&route).await?)
            .map_err(|error| outage(format!("the hub's listing is malformed: {error}")))?;
        if files.iter().any(ListedFile::is_masked) {
            return Err(denied("the hub withholds the hashes of its files"));
        }
        Ok(files)
    }

    /// Makes sure that `folder` has `files`, with the right content.
    async fn obtain(
        &self,
        commit: &Repository,
        files: &[&ListedFile],
        folder: &Path,
        progress: &dyn Progress,
    ) -> Result<()> {
        let (cached, missing): (Vec<&ListedFile>, _) = files
            .iter()
            .partition(|file| folder.join(&file.path).exists());
        self.check_cached(commit, &cached, folder).await?;
        for file in missing {
            self.download(commit, file, &folder.join(&file.path), progress)
                .await?;
        }
        Ok(())
    }

    /// Checks that each of `files` in `folder` has its listed hash.
    async fn check_cached(
        &self,
        commit: &Repository,
        files: &[&ListedFile],
        folder: &Path,
    ) -> Result<()> {
        let paths = files
            .iter()
            .map(|file| (folder.join(&file.path), file.algorithm()));
        let hashes = self.hashes.of_all(paths.collect()).await?;
        for (file, hash) in files.iter().zip(hashes) {
            if hash != file.hash() {
                let cause = format!(
                    "`{}` differs from the file of commit {}",
                    folder.join(&file.path).display(),
                    commit.revision
                );
                return Err(Error::input(cause).hint("delete it, and it will be downloaded again"));
            }
            tracing::debug!(file = file.path, "the cached file has the right hash");
        }
        Ok(())
    }
}

/// The listing of a complete snapshot that Hugging Face's own tools downloaded. It is never kept,
/// because they may have left out a file that the commit has.
fn listing_from_links(snapshot: &Path) -> Option<Vec<ListedFile>> {
    check_complete(snapshot).ok()?;
    let names = present_files(snapshot).ok()?;
    let files = names
        .iter()
        .map(|name| ListedFile::from_link(snapshot, name));
    files.collect()
}
