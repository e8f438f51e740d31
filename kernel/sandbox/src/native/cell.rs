//! What one native guest is given: a program, variables, and the folders that it may use.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use coevo_core::{Error, Result};

use super::os;

pub struct Cell {
    /// The program, by its absolute path, and its arguments.
    pub argv: Vec<OsString>,
    pub env: BTreeMap<String, OsString>,
    /// The working folder, if it is not the scratch folder's own. It is writable.
    pub folder: Option<PathBuf>,
    /// Folders and files to read beyond the system's.
    pub readable: Vec<PathBuf>,
}

impl Cell {
    /// The working folder, on the host.
    pub fn folder(&self, scratch: &Scratch) -> PathBuf {
        self.folder.clone().unwrap_or_else(|| scratch.work())
    }

    /// Everything that the guest may read, where it exists. None is inside another.
    pub fn readable(&self) -> Vec<&Path> {
        let mut paths: Vec<_> = os::system().iter().chain(&self.readable).map(PathBuf::as_path).collect();
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        paths.retain(|path| path.exists());
        paths
    }

    /// The guest's whole environment, where `temporary` is its name for its temporary folder.
    pub fn variables(&self, temporary: &Path) -> BTreeMap<String, OsString> {
        let fixed = [
            ("USER", "guest"),
            ("LANG", "C.UTF-8"),
            ("TZ", "UTC"),
            ("PYTHONHASHSEED", "0"),
            ("PYTHONUTF8", "1"),
            // Items run side by side, and a library's idle threads would spin on the guest's fuel.
            ("OMP_NUM_THREADS", "1"),
            ("OPENBLAS_NUM_THREADS", "1"),
        ];
        let mut variables: BTreeMap<_, _> = fixed.map(|(name, value)| (name.into(), value.into())).into();
        variables.extend(["HOME", "TMPDIR"].map(|name| (name.into(), temporary.into())));
        variables.extend(self.env.clone());
        variables
    }
}

/// A guest's own folder on the host, which goes when this is dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new(stdin: &str) -> Result<Self> {
        let create = || {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new().prefix("coevo-").permissions(private).tempdir()?;
            let scratch = Self(folder.keep().canonicalize()?);
            fs::create_dir(scratch.work())?;
            fs::create_dir(scratch.temporary())?;
            fs::write(scratch.stdin(), stdin).map(|()| scratch)
        };
        create().map_err(|e| Error::unwritable(&std::env::temp_dir(), e))
    }

    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub fn temporary(&self) -> PathBuf {
        self.0.join("tmp")
    }

    pub fn stdin(&self) -> PathBuf {
        self.0.join("stdin")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A dying process may still be writing, and a guest may have left folders that deny their owner.
        for _ in 0..3 {
            if fs::remove_dir_all(&self.0).is_ok() {
                return;
            }
            std::thread::sleep(Duration::from_millis(20));
            open_up(self.0.clone());
        }
    }
}

fn open_up(root: PathBuf) {
    let mut folders = vec![root];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path()),
        );
    }
}
