//! Linux: bubblewrap where it works and Landlock where it does not, each with a seccomp filter.
#![allow(unsafe_code)]

mod bubblewrap;
mod census;
mod landlock;
mod modes;
mod seccomp;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sched::{CloneFlags, clone};
use nix::sys::resource::Resource;
use nix::sys::stat::Mode;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::unistd::{AccessFlags, Pid, access, getpid};

pub use census::sample;

use super::cell::{Cell, Scratch};
use super::process::{Launch, lower_limit};
use crate::Isolation;

pub const ISOLATIONS: &[Isolation] = &[Isolation::Bubblewrap, Isolation::Landlock];
pub const REMEDY: &str =
    "install bubblewrap, or use Linux 6.2 or later with Landlock; or set `sandbox.kind = \"wasm\"`";
pub const PATH: &[&str] = &["/usr/local/bin", "/usr/bin", "/bin", "/usr/local/go/bin"];

/// What every guest may read. `/usr/src` and most of `/etc` are left out: they hold projects and secrets.
pub fn system() -> &'static [PathBuf] {
    const FIXED: &str = "/bin /sbin /lib /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/libexec /usr/include \
        /usr/share /usr/local/bin /usr/local/lib /usr/local/lib64 /usr/local/libexec /usr/local/include /usr/local/share \
        /usr/local/go /nix/store /etc/alternatives /etc/ld.so.cache /etc/fonts /etc/ssl/openssl.cnf /sys/devices/system/cpu";
    static SYSTEM: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let etc = std::fs::read_dir("/etc").into_iter().flatten().flatten();
        let java = etc
            .filter(|entry| entry.file_name().to_string_lossy().starts_with("java"))
            .map(|entry| entry.path());
        FIXED
            .split_whitespace()
            .map(PathBuf::from)
            .chain(java)
            .filter(|path| path.exists())
            .collect()
    });
    &SYSTEM
}

/// Where scratch folders go. Files in a `/tmp` that is in memory would escape the memory limit.
pub fn scratch_folder() -> PathBuf {
    let is_in_memory =
        || statfs("/tmp").is_ok_and(|system| system.filesystem_type() == TMPFS_MAGIC);
    if std::env::var_os("TMPDIR").is_none()
        && is_in_memory()
        && access("/var/tmp", AccessFlags::W_OK).is_ok()
    {
        return "/var/tmp".into();
    }
    std::env::temp_dir()
}

pub fn not_enforced(isolation: Isolation) -> Vec<&'static str> {
    let lacks_scopes = isolation == Isolation::Landlock && !landlock::scopes_signals();
    lacks_scopes
        .then_some("signals to your other processes (that needs Linux 6.12)")
        .into_iter()
        .collect()
}

pub fn confine(isolation: Isolation, cell: &Cell, scratch: &Scratch) -> io::Result<Launch> {
    match isolation {
        Isolation::Bubblewrap => bubblewrap::launch(cell, scratch),
        Isolation::Landlock => landlock::launch(cell, scratch),
        Isolation::Seatbelt => Err(io::Error::other("it is only on macOS")),
    }
}

/// What a new process takes upon itself before its program starts.
pub struct Restraint {
    /// Only coevo holds this pipe. When either end closes, as both do however coevo ends, the kernel
    /// tells the owner of the other. That owner is the guest's group, and the signal is SIGKILL.
    lifeline: (PipeReader, PipeWriter),
    /// The user's tasks that a fork bomb can reach before a sample sees it.
    tasks: u64,
    landlock: Option<landlock::Domain>,
}

/// The `fcntl` that chooses that signal. It has this number on every architecture that coevo builds for.
const F_SETSIG: i32 = 10;

impl Restraint {
    fn new(landlock: Option<landlock::Domain>) -> io::Result<Self> {
        let tasks = u64::from(nix::sys::sysinfo::sysinfo()?.process_count()) + 8192;
        Ok(Self {
            lifeline: io::pipe()?,
            tasks,
            landlock,
        })
    }

    /// Runs in the new process, which leads its group. It makes only system calls.
    pub fn apply(&self) -> Result<(), Errno> {
        let settings = [
            (libc::F_SETOWN, -getpid().as_raw()),
            (F_SETSIG, libc::SIGKILL),
            (libc::F_SETFL, libc::O_ASYNC),
        ];
        for end in [self.lifeline.0.as_raw_fd(), self.lifeline.1.as_raw_fd()] {
            for (command, value) in settings {
                // SAFETY: each of these commands takes an integer.
                Errno::result(unsafe { libc::fcntl(end, command, value) })?;
            }
        }
        // If the machine runs out of memory between two samples, the kernel picks a guest and not coevo.
        if let Ok(score) = open(
            c"/proc/self/oom_score_adj",
            OFlag::O_WRONLY | OFlag::O_CLOEXEC,
            Mode::empty(),
        ) {
            let _ = nix::unistd::write(score, b"1000");
        }
        lower_limit(Resource::RLIMIT_NPROC, self.tasks)?;
        self.landlock
            .as_ref()
            .map_or(Ok(()), landlock::Domain::enter)
    }
}

/// Runs `child` as a new process that borrows our memory, and returns once it has started its program.
///
/// # Safety
///
/// `child` must make only system calls.
pub unsafe fn fork(child: &dyn Fn() -> isize) -> Result<Pid, Errno> {
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    let mut stack = vec![0; 64 << 10];
    // SAFETY: this thread is suspended until the child is done with `stack` and with what it borrows.
    unsafe { clone(Box::new(child), &mut stack, flags, Some(libc::SIGCHLD)) }
}

/// Marks every descriptor from `first` to close when the program starts, if the kernel can do so at once.
pub fn close_on_exec_from(first: RawFd) -> bool {
    // SAFETY: it takes only integers.
    unsafe {
        libc::syscall(
            libc::SYS_close_range,
            first,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        ) == 0
    }
}
