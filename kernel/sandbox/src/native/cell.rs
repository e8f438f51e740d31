//! What one native guest is given: a program, variables, and the folders that it may use.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use coevo_core::{Error, Result};
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};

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
        let mut paths: Vec<_> = os::system()
            .iter()
            .chain(&self.readable)
            .map(PathBuf::as_path)
            .collect();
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
            // Under Landlock git finds the system's settings but cannot read them, and gives up.
            ("GIT_CONFIG_NOSYSTEM", "1"),
            // Items run side by side, and a library's idle threads would spin on the guest's fuel.
            ("OMP_NUM_THREADS", "1"),
            ("OPENBLAS_NUM_THREADS", "1"),
        ];
        let mut variables: BTreeMap<_, _> = fixed
            .map(|(name, value)| (name.into(), value.into()))
            .into();
        variables.extend(["HOME", "TMPDIR"].map(|name| (name.into(), temporary.into())));
        variables.extend(self.env.clone());
        variables
    }
}

/// A guest's own folder on the host, which goes when this is dropped.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new(stdin: &str) -> Result<Self> {
        let parent = os::scratch_folder();
        let create = || {
            let private = Permissions::from_mode(0o700);
            let folder = tempfile::Builder::new()
                .prefix("coevo-")
                .permissions(private)
                .tempdir_in(&parent)?;
            let scratch = Self(folder.keep().canonicalize()?);
            fs::create_dir(scratch.work())?;
            fs::create_dir(scratch.temporary())?;
            fs::write(scratch.stdin(), stdin).map(|()| scratch)
        };
        create().map_err(|e| Error::unwritable(&parent, e))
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
        let mut moved = 0;
        // A process that is being killed may still be writing.
        for _ in 0..3 {
            if remove(&self.0, &mut moved).is_ok() {
                return;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// Removes a tree of any depth and modes. `fs::remove_dir_all` recurses, so a deep one overflows its stack.
///
/// Each folder is moved up to `root` before it is entered. No guest can write there, so none can
/// swap it for a link.
fn remove(root: &Path, moved: &mut u64) -> io::Result<()> {
    let list = |folder: &Path| {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()
    };
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|entry| entry.is_dir());
    let mut pending = list(root)?;
    while let Some(path) = pending.pop() {
        if !is_folder(&path) {
            fs::remove_file(path)?;
            continue;
        }
        open_up(&path);
        for inner in list(&path)? {
            if is_folder(&inner) {
                *moved += 1;
                let place = root.join(moved.to_string());
                open_up(&inner);
                fs::rename(inner, &place)?;
                pending.push(place);
            } else {
                fs::remove_file(inner)?;
            }
        }
        fs::remove_dir(path)?;
    }
    fs::remove_dir(root)
}

/// Gives a folder back to its owner, if a guest has shut it. It follows no link.
pub fn open_up(folder: &Path) {
    if folder
        .symlink_metadata()
        .is_ok_and(|entry| entry.permissions().mode() & 0o700 != 0o700)
    {
        let _ = fchmodat(
            AT_FDCWD,
            folder,
            Mode::S_IRWXU,
            FchmodatFlags::NoFollowSymlink,
        );
    }
}
