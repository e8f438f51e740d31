//! The user's cache: folders that are built once, by whichever process asks first.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

use crate::task::blocking;

/// `$COEVO_CACHE`, or `coevo` in the user's cache folder.
pub fn user_cache() -> PathBuf {
    let variable = |name| {
        std::env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    variable("COEVO_CACHE").unwrap_or_else(|| {
        let home = || std::env::home_dir().unwrap_or_default().join(".cache");
        variable("XDG_CACHE_HOME")
            .unwrap_or_else(home)
            .join("coevo")
    })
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
        Some(self.root.join(name)).filter(|folder| folder.is_dir())
    }

    /// The folder `name`, which `build` fills if there is none. This blocks while any process builds it.
    pub fn folder(&self, name: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        match self.claim(name)? {
            Entry::Ready(folder) => Ok(folder),
            Entry::Draft(draft) => build(&draft.path).and_then(|()| draft.commit()),
        }
    }

    /// The same, for a folder whose build is async.
    pub async fn entry(&self, name: String) -> Result<Entry> {
        let cache = self.clone();
        blocking(move || cache.claim(&name)).await
    }

    fn claim(&self, name: &str) -> Result<Entry> {
        if let Some(folder) = self.get(name) {
            return Ok(Entry::Ready(folder));
        }
        let (locks, folder, path) = (
            self.root.join("locks"),
            self.root.join(name),
            self.root.join(format!("{name}.draft")),
        );
        let claim = || {
            fs::create_dir_all(&locks)?;
            let lock = File::create(locks.join(name))?;
            lock.lock()?;
            if folder.is_dir() {
                return Ok(Entry::Ready(folder));
            }
            // A draft that is already there was left by a process that died.
            let _ = fs::remove_dir_all(&path);
            fs::create_dir(&path).map(|()| {
                Entry::Draft(Draft {
                    path,
                    folder,
                    _lock: lock,
                })
            })
        };
        claim().map_err(|e| {
            Error::unwritable(&self.root, e)
                .hint("set `COEVO_CACHE` to a writable folder with room")
        })
    }
}

pub enum Entry {
    Ready(PathBuf),
    Draft(Draft),
}

/// A folder in the making. No other process builds it meanwhile, and none ever sees half of it.
pub struct Draft {
    pub path: PathBuf,
    folder: PathBuf,
    _lock: File,
}

impl Draft {
    pub fn commit(self) -> Result<PathBuf> {
        fs::rename(&self.path, &self.folder)
            .map(|()| self.folder.clone())
            .map_err(|e| Error::unwritable(&self.folder, e))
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

/// A folder of the cache is not as it was built.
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
