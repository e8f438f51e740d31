//! Whether a disk is full, and whether guests have filled it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::UNIX_EPOCH;
use std::{fs, io};

use coevo_core::lock;

/// A disk with less room than this is full.
const FULL_BYTES: u64 = 1 << 20;
/// A guest may expect this much room, or a quarter of the disk if that is less.
const EXPECTED_BYTES: u64 = 256 << 20;
/// A disk can run out of files as well as bytes, so each file counts as at least this many.
const FILE_BYTES: u64 = 4096;
/// The unit of a file's `blocks`.
const BLOCK_BYTES: u64 = 512;

/// The size of a disk, in bytes.
#[derive(Clone, Copy)]
pub struct Space {
    pub free: u64,
    total: u64,
}

impl Space {
    /// That of the disk which holds `folder`, unless it states no size.
    pub fn of(folder: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(folder).ok()?;
        let mut space = Self {
            free: disk.f_bavail.saturating_mul(disk.f_frsize),
            total: disk.f_blocks.saturating_mul(disk.f_frsize),
        };
        if disk.f_files > 0 {
            space.free = space.free.min(disk.f_favail.saturating_mul(FILE_BYTES));
            space.total = space.total.min(disk.f_files.saturating_mul(FILE_BYTES));
        }
        (space.total > 0).then_some(space)
    }

    pub fn is_full(self) -> bool {
        self.free < FULL_BYTES.min(self.total / 16)
    }

    /// Whether there is less room than a guest may expect.
    pub fn is_short(self) -> bool {
        self.free < EXPECTED_BYTES.min(self.total / 4)
    }
}

/// How things stood when a command was first given a folder.
#[derive(Clone, Copy)]
struct FirstUse {
    /// Seconds since 1970.
    time: i64,
    free: u64,
}

/// The working folders that outlive their commands. What guests write there stays on the disk.
static KEPT_FOLDERS: Mutex<BTreeMap<PathBuf, FirstUse>> = Mutex::new(BTreeMap::new());

/// Notes that a command is about to be given `folder`.
pub fn track_kept_folder(folder: &Path) {
    let mut folders = lock(&KEPT_FOLDERS);
    folders.retain(|folder, _| folder.exists());
    folders.entry(folder.into()).or_insert_with(|| FirstUse {
        time: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64,
        free: Space::of(folder).map_or(0, |space| space.free),
    });
}

/// Whether the disk of `folder` has only `space` because of what guests left in their kept folders.
pub fn is_filled_by_guests(folder: &Path, space: Space) -> bool {
    let device = |folder: &Path| folder.metadata().ok().map(|folder| folder.dev());
    let kept_folders = lock(&KEPT_FOLDERS).clone();
    let mut written = 0_u64;
    let mut free_before = 0;
    for (kept, first_use) in kept_folders {
        if device(&kept) == device(folder) {
            // A guest can make its folder unreadable, and must gain nothing by that.
            let bytes = bytes_changed_since(kept, first_use.time).unwrap_or(u64::MAX);
            written = written.saturating_add(bytes);
            free_before = free_before.max(first_use.free);
        }
    }
    let without_guests = Space {
        free: space.free.saturating_add(written),
        ..space
    };
    let lost = free_before.saturating_sub(space.free);
    !without_guests.is_short() && written >= lost / 2
}

/// The size of what has changed under `root` since `time`. It follows no link.
fn bytes_changed_since(root: PathBuf, time: i64) -> io::Result<u64> {
    let mut bytes = 0_u64;
    let mut pending = vec![root];
    while let Some(folder) = pending.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let metadata = entry.metadata()?;
            if metadata.ctime() >= time {
                let size = metadata.blocks().saturating_mul(BLOCK_BYTES);
                bytes = bytes.saturating_add(size.max(FILE_BYTES));
            }
            if metadata.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    Ok(bytes)
}
