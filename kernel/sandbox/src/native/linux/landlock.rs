//! Landlock: the guest stays in the host's namespaces, and may open only what it was given.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use coevo_core::scratch::ScratchFolder;
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use nix::errno::Errno;

use super::loopback::Loopback;
use super::seccomp::Listener;
use super::{Confinement, gpu, listener, seccomp};
use crate::native::process::Launch;
use crate::native::spec::ProcessSpec;

/// The Landlock of Linux 6.2. Under an older one, a guest could truncate any file of the user's.
const OLDEST: ABI = ABI::V3;
const NEWEST: ABI = ABI::V6;
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
/// All that a guest may read of `/proc`. The rest describes the user's other processes.
const PROC_FILES: [&str; 3] = ["/proc/cpuinfo", "/proc/meminfo", "/proc/stat"];

/// `_LINUX_CAPABILITY_VERSION_3`.
const CAPABILITY_VERSION: u32 = 0x2008_0522;

/// What a new process needs to confine itself. It is made beforehand, because that process must not
/// allocate.
pub struct Domain {
    ruleset: OwnedFd,
    /// The filter to use if it can have a listener.
    answered: Option<AnsweredFilter>,
    /// The filter to use if not.
    filter: Vec<libc::sock_filter>,
}

struct AnsweredFilter {
    filter: Vec<libc::sock_filter>,
    /// Leads to the thread that answers the calls which the filter hands over.
    listener_socket: UnixStream,
}

/// Whether this kernel can stop a guest from signalling processes outside its sandbox.
pub fn scopes_signals() -> bool {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .scope(Scope::Signal)
        .is_ok()
}

/// Rules that deny every path but these. [`OLDEST`] is required, and the rest of [`NEWEST`] is used
/// where the kernel has it.
fn ruleset(
    readable: &[&Path],
    writable: &[&Path],
    gpus: &[PathBuf],
) -> Result<Option<OwnedFd>, RulesetError> {
    let write = AccessFs::from_all(NEWEST)
        & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev);
    let use_device = AccessFs::from_read(NEWEST) | AccessFs::WriteFile | AccessFs::IoctlDev;
    let ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(OLDEST))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(writable, write))?
        .add_rules(path_beneath_rules(gpus, use_device))?;
    Ok(ruleset.into())
}

/// The rules of the process of `spec`.
pub fn ruleset_of(spec: &ProcessSpec, scratch: &ScratchFolder) -> io::Result<OwnedFd> {
    let folder = spec.folder(scratch);
    let temporary = scratch.temporary();
    let stdin = scratch.stdin();
    let mut readable = spec.readable();
    readable.extend(PROC_FILES.map(Path::new));
    readable.push(&stdin);
    let mut writable = Vec::from(DEVICES.map(Path::new));
    writable.push(&folder);
    writable.push(&temporary);
    let missing =
        || io::Error::other("this kernel has no Landlock, or one older than that of Linux 6.2");
    let mut gpus = Vec::new();
    if spec.has_gpu {
        gpus = gpu::devices();
        readable.extend(gpu::READABLE.map(Path::new));
        readable.extend(gpu::PROC_FILES.map(Path::new));
    }
    match ruleset(&readable, &writable, &gpus) {
        Err(RulesetError::HandleAccesses(_)) | Ok(None) => Err(missing()),
        Err(error) => Err(io::Error::other(error)),
        Ok(Some(ruleset)) => Ok(ruleset),
    }
}

/// A template has no listener, because each of its guests needs one, and can have only one.
pub fn launch_template(spec: &ProcessSpec, scratch: &ScratchFolder) -> io::Result<Launch> {
    Ok(Launch {
        argv: spec.argv.clone(),
        env: spec.variables(&scratch.temporary()),
        folder: scratch.work(),
        extra: None,
        confinement: Confinement::new(Some(Domain {
            ruleset: ruleset_of(spec, scratch)?,
            answered: None,
            filter: seccomp::for_landlock_template(),
        }))?,
    })
}

pub fn launch(spec: &ProcessSpec, scratch: &ScratchFolder) -> io::Result<Launch> {
    let ruleset = ruleset_of(spec, scratch)?;
    let folder = spec.folder(scratch);
    let temporary = scratch.temporary();
    let mut env = spec.variables(&temporary);
    let mut loopback = None;
    let mut extra = None;
    let mut listener = Listener::Plain;
    if let Some(port) = spec.loopback_port {
        let (ours, theirs) = UnixStream::pair()?;
        loopback = Some(Loopback::new(port, ours));
        extra = Some(theirs.into());
        listener = Listener::WithLoopback;
        env.insert("COEVO_LOOPBACK_DESCRIPTOR".into(), "4".into());
    }
    let confinement = Confinement::new(Some(Domain {
        ruleset,
        answered: Some(AnsweredFilter {
            filter: seccomp::for_landlock(listener),
            listener_socket: listener::serve(&[&folder, &temporary], loopback)?,
        }),
        filter: seccomp::for_landlock(Listener::Absent),
    }))?;
    Ok(Launch {
        argv: spec.argv.clone(),
        env,
        folder,
        extra,
        confinement,
    })
}

impl Domain {
    /// Confines this process for good. It makes only system calls.
    pub fn enter(&self) -> Result<(), Errno> {
        nix::sys::prctl::set_no_new_privs()?;
        drop_capabilities()?;
        let ruleset = self.ruleset.as_raw_fd();
        // SAFETY: it takes only integers.
        Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) })?;
        // A process can have only one listener, and some containers have taken it.
        if let Some(answered) = &self.answered
            && let Ok(descriptor) = install_filter(&answered.filter, listener::FILTER_FLAGS)
        {
            return listener::send(&answered.listener_socket, descriptor as RawFd);
        }
        install_filter(&self.filter, 0).map(drop)
    }
}

/// Installs a seccomp filter, and gives its listener if `flags` ask for one.
fn install_filter(
    filter: &[libc::sock_filter],
    flags: libc::c_ulong,
) -> Result<libc::c_long, Errno> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_ptr().cast_mut(),
    };
    let operation = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: `program` points to the filter, which outlives the call.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program) })
}

/// Gives up every capability, which matters when coevo runs as root.
fn drop_capabilities() -> Result<(), Errno> {
    let this_process = 0;
    let mut header = [CAPABILITY_VERSION, this_process];
    // The effective, permitted and inheritable sets have two words each.
    let empty_sets = [0_u32; 6];
    // SAFETY: both arrays have the layout that this version of `capset` expects.
    let result =
        unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), empty_sets.as_ptr()) };
    Errno::result(result).map(drop)
}
