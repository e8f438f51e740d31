//! Finding a checkpoint's files.

pub mod hub;
pub mod tiny;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use coevo_core::service::model::ModelSource;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result, hash};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::family::Config;
use hub::{Hub, Repository};

pub const CONFIG: &str = "config.json";
pub const GENERATION: &str = "generation_config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub const TEMPLATE: &str = "chat_template.jinja";
pub const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// Every file that is read, but for the weights.
const SMALL_FILES: [&str; 6] = [
    CONFIG,
    GENERATION,
    TOKENIZER,
    TOKENIZER_CONFIG,
    TEMPLATE,
    INDEX,
];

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
            ModelSource::Endpoint { .. } => {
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

    /// The configuration, if it can be had with no network.
    pub fn config(&self) -> Result<Option<Config>> {
        match (self, self.folder()) {
            (Self::Folder(folder), _) => read_config(folder).map(Some),
            (_, Some(folder)) if folder.join(CONFIG).exists() => read_config(&folder).map(Some),
            (Self::Hub(repository), _) => repository
                .known_config()
                .map(|json| Config::parse(&json))
                .transpose(),
        }
    }

    /// Downloads what is missing, and checks or hashes every file.
    pub async fn fetch(&self, progress: &dyn Progress) -> Result<Checkpoint> {
        match self.clone() {
            Self::Hub(repository) => Hub::from_environment().fetch(&repository, progress).await,
            Self::Folder(folder) => tokio::task::spawn_blocking(|| hash_folder(folder)).await?,
        }
    }
}

fn hash_folder(folder: PathBuf) -> Result<Checkpoint> {
    read_config(&folder)?;
    is_whole(&folder)?;
    let small = SMALL_FILES
        .into_iter()
        .filter(|name| folder.join(name).exists())
        .map(String::from);
    let hashes = small
        .chain(shards(&folder)?)
        .map(|name| Ok((digest(&folder.join(&name), Sha256::new())?, name)));
    Ok(Checkpoint {
        revision: hash::of(&hashes.collect::<Result<Vec<_>>>()?),
        folder,
    })
}

pub fn read_config(folder: &Path) -> Result<Config> {
    if !folder.join(CONFIG).exists() {
        return Err(Error::input(format!(
            "`{}` is not a checkpoint folder: it has no `{CONFIG}`",
            folder.display()
        ))
        .hint(
            "name a folder in Hugging Face's layout, or write `hf/ORG/NAME` for a model of the hub",
        ));
    }
    Config::parse(&read_json(&folder.join(CONFIG))?)
}

/// The names of the files that hold the weights.
pub fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    let index = folder.join(INDEX);
    if !index.exists() {
        return Ok([WEIGHTS.into()].into());
    }
    let json = read_json(&index)?;
    let name = |file: &Value| {
        file.as_str()
            .filter(|name| coevo_core::harness::is_relative_path(name))
            .map(String::from)
    };
    let names = json["weight_map"]
        .as_object()
        .and_then(|map| map.values().map(name).collect());
    names.ok_or_else(|| {
        damaged(
            &index,
            "its `weight_map` must name files of the same folder",
        )
    })
}

/// Checks that the tokenizer and the weights are there.
pub fn is_whole(folder: &Path) -> Result<()> {
    let mut needed = shards(folder)?
        .into_iter()
        .chain([TOKENIZER.into()])
        .map(|name| folder.join(name));
    needed.find(|path| !path.exists()).map_or(Ok(()), |path| {
        Err(
            Error::input(format!("`{}` is missing", path.display())).hint(format!(
                "a checkpoint needs `{TOKENIZER}` and weights in safetensors files"
            )),
        )
    })
}

pub fn damaged(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::input(format!("cannot use `{}`: {why}", path.display()))
        .hint("restore the file from where it came")
}

pub fn read_json(path: &Path) -> Result<Value> {
    let bytes = std::fs::read(path).map_err(|error| Error::unreadable(path, error))?;
    serde_json::from_slice(&bytes).map_err(|error| damaged(path, error))
}

/// Writes a file whole or not at all, and makes its folder.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = temporary_beside(path)?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write().map_err(|error| Error::unwritable(path, error))
}

fn temporary_beside(path: &Path) -> std::io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    // Unlike tempfile's own, a file made this way has the permissions of any other.
    tempfile::Builder::new()
        .prefix(".partial-")
        .make_in(folder, |path| std::fs::File::create_new(path))
}

/// Feeds a file to `hasher`, and gives the digest in hexadecimal.
fn digest(path: &Path, mut hasher: impl Digest) -> Result<String> {
    let read = || {
        let (mut file, mut buffer) = (std::fs::File::open(path)?, vec![0; 1 << 18]);
        loop {
            match file.read(&mut buffer)? {
                0 => return std::io::Result::Ok(hex::encode(hasher.finalize())),
                len => hasher.update(&buffer[..len]),
            }
        }
    };
    read().map_err(|error| Error::unreadable(path, error))
}
