//! The user's cache: folders that are built once, by whichever process asks first.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

use crate::task::blocking;

/// `$COEVO_CACHE`, or `coevo` in the user's cache folder.
pub fn user_cache() -> PathBuf {
    if let Some(folder) = folder_in_variable("COEVO_CACHE") {
        return folder;
    }
    let caches = folder_in_variable("XDG_CACHE_HOME")
        .unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
    caches.join("coevo")
}

fn folder_in_variable(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name)?;
    (!value.is_empty()).then(|| value.into())
}

#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    pub progress: Arc<dyn Progress>,
}

impl Cache {
    pub fn new(cache: PathBuf, progress: Arc<dyn Progress>) -> Self {
        Self {
            root: std::path::absolute(&cache).unwrap_or(cache).join("sandbox"),
            progress,
        }
    }

    /// The folder `name`, if it has been built.
    pub fn get(&self, name: &str) -> Option<PathBuf> {
        let folder = self.root.join(name);
        let hit = folder.is_dir();
        tracing::debug!(name, hit, "cache lookup");
        hit.then_some(folder)
    }

    /// The folder `name`, which `build` fills if there is none. This blocks while any process
    /// builds it.
    pub fn folder(&self, name: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        match self.claim_blocking(name)? {
            Claim::Ready(folder) => Ok(folder),
            Claim::Draft(draft) => {
                build(&draft.path)?;
                draft.commit()
            }
        }
    }

    /// The folder `name`, or else the sole right to build it. It is for builds that are async.
    pub async fn claim(&self, name: String) -> Result<Claim> {
        let cache = self.clone();
        blocking(move || cache.claim_blocking(&name)).await
    }

    fn claim_blocking(&self, name: &str) -> Result<Claim> {
        if let Some(folder) = self.get(name) {
            return Ok(Claim::Ready(folder));
        }
        self.lock_and_draft(name).map_err(|e| {
            Error::unwritable(&self.root, e)
                .hint("set `COEVO_CACHE` to a writable folder with room")
        })
    }

    fn lock_and_draft(&self, name: &str) -> io::Result<Claim> {
        let locks = self.root.join("locks");
        fs::create_dir_all(&locks)?;
        let lock = File::create(locks.join(name))?;
        lock.lock()?;
        // Another process may have built the folder while this one waited for the lock.
        let folder = self.root.join(name);
        if folder.is_dir() {
            return Ok(Claim::Ready(folder));
        }
        // A draft that is already there was left by a process that died.
        let path = self.root.join(format!("{name}.draft"));
        let _ = fs::remove_dir_all(&path);
        fs::create_dir(&path)?;
        tracing::info!(name, "building a folder of the cache");
        Ok(Claim::Draft(Draft {
            path,
            folder,
            started: Instant::now(),
            _lock: lock,
        }))
    }
}

pub enum Claim {
    Ready(PathBuf),
    Draft(Draft),
}

/// A folder in the making. No other process builds it meanwhile, and none ever sees half of it.
pub struct Draft {
    pub path: PathBuf,
    folder: PathBuf,
    started: Instant,
    _lock: File,
}

impl Draft {
    /// Gives the finished folder its name.
    pub fn commit(self) -> Result<PathBuf> {
        fs::rename(&self.path, &self.folder).map_err(|e| Error::unwritable(&self.folder, e))?;
        let seconds = self.started.elapsed().as_secs_f64();
        tracing::info!(folder = %self.folder.display(), seconds, "built a folder of the cache");
        Ok(self.folder.clone())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// Writes a file of a draft, and the folders above it.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(path, content))
        .map_err(|e| Error::unwritable(path, e))
}

/// The error for a folder of the cache that is not as it was built.
pub fn damaged(folder: &Path, cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("cannot use `{}`: {cause}", folder.display()))
        .hint("remove that folder; it will be built again")
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use coevo_core::service::progress::Silent;

    use super::*;

    #[test]
    fn a_folder_is_built_once_and_a_failed_build_leaves_nothing() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path().into(), Arc::new(Silent));
        let half =
            |draft: &Path| write(&draft.join("half"), "").and(Err(Error::outage("no network")));
        assert!(cache.folder("entry", half).is_err());
        assert_eq!(cache.get("entry"), None);

        let builds = AtomicU32::new(0);
        let build = |draft: &Path| {
            write(
                &draft.join("whole"),
                builds.fetch_add(1, Ordering::SeqCst).to_string(),
            )
        };
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| {
                    assert_eq!(
                        fs::read_dir(cache.folder("entry", build).unwrap())
                            .unwrap()
                            .count(),
                        1
                    )
                });
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }
}
