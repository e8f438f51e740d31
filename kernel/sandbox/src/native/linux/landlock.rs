//! Landlock: the guest stays in the host's namespaces, and may open only what it was given.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetError, Scope, path_beneath_rules,
};
use nix::errno::Errno;

use super::{Restraint, modes, seccomp};
use crate::Isolation;
use crate::native::cell::{Cell, Scratch};
use crate::native::process::Launch;

/// Before this, from Linux 6.2, a guest could truncate any file of the user's.
const OLDEST: ABI = ABI::V3;
const NEWEST: ABI = ABI::V6;
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
/// The rest of `/proc` tells of the user's other processes.
const MACHINE: [&str; 3] = ["/proc/cpuinfo", "/proc/meminfo", "/proc/stat"];

pub struct Domain {
    ruleset: OwnedFd,
    filter: Vec<libc::sock_filter>,
    modes: UnixStream,
}

pub fn scopes_signals() -> bool {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .scope(Scope::Signal)
        .is_ok()
}

fn ruleset(readable: &[&Path], writable: &[&Path]) -> Result<Option<OwnedFd>, RulesetError> {
    let write = AccessFs::from_all(NEWEST)
        & !(AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev);
    let ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(OLDEST))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(path_beneath_rules(readable, AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(writable, write))?;
    Ok(ruleset.into())
}

pub fn launch(cell: &Cell, scratch: &Scratch) -> io::Result<Launch> {
    let (folder, temporary, stdin) = (cell.folder(scratch), scratch.temporary(), scratch.stdin());
    let readable = [cell.readable(), MACHINE.map(Path::new).into(), vec![&stdin]].concat();
    let writable = [&DEVICES.map(Path::new)[..], &[&folder, &temporary]].concat();
    let missing =
        || io::Error::other("this kernel has no Landlock, or one older than that of Linux 6.2");
    let ruleset = match ruleset(&readable, &writable) {
        Err(RulesetError::HandleAccesses(_)) | Ok(None) => return Err(missing()),
        Err(error) => return Err(io::Error::other(error)),
        Ok(Some(ruleset)) => ruleset,
    };
    let (filter, modes) = (
        seccomp::filter(Isolation::Landlock),
        modes::serve(&[&folder, &temporary])?,
    );
    let restraint = Restraint::new(Some(Domain {
        ruleset,
        filter,
        modes,
    }))?;
    Ok(Launch {
        argv: cell.argv.clone(),
        env: cell.variables(&temporary),
        folder,
        extra: None,
        restraint,
    })
}

impl Domain {
    /// Confines this process for good. It makes only system calls.
    pub fn enter(&self) -> Result<(), Errno> {
        nix::sys::prctl::set_no_new_privs()?;
        // Version 3 of `capset`, for this process: two words of each of its three sets, all empty.
        let (mut header, none) = ([0x2008_0522_u32, 0], [0_u32; 6]);
        let program = libc::sock_fprog {
            len: self.filter.len() as u16,
            filter: self.filter.as_ptr().cast_mut(),
        };
        // SAFETY: each pointer is to a live value of the layout that its call expects.
        unsafe {
            Errno::result(libc::syscall(
                libc::SYS_capset,
                header.as_mut_ptr(),
                none.as_ptr(),
            ))?;
            Errno::result(libc::syscall(
                libc::SYS_landlock_restrict_self,
                self.ruleset.as_raw_fd(),
                0,
            ))?;
        }
        // SAFETY: `program` points to the filter, which is live.
        let install = |flags: libc::c_ulong| unsafe {
            Errno::result(libc::syscall(
                libc::SYS_seccomp,
                libc::SECCOMP_SET_MODE_FILTER,
                flags,
                &raw const program,
            ))
        };
        match install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER) {
            Ok(listener) => modes::hand_over(&self.modes, listener as RawFd),
            // A process has one listener at most, and some containers take it. Then every `chmod` fails.
            Err(_) => install(0).map(drop),
        }
    }
}
