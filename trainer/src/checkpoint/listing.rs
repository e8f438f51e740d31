//! The hub's list of a commit's files with their hashes, and the list that is built into coevo.

use std::path::Path;
use std::sync::LazyLock;

use coevo_core::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::files::digest;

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

impl ListedFile {
    /// Whether the file at `path` has the listed hash.
    pub async fn matches(&self, path: &Path) -> Result<bool> {
        let listed = self.clone();
        let path = path.to_owned();
        let compare = move || match listed.lfs {
            Some(pointer) => Ok(digest(&path, Sha256::new())? == pointer.oid),
            None => {
                let git_header = format!("blob {}\0", listed.size);
                Ok(digest(&path, Sha1::new_with_prefix(git_header))? == listed.oid)
            }
        };
        tokio::task::spawn_blocking(compare).await?
    }
}
