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
    SYS_unshare, SYS_setns, SYS_mount, SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev,
    SYS_pidfd_getfd,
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

/// The rules of every guest.
fn common_rules() -> Filter {
    let mut filter = Filter::new();
    filter.on_calls_from(FIRST_UNKNOWN_CALL, Action::Fail(ENOSYS));
    filter.on_calls(HIDDEN, Action::Fail(ENOSYS));
    filter.on_calls(FORBIDDEN, Action::Fail(EPERM));
    // A guest may start processes and threads, but not in a new user namespace.
    filter.restrict(ArgumentRule {
        call: SYS_clone,
        argument: 0,
        mask: CLONE_NEWUSER,
        allowed: &[0],
    });
    // A guest's processes are found and counted by their session, so none may leave it.
    filter.on_calls(&[SYS_setsid], Action::Pretend);
    filter
}

pub fn for_bubblewrap() -> Vec<sock_filter> {
    let mut filter = common_rules();
    // Some other families of sockets, such as a virtual machine's, ignore the network namespace.
    filter.restrict(ArgumentRule {
        call: SYS_socket,
        argument: 0,
        mask: ALL_BITS,
        allowed: &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK],
    });
    filter.allow_the_rest()
}

/// A Landlock guest is in the host's namespaces, so these rules stand in for namespaces of its own.
pub fn for_landlock(has_loopback: bool) -> Vec<sock_filter> {
    let mut filter = common_rules();
    if has_loopback {
        // The `loopback` module answers these, and never lets the kernel carry one out.
        filter.on_calls(&[SYS_socket, SYS_connect], Action::AskHost);
        // Its sockets are local ones, which would refuse TCP's options.
        filter.pretend_if(SYS_setsockopt, 1, IPPROTO_TCP);
    }
    // Its processes are killed by their group, so none may leave it.
    filter.on_calls(&[SYS_setpgid], Action::Pretend);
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
