//! The user's cache: folders that are built once, by whichever process asks first.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

/// `$COEVO_CACHE`, or `coevo` in the user's cache folder.
pub fn user_cache() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("COEVO_CACHE").unwrap_or_else(|| {
        let home = || std::env::home_dir().unwrap_or_default().join(".cache");
        variable("XDG_CACHE_HOME").unwrap_or_else(home).join("coevo")
    })
}

#[derive(Clone)]
pub struct Cache {
    root: PathBuf,
    pub progress: Arc<dyn Progress>,
}

impl Cache {
    pub fn new(cache: PathBuf, progress: Arc<dyn Progress>) -> Self {
        Self { root: std::path::absolute(&cache).unwrap_or(cache).join("sandbox"), progress }
    }

    /// The folder `name`, if it has been built.
    pub fn get(&self, name: &str) -> Option<PathBuf> {
        Some(self.root.join(name)).filter(|folder| folder.is_dir())
    }

    /// The folder `name`. If there is none, `build` fills a draft that then takes its place whole,
    /// so no one ever sees half of it. This blocks while any process builds it.
    pub fn folder(&self, name: &str, build: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        if let Some(folder) = self.get(name) {
            return Ok(folder);
        }
        let _lock = self.lock(name)?;
        let folder = self.root.join(name);
        if !folder.is_dir() {
            // A draft that is already there was left by a process that died.
            let draft = self.root.join(format!("{name}.draft"));
            let _ = fs::remove_dir_all(&draft);
            fs::create_dir(&draft).map_err(|e| self.unwritable(e))?;
            build(&draft).inspect_err(|_| drop(fs::remove_dir_all(&draft)))?;
            fs::rename(&draft, &folder).map_err(|e| self.unwritable(e))?;
        }
        Ok(folder)
    }

    /// Waits until no other thread or process holds `name`, and holds it until the file is dropped.
    pub fn lock(&self, name: &str) -> Result<File> {
        let locks = self.root.join("locks");
        let file = fs::create_dir_all(&locks).and_then(|()| File::create(locks.join(name)));
        file.and_then(|file| file.lock().map(|()| file)).map_err(|e| self.unwritable(e))
    }

    fn unwritable(&self, cause: std::io::Error) -> Error {
        Error::unwritable(&self.root, cause).hint("set `COEVO_CACHE` to a writable folder with room")
    }
}

/// Writes a file of a draft, and the folders above it.
pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).and_then(|()| fs::write(path, content)).map_err(|e| Error::unwritable(path, e))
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
        let half = |draft: &Path| write(&draft.join("half"), "").and(Err(Error::outage("no network")));
        assert!(cache.folder("entry", half).is_err());
        assert_eq!(cache.get("entry"), None);

        let builds = AtomicU32::new(0);
        let build = |draft: &Path| write(&draft.join("whole"), builds.fetch_add(1, Ordering::SeqCst).to_string());
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| assert_eq!(fs::read_dir(cache.folder("entry", build).unwrap()).unwrap().count(), 1));
            }
        });
        assert_eq!(builds.into_inner(), 1);
    }
}
