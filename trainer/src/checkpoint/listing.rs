//! The hub's list of a commit's files with their hashes, and the list that is built into coevo.

use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::hashes::Algorithm;

const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

/// The default model, whose commit and hashes are part of coevo.
#[derive(Deserialize)]
pub struct Pinned {
    pub repository: String,
    pub commit: String,
    pub files: Vec<ListedFile>,
    pub config: Value,
}

pub static PINNED: LazyLock<Pinned> = LazyLock::new(|| {
    serde_json::from_str(include_str!("pinned.json")).expect("pinned.json is well formed")
});

#[derive(Clone, Serialize, Deserialize)]
pub struct ListedFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's SHA-1 of the blob.
    oid: String,
    /// Set for a large file, of which Git holds only a pointer.
    lfs: Option<LfsPointer>,
}

#[derive(Clone, Serialize, Deserialize)]
struct LfsPointer {
    /// The SHA-256 of the content.
    oid: String,
}

/// Whether `text` has the form of a Git commit or blob's name.
pub fn is_sha1(text: &str) -> bool {
    is_hex(text, SHA1_DIGITS)
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl ListedFile {
    /// The entry of a file that Hugging Face's own tools put in the cache. They make it a link to a
    /// blob, whose name is the hash that the hub listed.
    pub fn from_link(snapshot: &Path, name: &str) -> Option<Self> {
        let link = snapshot.join(name);
        let blob = link.read_link().ok()?;
        let oid = blob.file_name()?.to_str()?.to_owned();
        let is_large = is_hex(&oid, SHA256_DIGITS);
        if !is_large && !is_sha1(&oid) {
            return None;
        }
        Some(Self {
            path: name.into(),
            size: link.metadata().ok()?.len(),
            lfs: is_large.then(|| LfsPointer { oid: oid.clone() }),
            oid,
        })
    }

    /// The hash that the file's content must have.
    pub fn hash(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |pointer| &pointer.oid)
    }

    /// Whether the hub has withheld the hash, as it may of a gated model.
    pub fn is_masked(&self) -> bool {
        !is_sha1(self.hash()) && !is_hex(self.hash(), SHA256_DIGITS)
    }

    pub fn algorithm(&self) -> Algorithm {
        match self.lfs {
            Some(_) => Algorithm::Sha256,
            None => Algorithm::GitBlob,
        }
    }
}
