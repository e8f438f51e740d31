//! A native guest's private folder on the host, and its removal whatever the guest did to it.
//!
//! coevo holds a lock in each folder, which the system releases however coevo ends. So a later
//! coevo can tell the folders that were abandoned from those in use.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::stat::{FchmodatFlags, Mode, fchmodat};
use nix::unistd::geteuid;

use crate::{Error, Result};

/// A folder's name is this, and then random letters and digits.
const PREFIX: &str = "coevo-guest-";
const RANDOM_CHARACTERS: usize = 12;
const LOCK_FILE: &str = "lock";
/// The mode that lets a folder's owner, and no one else, list, change and enter it.
const OWNER_ONLY: u32 = 0o700;
const REMOVAL_ATTEMPTS: u32 = 3;
const REMOVAL_PAUSE: Duration = Duration::from_millis(20);

/// A folder with a random name, which is removed when this is dropped. The guest may write in
/// [`work`](Self::work) and [`temporary`](Self::temporary), and not in the folder itself.
pub struct ScratchFolder {
    root: PathBuf,
    lock: Option<File>,
}

impl ScratchFolder {
    /// Makes the folder, with a file that holds the guest's standard input.
    pub fn new(stdin: &str) -> Result<Self> {
        let parent = parent_folder();
        Self::create_in(&parent, stdin).map_err(|e| Error::unwritable(&parent, e))
    }

    /// The same, inside the working folder of `outer`.
    pub fn inside(outer: &Self, stdin: &str) -> Result<Self> {
        Self::create_in(&outer.work(), stdin).map_err(|e| Error::unwritable(&parent_folder(), e))
    }

    fn create_in(parent: &Path, stdin: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .rand_bytes(RANDOM_CHARACTERS)
            .permissions(Permissions::from_mode(OWNER_ONLY))
            .tempdir_in(parent)?;
        let root = folder.path().canonicalize()?;
        let lock = File::create_new(root.join(LOCK_FILE))?;
        // On a file system with no locks, no later coevo can lock the folder either.
        let _ = lock.lock();
        let _ = folder.keep();
        let scratch = Self {
            root,
            lock: Some(lock),
        };
        fs::create_dir(scratch.work())?;
        fs::create_dir(scratch.temporary())?;
        fs::write(scratch.stdin(), stdin)?;
        Ok(scratch)
    }

    pub fn work(&self) -> PathBuf {
        self.root.join("work")
    }

    pub fn temporary(&self) -> PathBuf {
        self.root.join("tmp")
    }

    pub fn stdin(&self) -> PathBuf {
        self.root.join("stdin")
    }

    /// Takes over `root`, if it is a scratch folder of this user's that no live coevo holds.
    fn adopt(root: PathBuf) -> Option<Self> {
        let random = root.file_name()?.to_str()?.strip_prefix(PREFIX)?;
        let metadata = root.symlink_metadata().ok()?;
        let is_own_folder = metadata.is_dir() && metadata.uid() == geteuid().as_raw();
        if random.len() != RANDOM_CHARACTERS || !is_own_folder {
            return None;
        }
        let lock = File::options()
            .write(true)
            .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
            .open(root.join(LOCK_FILE))
            .ok()?;
        lock.try_lock().ok()?;
        // A folder with nothing but its lock may be new, and about to be locked.
        if list(&root).ok()?.len() < 2 {
            return None;
        }
        Some(Self {
            root,
            lock: Some(lock),
        })
    }

    /// Removes the lock last, so that a later coevo can finish a removal that was cut short.
    fn remove(&mut self) -> io::Result<()> {
        empty_tree(&self.root)?;
        if let Some(lock) = self.lock.take() {
            drop(lock);
            fs::remove_file(self.root.join(LOCK_FILE))?;
        }
        fs::remove_dir(&self.root)
    }
}

impl Drop for ScratchFolder {
    fn drop(&mut self) {
        // A process that is being killed may still be writing, so one attempt may not be enough.
        for _ in 0..REMOVAL_ATTEMPTS {
            if self.remove().is_ok() {
                return;
            }
            std::thread::sleep(REMOVAL_PAUSE);
        }
        tracing::warn!(folder = %self.root.display(), "cannot remove a guest's scratch folder");
    }
}

/// Where scratch folders go. Files in a `/tmp` that is in memory would escape the memory limit.
pub fn parent_folder() -> PathBuf {
    #[cfg(target_os = "linux")]
    {
        use nix::sys::statfs::{TMPFS_MAGIC, statfs};
        use nix::unistd::{AccessFlags, access};

        let is_in_memory =
            || statfs("/tmp").is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC);
        if std::env::var_os("TMPDIR").is_none()
            && is_in_memory()
            && access("/var/tmp", AccessFlags::W_OK).is_ok()
        {
            return "/var/tmp".into();
        }
    }
    std::env::temp_dir()
}

/// Removes the scratch folders that a killed coevo left behind. Only a process's first call looks.
pub fn remove_abandoned() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let entries = fs::read_dir(parent_folder()).into_iter().flatten();
        for entry in entries.flatten() {
            if let Some(scratch) = ScratchFolder::adopt(entry.path()) {
                tracing::info!(folder = %scratch.root.display(), "removing an abandoned folder");
                drop(scratch);
            }
        }
    });
}

/// Removes all of a tree but its root and its lock, whatever its depth and modes.
/// `fs::remove_dir_all` will not do: it recurses, so a deep tree overflows its stack.
///
/// Each folder is moved up into `root` before it is entered. No guest can write there, so none can
/// swap the folder for a link.
fn empty_tree(root: &Path) -> io::Result<()> {
    let mut pending = list(root)?;
    pending.retain(|path| !path.ends_with(LOCK_FILE));
    // A moved folder is named by a number, and an earlier attempt may have left some.
    let number = |path: &PathBuf| path.file_name()?.to_str()?.parse::<u32>().ok();
    let mut moved = u64::from(pending.iter().filter_map(number).max().unwrap_or(0));
    while let Some(path) = pending.pop() {
        if !is_folder(&path) {
            fs::remove_file(path)?;
            continue;
        }
        restore_access(&path);
        for inner in list(&path)? {
            if is_folder(&inner) {
                moved += 1;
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
    Ok(())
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
