//! Process groups for a Landlock guest.
//!
//! Its processes are found and killed by their one real group, so none may leave that. Yet programs
//! give a child a group or a session of its own, so that they can kill all of it on a timeout. So
//! the filter hands those calls to a thread of ours, which stands in for the kernel.
//!
//! A process's group is kept as its soft limit on file locks. Linux no longer enforces that limit,
//! and every descendant inherits it, even one that loses its parent.

use std::collections::BTreeSet;
use std::io;
use std::ptr::{null, null_mut};

use nix::errno::Errno;
use nix::unistd::{Pid, getsid};

use super::listener::Answer;
use super::processes;

/// How often a group's members are listed for one signal, since they may be forking meanwhile.
const MAX_LISTINGS: usize = 4;

/// Answers `setsid`, `setpgid`, `getsid`, `getpgid`, `getpgrp`, or a `kill` of a group.
pub fn answer(request: &libc::seccomp_notif) -> io::Result<Answer> {
    let caller = process_of_thread(Pid::from_raw(request.pid as i32)).ok_or(Errno::ESRCH)?;
    let session = getsid(Some(caller))?;
    let [first, second, ..] = request.data.args.map(|argument| argument as i32);
    // The guest can name only its own processes, and 0 is the caller.
    let own_process = |id| match id {
        0 => Ok(caller),
        _ if getsid(Some(Pid::from_raw(id))) == Ok(session) => Ok(Pid::from_raw(id)),
        _ => Err(Errno::ESRCH),
    };
    let group_of = |pid| own_group(pid).unwrap_or(session);
    let value = match request.data.nr.into() {
        libc::SYS_setsid => {
            join(caller, caller)?;
            caller.as_raw()
        }
        libc::SYS_setpgid => {
            let process = own_process(first)?;
            let group = if second == 0 {
                process
            } else {
                Pid::from_raw(second)
            };
            join(process, group)?;
            0
        }
        libc::SYS_getpgid | libc::SYS_getsid => group_of(own_process(first)?).as_raw(),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_getpgrp => group_of(caller).as_raw(),
        libc::SYS_kill if first == 0 => return Ok(signal(group_of(caller), second, session)),
        libc::SYS_kill => return Ok(signal(Pid::from_raw(first.wrapping_neg()), second, session)),
        _ => return Err(Errno::ENOSYS.into()),
    };
    Ok(Answer::Value(value))
}

fn lock_limit(pid: Pid) -> nix::Result<libc::rlimit> {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: it writes one `rlimit`.
    Errno::result(unsafe {
        libc::prlimit(pid.as_raw(), libc::RLIMIT_LOCKS, null(), &raw mut limit)
    })?;
    Ok(limit)
}

/// The group that `pid` or an ancestor was put in, if any.
fn own_group(pid: Pid) -> Option<Pid> {
    let id = lock_limit(pid).ok()?.rlim_cur.try_into().ok()?;
    Some(Pid::from_raw(id))
}

fn join(process: Pid, group: Pid) -> nix::Result<()> {
    let mut limit = lock_limit(process)?;
    limit.rlim_cur = group.as_raw().try_into().or(Err(Errno::EINVAL))?;
    // SAFETY: it reads one `rlimit`.
    Errno::result(unsafe {
        libc::prlimit(
            process.as_raw(),
            libc::RLIMIT_LOCKS,
            &raw const limit,
            null_mut(),
        )
    })
    .map(drop)
}

/// Sends `signal` to the members of `group`, which are all in the guest's `session`. If it has
/// none, the kernel decides under the guest's own rights.
fn signal(group: Pid, signal: i32, session: Pid) -> Answer {
    if group == session {
        return Answer::LeaveToKernel;
    }
    let mut signalled = BTreeSet::new();
    for _ in 0..MAX_LISTINGS {
        let mut members = processes::by_session().remove(&session).unwrap_or_default();
        members.retain(|&pid| own_group(pid) == Some(group) && signalled.insert(pid));
        if members.is_empty() {
            break;
        }
        for pid in members {
            // SAFETY: it takes only integers. nix cannot name a real-time signal.
            unsafe { libc::kill(pid.as_raw(), signal) };
        }
    }
    if signalled.is_empty() {
        Answer::LeaveToKernel
    } else {
        Answer::Value(0)
    }
}

fn process_of_thread(thread: Pid) -> Option<Pid> {
    let status = processes::read(thread, "status")?;
    let id = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?;
    id.trim().parse().ok().map(Pid::from_raw)
}
