//! Finding a checkpoint's files, in a folder or on the Hugging Face hub.

mod download;
pub mod hashes;
pub mod headers;
pub mod hub;
mod listing;
mod partial;
pub mod tiny;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use coevo_core::service::model::ModelSource;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result, hash};
use sha2::Sha256;

use crate::family::Config;
use crate::files::{damaged, digest, read_json};
use hashes::{Algorithm, Hashes};
use hub::{Hub, Repository};

pub const CONFIG: &str = "config.json";
pub const GENERATION: &str = "generation_config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const TEMPLATE: &str = "chat_template.jinja";
pub const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// Every file that coevo reads, except the weights.
const SMALL_FILES: [&str; 6] = [
    CONFIG,
    GENERATION,
    TOKENIZER,
    TOKENIZER_CONFIG,
    TEMPLATE,
    INDEX,
];

/// The files that say how a conversation becomes tokens.
const CHAT_FILES: [&str; 5] = [CONFIG, GENERATION, TOKENIZER, TOKENIZER_CONFIG, TEMPLATE];

/// Where a local model comes from. Two names of one checkpoint give equal origins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    Hub(Repository),
    Folder(PathBuf),
}

/// A checkpoint on the disk.
pub struct Checkpoint {
    pub folder: PathBuf,
    /// A commit, or a hash of the files.
    pub revision: String,
}

impl Origin {
    pub fn parse(name: &str) -> Result<Self> {
        match ModelSource::parse(name)? {
            ModelSource::Hub {
                repository,
                revision,
            } => Ok(Self::Hub(Repository::new(repository, revision))),
            ModelSource::Folder(folder) => {
                Ok(Self::Folder(folder.canonicalize().unwrap_or(folder)))
            }
            ModelSource::Endpoint { .. } | ModelSource::Tinker { .. } => {
                Err(Error::input(format!("`{name}` is not a local model"))
                    .hint("name `hf/ORG/NAME` or a checkpoint folder"))
            }
        }
    }

    /// The name that transformers and PEFT know it by.
    pub fn base_name(&self) -> String {
        match self {
            Self::Hub(repository) => repository.name.clone(),
            Self::Folder(folder) => folder.display().to_string(),
        }
    }

    /// The folder that holds the files, or would after a download.
    pub fn folder(&self) -> Option<PathBuf> {
        match self {
            Self::Hub(repository) => Hub::from_environment().snapshot(repository),
            Self::Folder(folder) => Some(folder.clone()),
        }
    }

    /// Whether a download could still add files. Other tools cache only those that they read.
    pub fn may_lack_files(&self) -> bool {
        match self {
            Self::Hub(repository) => !Hub::from_environment().has_fetched(repository),
            Self::Folder(_) => false,
        }
    }

    /// The configuration, if it can be had with no network.
    pub fn config(&self) -> Result<Option<Config>> {
        match self {
            Self::Folder(folder) => read_config(folder).map(Some),
            Self::Hub(repository) => match self.folder() {
                Some(folder) if folder.join(CONFIG).exists() => read_config(&folder).map(Some),
                _ => repository.built_in_config().map(Config::parse).transpose(),
            },
        }
    }

    /// Downloads what is missing, and checks or hashes every file.
    pub async fn fetch(&self, progress: &dyn Progress) -> Result<Checkpoint> {
        let hub = Hub::from_environment();
        match self {
            Self::Hub(repository) => hub.fetch(repository, progress).await,
            Self::Folder(folder) => hash_folder(folder, &hub.hashes).await,
        }
    }

    /// Like [`fetch`](Self::fetch), for the tokenizer and the chat template alone. The revision is
    /// a hash of those files.
    pub async fn fetch_tokenizer(&self, progress: &dyn Progress) -> Result<Checkpoint> {
        let folder = match self {
            Self::Hub(repository) => {
                let hub = Hub::from_environment();
                hub.fetch_tokenizer(repository, progress).await?
            }
            Self::Folder(folder) => folder.clone(),
        };
        check_tokenizer(&folder)?;
        let mut hashes = Vec::new();
        for name in CHAT_FILES {
            let path = folder.join(name);
            if path.exists() {
                hashes.push((name, digest(&path, Sha256::default())?));
            }
        }
        let revision = hash::of(&hashes);
        Ok(Checkpoint { folder, revision })
    }
}

/// A folder's revision is the hash of its files' hashes and names.
async fn hash_folder(folder: &Path, hashes: &Hashes) -> Result<Checkpoint> {
    // These checks are quick, and hashing the weights is not.
    read_config(folder)?;
    check_complete(folder)?;
    let names = present_files(folder)?;
    let files = names
        .iter()
        .map(|name| (folder.join(name), Algorithm::Sha256));
    let file_hashes = hashes.of_all(files.collect()).await?;
    let named_hashes: Vec<_> = file_hashes.into_iter().zip(names).collect();
    Ok(Checkpoint {
        revision: hash::of(&named_hashes),
        folder: folder.into(),
    })
}

/// The names of the files in a complete checkpoint that coevo reads.
fn present_files(folder: &Path) -> Result<Vec<String>> {
    let small_files = SMALL_FILES
        .into_iter()
        .filter(|name| folder.join(name).exists())
        .map(String::from);
    Ok(small_files.chain(shards(folder)?).collect())
}

pub fn read_config(folder: &Path) -> Result<Config> {
    let path = folder.join(CONFIG);
    if !path.exists() {
        let folder = folder.display();
        let cause = format!("`{folder}` is not a checkpoint folder: it has no `{CONFIG}`");
        return Err(Error::input(cause).hint(
            "name a folder in Hugging Face's layout, or write `hf/ORG/NAME` for a model of the hub",
        ));
    }
    Config::parse(&read_json(&path)?)
}

/// The names of the files that hold the weights.
pub fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    let path = folder.join(INDEX);
    if !path.exists() {
        return Ok([WEIGHTS.into()].into());
    }
    let index = read_json(&path)?;
    let malformed = || damaged(&path, "its `weight_map` must name files of the same folder");
    let weight_map = index["weight_map"].as_object().ok_or_else(malformed)?;
    let mut names = BTreeSet::new();
    for file in weight_map.values() {
        match file.as_str() {
            Some(name) if coevo_core::harness::is_relative_path(name) => names.insert(name.into()),
            _ => return Err(malformed()),
        };
    }
    Ok(names)
}

pub fn shard_paths(folder: &Path) -> Result<Vec<PathBuf>> {
    let names = shards(folder)?;
    Ok(names.iter().map(|name| folder.join(name)).collect())
}

pub fn check_tokenizer(folder: &Path) -> Result<()> {
    if folder.join(TOKENIZER).exists() {
        return Ok(());
    }
    let folder = folder.display();
    Err(Error::input(format!("`{folder}` has no `{TOKENIZER}`")))
}

/// Checks that the weights and the tokenizer are there.
pub fn check_complete(folder: &Path) -> Result<()> {
    for name in shards(folder)?.into_iter().chain([TOKENIZER.into()]) {
        let path = folder.join(name);
        if !path.exists() {
            let hint = format!("a checkpoint needs `{TOKENIZER}` and weights in safetensors files");
            return Err(Error::input(format!("`{}` is missing", path.display())).hint(hint));
        }
    }
    Ok(())
}
