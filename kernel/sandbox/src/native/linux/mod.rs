//! Linux: bubblewrap where it works and Landlock where it does not, each with a seccomp filter.
#![allow(unsafe_code)]

mod bpf;
mod bubblewrap;
mod chmod;
mod gpu;
mod groups;
mod landlock;
mod link;
mod listener;
mod loopback;
mod memory;
mod processes;
mod sampler;
mod seccomp;
mod template;

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::path::PathBuf;
use std::sync::LazyLock;

use coevo_core::scratch::ScratchFolder;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sched::{CloneFlags, clone};
use nix::sys::resource::Resource;
use nix::sys::stat::Mode;
use nix::unistd::{Pid, getpid};

pub use gpu::check as check_gpu;
pub use memory::{memory, oom_kills};
pub use sampler::sample;
pub use template::{Fork, Template};

use super::process::{Launch, lower_limit};
use super::spec::ProcessSpec;
use crate::Isolation;

pub const ISOLATIONS: &[Isolation] = &[Isolation::Bubblewrap, Isolation::Landlock];
pub const REMEDY: &str =
    "install bubblewrap, or use Linux 6.2 or later with Landlock; or set `sandbox.kind = \"wasm\"`";
pub const PATH: &[&str] = &["/usr/local/bin", "/usr/bin", "/bin", "/usr/local/go/bin"];

/// The `fcntl` command that chooses the signal which a descriptor's owner gets. libc does not name
/// it, and it has this number on every architecture that coevo builds for.
const F_SETSIG: i32 = 10;
/// How many processes and threads a fork bomb can add to the machine's before a sample sees it.
const TASK_HEADROOM: u64 = 8192;
/// The stack of a new process, until its program starts.
const CHILD_STACK_BYTES: usize = 64 << 10;

/// What every guest may read. `/usr/src` and most of `/etc` are left out, because they hold
/// projects and secrets. HTTP clients read the public certificates, even if they use no TLS.
pub fn system() -> &'static [PathBuf] {
    const FIXED: &str = "
        /bin /sbin /lib /lib64
        /usr/bin /usr/sbin /usr/lib /usr/lib64 /usr/libexec /usr/include /usr/share
        /usr/local/bin /usr/local/lib /usr/local/lib64 /usr/local/libexec /usr/local/include
        /usr/local/share /usr/local/go /nix/store
        /etc/alternatives /etc/ld.so.cache /etc/fonts /etc/ssl/openssl.cnf
        /etc/ssl/cert.pem /etc/ssl/ca-bundle.pem /etc/ssl/certs/ca-certificates.crt
        /etc/pki/tls/cert.pem /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem
        /etc/mime.types /etc/apache2/mime.types /etc/httpd/conf/mime.types
        /sys/devices/system/cpu";
    static SYSTEM: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let mut paths: Vec<_> = FIXED.split_whitespace().map(PathBuf::from).collect();
        // Java keeps its settings in folders such as `/etc/java-21-openjdk`.
        for entry in std::fs::read_dir("/etc").into_iter().flatten().flatten() {
            if entry.file_name().to_string_lossy().starts_with("java") {
                paths.push(entry.path());
            }
        }
        paths.retain(|path| path.exists());
        paths
    });
    &SYSTEM
}

/// What `isolation` cannot stop on this machine.
pub fn not_enforced(isolation: Isolation) -> Vec<&'static str> {
    if isolation == Isolation::Landlock && !landlock::scopes_signals() {
        return vec!["signals to your other processes (that needs Linux 6.12)"];
    }
    Vec::new()
}

/// The same port serves every guest, because none is on the host's loopback.
pub fn loopback_port() -> io::Result<u16> {
    Ok(26386)
}

/// How to start the process of `spec` under `isolation`.
pub fn confine(
    isolation: Isolation,
    spec: &ProcessSpec,
    scratch: &ScratchFolder,
) -> io::Result<Launch> {
    match isolation {
        Isolation::Bubblewrap => bubblewrap::launch(spec, scratch),
        Isolation::Landlock => landlock::launch(spec, scratch),
        Isolation::Seatbelt => Err(io::Error::other("it is only on macOS")),
    }
}

/// The restrictions that a new process applies to itself before its program starts.
pub struct Confinement {
    lifeline: Lifeline,
    /// The guest's `RLIMIT_NPROC`, which counts all of the user's processes and threads.
    max_tasks: u64,
    landlock: Option<landlock::Domain>,
}

impl Confinement {
    fn new(landlock: Option<landlock::Domain>) -> io::Result<Self> {
        let running_tasks = u64::from(nix::sys::sysinfo::sysinfo()?.process_count());
        Ok(Self {
            lifeline: Lifeline::new()?,
            max_tasks: running_tasks + TASK_HEADROOM,
            landlock,
        })
    }

    /// Runs in the new process, which leads its group. It makes only system calls.
    pub fn apply(&self) -> Result<(), Errno> {
        self.lifeline.tie_to(getpid())?;
        volunteer_for_oom_killer();
        lower_limit(Resource::RLIMIT_NPROC, self.max_tasks)?;
        match &self.landlock {
            Some(domain) => domain.enter(),
            None => Ok(()),
        }
    }
}

/// A pipe that kills a guest if coevo dies. Only coevo holds its ends, so they close however coevo
/// exits. When one end of a pipe closes, the kernel signals the owner of the other.
struct Lifeline {
    reader: PipeReader,
    writer: PipeWriter,
}

impl Lifeline {
    fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        Ok(Self { reader, writer })
    }

    /// Makes the group of `leader` that owner, and SIGKILL that signal. It makes only system calls.
    fn tie_to(&self, leader: Pid) -> Result<(), Errno> {
        // A negative id names a group.
        let group = -leader.as_raw();
        // Either end may be the first to close.
        for end in [self.reader.as_raw_fd(), self.writer.as_raw_fd()] {
            // SAFETY: each of these commands takes an integer.
            unsafe {
                Errno::result(libc::fcntl(end, libc::F_SETOWN, group))?;
                Errno::result(libc::fcntl(end, F_SETSIG, libc::SIGKILL))?;
                Errno::result(libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC))?;
            }
        }
        Ok(())
    }
}

/// If the machine runs out of memory between two samples, the kernel should kill a guest and not
/// coevo. So this process takes the highest score, where it can.
fn volunteer_for_oom_killer() {
    let flags = OFlag::O_WRONLY | OFlag::O_CLOEXEC;
    if let Ok(score) = open(c"/proc/self/oom_score_adj", flags, Mode::empty()) {
        let _ = nix::unistd::write(score, b"1000");
    }
}

/// Runs `child` as a new process that borrows our memory, and returns once that process has started
/// its program.
///
/// # Safety
///
/// `child` must make only system calls.
pub unsafe fn fork(child: &dyn Fn() -> isize) -> Result<Pid, Errno> {
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    let mut stack = vec![0; CHILD_STACK_BYTES];
    // SAFETY: this thread is suspended until the child is done with `stack` and with what it
    // borrows.
    unsafe { clone(Box::new(child), &mut stack, flags, Some(libc::SIGCHLD)) }
}

/// Marks every descriptor from `first` to close when the program starts. It gives `false` if this
/// kernel cannot do that in one call.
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
