//! Hashing a checkpoint's files: all at once, and a large one only if it has changed.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use coevo_core::{Error, Result, hash};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::files::{digest, read_json, write_atomically};

/// A smaller file is hashed in a few milliseconds, so its hash is not worth keeping.
pub const MIN_REMEMBERED_BYTES: u64 = 8 << 20;
/// File systems round times, some to two seconds. A file that is younger than this could change
/// again and keep its time.
const MIN_REMEMBERED_AGE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Serialize)]
pub enum Algorithm {
    Sha256,
    /// The SHA-1 by which Git names a blob, of a short header and the content.
    GitBlob,
}

/// What changes when a file is written or replaced. Times are in seconds and nanoseconds.
#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp {
    size: u64,
    modified: [i64; 2],
    /// Unlike `modified`, programs such as `cp -p` cannot set this time back.
    status_changed: [i64; 2],
}

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self {
            size: file.len(),
            modified: [file.mtime(), file.mtime_nsec()],
            status_changed: [file.ctime(), file.ctime_nsec()],
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    stamp: Stamp,
    hash: String,
}

/// The hashes of files, with a folder that holds a record for each large one.
#[derive(Clone)]
pub struct Hashes {
    pub records: PathBuf,
}

impl Hashes {
    /// The hash of each file, in order. Each file has a thread of its own.
    pub async fn of_all(&self, files: Vec<(PathBuf, Algorithm)>) -> Result<Vec<String>> {
        let mut jobs = Vec::new();
        for (path, algorithm) in files {
            let hashes = self.clone();
            jobs.push(tokio::task::spawn_blocking(move || {
                hashes.of(&path, algorithm)
            }));
        }
        let mut hashes = Vec::new();
        for job in jobs {
            hashes.push(job.await??);
        }
        Ok(hashes)
    }

    fn of(&self, path: &Path, algorithm: Algorithm) -> Result<String> {
        let unreadable = |error| Error::unreadable(path, error);
        let real_path = path.canonicalize().map_err(unreadable)?;
        let file = real_path.metadata().map_err(unreadable)?;
        // The stamp is taken first, so a change during the hashing makes the record stale.
        let stamp = Stamp::of(&file);
        let age = file.modified().ok().and_then(|time| time.elapsed().ok());

        let key = hash::of(&(real_path.to_string_lossy(), algorithm));
        let record_path = self.records.join(format!("{key}.json"));
        if let Ok(json) = read_json(&record_path)
            && let Ok(record) = Record::deserialize(json)
            && record.stamp == stamp
        {
            tracing::debug!(file = %path.display(), "the file is unchanged since it was hashed");
            return Ok(record.hash);
        }

        let hash = match algorithm {
            Algorithm::Sha256 => digest(path, Sha256::new())?,
            Algorithm::GitBlob => digest(
                path,
                Sha1::new_with_prefix(format!("blob {}\0", file.len())),
            )?,
        };
        let record = Record { stamp, hash };
        let is_settled = age.is_some_and(|age| age >= MIN_REMEMBERED_AGE);
        // With a cache that cannot be written, the file is just hashed again next time.
        if is_settled
            && file.len() >= MIN_REMEMBERED_BYTES
            && let Err(error) = write_atomically(&record_path, json!(record).to_string().as_bytes())
        {
            tracing::debug!(cause = error.cause, "cannot keep a file's hash");
        }
        Ok(record.hash)
    }
}
