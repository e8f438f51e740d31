//! The system calls that a native guest may not make. `bpf` assembles these rules into a filter.

use libc::*;

use super::bpf::{Action, ArgumentRule, Filter};

/// The number of `fchmodat2`. Linux 6.5 has neither it nor any later call, so programs know how to
/// manage without them.
const FIRST_UNKNOWN_CALL: u32 = 452;
const ALL_BITS: c_int = !0;
/// The bits of a socket's type that are not flags.
pub const SOCKET_TYPE_BITS: c_int = 0xf;

/// Calls that seem not to exist, so that a program falls back on older ones. They are ways into the
/// kernel that no guest needs, or hold memory that no sample would count. `clone3` is here because
/// a filter cannot read its flags.
#[rustfmt::skip]
const HIDDEN: &[c_long] = &[
    SYS_clone3, SYS_io_uring_setup, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_keyctl,
    SYS_add_key, SYS_request_key, SYS_memfd_create, SYS_shmget, SYS_msgget, SYS_mq_open, SYS_syslog,
];
/// Calls that change namespaces or mounts, or reach into another process.
#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    SYS_unshare, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_tree, SYS_move_mount,
    SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_sethostname,
    SYS_setdomainname, SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd,
];

/// Calls that reach the host's sockets, shared memory and processes where there are no namespaces.
#[rustfmt::skip]
const REACH_THE_HOST: &[c_long] = &[
    SYS_socket, SYS_connect, SYS_bind, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop,
    SYS_semctl, SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_unlink, SYS_inotify_add_watch,
    SYS_fanotify_init, SYS_ioprio_set, SYS_setpriority,
];
/// Calls that change the process which their first argument names, where 0 is the caller.
const CHANGE_A_PROCESS: &[c_long] = &[
    SYS_prlimit64,
    SYS_sched_setaffinity,
    SYS_sched_setscheduler,
    SYS_sched_setparam,
    SYS_sched_setattr,
];
/// Calls that set a file's owner, times or attributes.
#[rustfmt::skip]
const SET_METADATA: &[c_long] = &[
    SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr,
    SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")] SYS_chown,
    #[cfg(target_arch = "x86_64")] SYS_lchown,
    #[cfg(target_arch = "x86_64")] SYS_utime,
    #[cfg(target_arch = "x86_64")] SYS_utimes,
    #[cfg(target_arch = "x86_64")] SYS_futimesat,
];
/// Calls that set a file's mode.
#[rustfmt::skip]
const SET_MODE: &[c_long] = &[SYS_fchmod, SYS_fchmodat, #[cfg(target_arch = "x86_64")] SYS_chmod];
/// Calls that put a process in another group, and those that tell its group.
pub const SET_GROUP: &[c_long] = &[SYS_setsid, SYS_setpgid];
#[rustfmt::skip]
pub const GET_GROUP: &[c_long] = &[SYS_getpgid, SYS_getsid, #[cfg(target_arch = "x86_64")] SYS_getpgrp];

/// What answers the calls that a Landlock guest's filter hands to the host.
#[derive(Clone, Copy, PartialEq)]
pub enum Listener {
    /// Nothing does, so a change of mode fails, and a change of group does nothing.
    Absent,
    Plain,
    WithLoopback,
}

/// A filter that allows `exception`, and then has the rules of every guest.
fn common_rules(exception: Option<c_long>) -> Filter {
    let mut filter = Filter::new();
    filter.on_calls(exception.as_slice(), Action::Allow);
    filter.on_calls(&[SYS_setns], Action::Fail(EPERM));
    filter.on_calls_from(FIRST_UNKNOWN_CALL, Action::Fail(ENOSYS));
    filter.on_calls(HIDDEN, Action::Fail(ENOSYS));
    filter.on_calls(FORBIDDEN, Action::Fail(EPERM));
    // A guest may start processes and threads, but not in a new user namespace.
    filter.restrict(ArgumentRule {
        call: SYS_clone,
        argument: 0,
        // A process made with `CLONE_PARENT` would not descend from its guest, and so not be counted.
        mask: CLONE_NEWUSER | CLONE_PARENT,
        allowed: &[0],
    });
    filter
}

pub fn for_bubblewrap() -> Vec<sock_filter> {
    bubblewrap_rules(None)
}

/// A template and its guests must enter the guests' namespaces. That takes a capability, which each
/// guest gives up before its code runs.
pub fn for_bubblewrap_template() -> Vec<sock_filter> {
    bubblewrap_rules(Some(SYS_setns))
}

fn bubblewrap_rules(exception: Option<c_long>) -> Vec<sock_filter> {
    let mut filter = common_rules(exception);
    // Some other families of sockets, such as a virtual machine's, ignore the network namespace.
    filter.restrict(ArgumentRule {
        call: SYS_socket,
        argument: 0,
        mask: ALL_BITS,
        allowed: &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK],
    });
    filter.allow_the_rest()
}

pub fn for_landlock(listener: Listener) -> Vec<sock_filter> {
    landlock_rules(None, listener)
}

/// Each guest of a template starts a session, and then adds [`for_landlock`]. Where two filters hand
/// a call over, the later one's listener gets it. So this one hands over the same calls, though it
/// has no listener of its own.
pub fn for_landlock_template() -> Vec<sock_filter> {
    landlock_rules(Some(SYS_setsid), Listener::Plain)
}

/// A Landlock guest is in the host's namespaces, so these rules stand in for namespaces of its own.
fn landlock_rules(exception: Option<c_long>, listener: Listener) -> Vec<sock_filter> {
    let mut filter = common_rules(exception);
    if listener == Listener::WithLoopback {
        // The `loopback` module answers these, and never lets the kernel carry one out.
        filter.on_calls(&[SYS_socket, SYS_connect], Action::AskHost);
        // Its sockets are local ones, which would refuse TCP's options.
        filter.pretend_if(SYS_setsockopt, 1, IPPROTO_TCP);
    }
    // Its processes are killed by their group, so none may leave it. The `groups` module stands in
    // for further groups.
    if listener == Listener::Absent {
        filter.on_calls(SET_GROUP, Action::Pretend);
    } else {
        filter.on_calls(SET_GROUP, Action::AskHost);
        filter.on_calls(GET_GROUP, Action::AskHost);
        filter.unless_positive(SYS_kill, Action::AskHost);
    }
    // Landlock guards neither a file's metadata nor its mode, and a filter cannot see paths. So
    // metadata is never changed, and the `chmod` module checks the path of each change of mode.
    filter.on_calls(SET_METADATA, Action::Pretend);
    filter.on_calls(SET_MODE, Action::AskHost);
    filter.on_calls(REACH_THE_HOST, Action::Fail(EPERM));
    // A datagram socket can send to any address, even if it was made as half of a pair.
    filter.restrict(ArgumentRule {
        call: SYS_socketpair,
        argument: 1,
        mask: SOCKET_TYPE_BITS,
        allowed: &[SOCK_STREAM, SOCK_SEQPACKET],
    });
    for &call in CHANGE_A_PROCESS {
        filter.restrict(ArgumentRule {
            call,
            argument: 0,
            mask: ALL_BITS,
            allowed: &[0],
        });
    }
    filter.allow_the_rest()
}
