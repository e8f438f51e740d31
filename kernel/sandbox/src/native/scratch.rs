//! A native guest's private folder on the host, and its removal whatever the guest did to it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use coevo_core::{Error, Result};
use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};

use super::os;

/// The mode that lets a folder's owner, and no one else, list, change and enter it.
const OWNER_ONLY: u32 = 0o700;
const REMOVAL_ATTEMPTS: u32 = 3;
const REMOVAL_PAUSE: Duration = Duration::from_millis(20);

/// A folder with a random name, which is removed when this is dropped. The guest may write in
/// [`work`](Self::work) and [`temporary`](Self::temporary), and not in the folder itself.
pub struct ScratchFolder(PathBuf);

impl ScratchFolder {
    /// Makes the folder, with a file that holds the guest's standard input.
    pub fn new(stdin: &str) -> Result<Self> {
        let parent = os::scratch_folder();
        Self::create_in(&parent, stdin).map_err(|e| Error::unwritable(&parent, e))
    }

    fn create_in(parent: &Path, stdin: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("coevo-")
            .permissions(Permissions::from_mode(OWNER_ONLY))
            .tempdir_in(parent)?;
        let scratch = Self(folder.keep().canonicalize()?);
        fs::create_dir(scratch.work())?;
        fs::create_dir(scratch.temporary())?;
        fs::write(scratch.stdin(), stdin)?;
        Ok(scratch)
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

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        let mut moved = 0;
        // A process that is being killed may still be writing, so one attempt may not be enough.
        for _ in 0..REMOVAL_ATTEMPTS {
            if remove_tree(&self.0, &mut moved).is_ok() {
                return;
            }
            std::thread::sleep(REMOVAL_PAUSE);
        }
        tracing::warn!(folder = %self.0.display(), "cannot remove a guest's scratch folder");
    }
}

/// Removes a tree of any depth, whatever its modes. `fs::remove_dir_all` will not do: it recurses,
/// so a deep tree overflows its stack.
///
/// Each folder is moved up into `root` before it is entered. No guest can write there, so none can
/// swap the folder for a link. `moved` counts those moves, and gives each folder a fresh name.
fn remove_tree(root: &Path, moved: &mut u64) -> io::Result<()> {
    let mut pending = list(root)?;
    while let Some(path) = pending.pop() {
        if !is_folder(&path) {
            fs::remove_file(path)?;
            continue;
        }
        restore_access(&path);
        for inner in list(&path)? {
            if is_folder(&inner) {
                *moved += 1;
                let destination = root.join(moved.to_string());
                restore_access(&inner);
                fs::rename(inner, &destination)?;
                pending.push(destination);
            } else {
                fs::remove_file(inner)?;
            }
        }
        fs::remove_dir(path)?;
    }
    fs::remove_dir(root)
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect()
}

/// Whether `path` is a folder, and not a link to one.
fn is_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|entry| entry.is_dir())
}

/// Lets a folder's owner use it again, if a guest has taken that right away. It follows no link.
pub fn restore_access(folder: &Path) {
    let Ok(metadata) = folder.symlink_metadata() else {
        return;
    };
    if metadata.permissions().mode() & OWNER_ONLY != OWNER_ONLY {
        let _ = fchmodat(
            AT_FDCWD,
            folder,
            Mode::S_IRWXU,
            FchmodatFlags::NoFollowSymlink,
        );
    }
}
