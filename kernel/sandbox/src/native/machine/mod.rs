//! Checks whether the machine has what a native guest may expect of it.
//!
//! Nothing here reads what a guest says, so no guest can talk its way to an outage.

pub mod disk;

use std::fs::File;
use std::path::PathBuf;
use std::sync::RwLock;
use std::{io, thread};

use coevo_core::Error;

use disk::Space;

use super::os;
use crate::ending::size;

/// A guest may expect to start this many processes, and to open this many files.
const EXPECTED_HANDLES: usize = 32;
const PROBE_STACK_BYTES: usize = 64 << 10;

/// The memory that coevo and its guests can have, in bytes.
pub struct Memory {
    pub total: u64,
    pub available: u64,
}

/// Something that a machine can run out of.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Disk,
    Memory,
    Processes,
    Descriptors,
}

/// What one guest needs of the machine.
#[derive(Clone)]
pub struct Needs {
    /// The folders in which it writes.
    pub folders: Vec<PathBuf>,
    /// The bytes of memory that it may expect.
    pub memory: u64,
}

pub struct Shortage {
    pub resource: Resource,
    /// The outage, should this be the machine's fault.
    pub error: Error,
    /// Whether files that guests have left behind explain it.
    pub is_left_by_guests: bool,
}

impl Shortage {
    fn new(resource: Resource, cause: String, hint: &str) -> Self {
        Self {
            resource,
            error: Error::outage(cause).hint(hint),
            is_left_by_guests: false,
        }
    }
}

impl Needs {
    pub fn is_a_disk_full(&self) -> bool {
        let mut disks = self.folders.iter().filter_map(|folder| Space::of(folder));
        disks.any(Space::is_full)
    }

    /// How the machine falls short of `resource` now, if it does. This may block.
    pub fn shortage(&self, resource: Resource) -> Option<Shortage> {
        match resource {
            Resource::Disk => self.disk_shortage(),
            Resource::Memory => self.memory_shortage(),
            Resource::Processes => start_threads().err().map(|cause| {
                let cause = format!("this machine has no processes left for guests: {cause}");
                let hint = "end other programs, or raise `ulimit -u` or the container's limit on \
                    processes";
                Shortage::new(resource, cause, hint)
            }),
            Resource::Descriptors => open_files().err().map(|cause| {
                let cause = format!("this machine has no descriptors left for guests: {cause}");
                Shortage::new(resource, cause, "raise `ulimit -n`, or lower `--workers`")
            }),
        }
    }

    fn disk_shortage(&self) -> Option<Shortage> {
        self.folders.iter().find_map(|folder| {
            let space = Space::of(folder).filter(|space| space.is_short())?;
            let cause = format!(
                "the disk of `{}` is too full for native guests: it has room for {}",
                folder.display(),
                size(space.free)
            );
            let hint = "make room there, or set `TMPDIR` to a folder on another disk";
            Some(Shortage {
                is_left_by_guests: disk::is_filled_by_guests(folder, space),
                ..Shortage::new(Resource::Disk, cause, hint)
            })
        })
    }

    fn memory_shortage(&self) -> Option<Shortage> {
        let memory = os::memory();
        // A limit may be more than the machine has. A guest that leaks up to it is still at fault.
        let expected = self.memory.min(memory.total / 2);
        if memory.available >= expected {
            return None;
        }
        let cause = format!(
            "this machine ran out of memory while a native guest ran: {} is free without the \
             guest, which may need {}",
            size(memory.available),
            size(expected)
        );
        let hint = "end other programs, or give coevo more memory";
        Some(Shortage::new(Resource::Memory, cause, hint))
    }
}

/// Has [`EXPECTED_HANDLES`] threads alive at once. They count against every limit on processes.
fn start_threads() -> io::Result<()> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let _closed = gate.write();
        for _ in 0..EXPECTED_HANDLES {
            let builder = thread::Builder::new().stack_size(PROBE_STACK_BYTES);
            builder.spawn_scoped(scope, || drop(gate.read()))?;
        }
        Ok(())
    })
}

/// Has [`EXPECTED_HANDLES`] files open at once.
fn open_files() -> io::Result<()> {
    let files = (0..EXPECTED_HANDLES).map(|_| File::open("/dev/null"));
    files.collect::<io::Result<Vec<_>>>().map(drop)
}
