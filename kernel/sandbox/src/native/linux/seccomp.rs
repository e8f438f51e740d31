//! The system calls that a guest may not make, as a seccomp filter.
//!
//! It is assembled here because its rules give several different answers, and it must refuse every
//! call that is newer than this list. seccompiler can do neither in one filter.

use libc::*;

use crate::Isolation;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// `fchmodat2`. It and all later calls are missing from Linux 6.5, so programs manage without them.
const FIRST_UNKNOWN: u32 = 452;
/// The answer to a call that does nothing, and says that it succeeded.
const PRETEND: c_int = 0;

/// Ways into the kernel that no guest needs, and memory that no sample would count.
#[rustfmt::skip]
const MISSING: &[c_long] = &[
    SYS_clone3, SYS_io_uring_setup, SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_keyctl, SYS_add_key,
    SYS_request_key, SYS_memfd_create, SYS_shmget, SYS_msgget, SYS_mq_open, SYS_syslog,
];
#[rustfmt::skip]
const FORBIDDEN: &[c_long] = &[
    SYS_unshare, SYS_setns, SYS_mount, SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd,
];

/// What reaches the host's own sockets, shared memory and processes where there are no namespaces.
#[rustfmt::skip]
const SHARED: &[c_long] = &[
    SYS_socket, SYS_connect, SYS_bind, SYS_shmat, SYS_shmctl, SYS_semget, SYS_semop, SYS_semtimedop, SYS_semctl,
    SYS_msgsnd, SYS_msgrcv, SYS_msgctl, SYS_mq_unlink, SYS_inotify_add_watch, SYS_fanotify_init, SYS_ioprio_set,
    SYS_setpriority,
];
/// These name a process first, and 0 is the caller.
const ONLY_SELF: &[c_long] = &[
    SYS_prlimit64,
    SYS_sched_setaffinity,
    SYS_sched_setscheduler,
    SYS_sched_setparam,
    SYS_sched_setattr,
];
/// Landlock does not guard a file's owner, times or attributes, and a filter cannot see paths.
#[rustfmt::skip]
const METADATA: &[c_long] = &[
    SYS_fchown, SYS_fchownat, SYS_utimensat, SYS_setxattr, SYS_lsetxattr, SYS_fsetxattr, SYS_removexattr,
    SYS_lremovexattr, SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")] SYS_chown,
    #[cfg(target_arch = "x86_64")] SYS_lchown,
    #[cfg(target_arch = "x86_64")] SYS_utime,
    #[cfg(target_arch = "x86_64")] SYS_utimes,
    #[cfg(target_arch = "x86_64")] SYS_futimesat,
];
/// Nor does it guard a file's mode. `modes` answers these.
#[rustfmt::skip]
const MODES: &[c_long] = &[SYS_fchmod, SYS_fchmodat, #[cfg(target_arch = "x86_64")] SYS_chmod];

pub fn filter(isolation: Isolation) -> Vec<sock_filter> {
    let mut filter = Filter(vec![
        load(4),
        jump(BPF_JEQ, ARCHITECTURE, 1, 0),
        answer(SECCOMP_RET_KILL_PROCESS),
        load(0),
        jump(BPF_JGE, FIRST_UNKNOWN, 0, 1),
        refuse(ENOSYS),
    ]);
    filter.always(MISSING, refuse(ENOSYS));
    filter.always(FORBIDDEN, refuse(EPERM));
    filter.unless(SYS_clone, 0, CLONE_NEWUSER, &[0]);
    // The session is how a guest's processes are found and counted.
    filter.always(&[SYS_setsid], refuse(PRETEND));
    if isolation == Isolation::Bubblewrap {
        // Some families, such as a virtual machine's, ignore the network namespace.
        filter.unless(SYS_socket, 0, !0, &[AF_UNIX, AF_INET, AF_INET6, AF_NETLINK]);
    } else {
        // With no namespace to die with, the group is how they are killed.
        filter.always(&[SYS_setpgid], refuse(PRETEND));
        filter.always(METADATA, refuse(PRETEND));
        filter.always(MODES, answer(SECCOMP_RET_USER_NOTIF));
        filter.always(SHARED, refuse(EPERM));
        // A datagram socket can send to any address, even one that was made as half of a pair.
        filter.unless(SYS_socketpair, 1, 0xf, &[SOCK_STREAM, SOCK_SEQPACKET]);
        ONLY_SELF
            .iter()
            .for_each(|&call| filter.unless(call, 0, !0, &[0]));
    }
    filter.0.push(answer(SECCOMP_RET_ALLOW));
    filter.0
}

/// The filter as bubblewrap reads it.
pub fn bytes(filter: &[sock_filter]) -> Vec<u8> {
    filter
        .iter()
        .flat_map(|step| {
            [
                &step.code.to_ne_bytes()[..],
                &[step.jt, step.jf],
                &step.k.to_ne_bytes(),
            ]
            .concat()
        })
        .collect()
}

/// Between rules, the accumulator holds the number of the call.
struct Filter(Vec<sock_filter>);

impl Filter {
    fn always(&mut self, calls: &[c_long], action: sock_filter) {
        let go_on = step(BPF_JMP | BPF_JA, 1);
        self.choose(calls.iter().map(|&call| call as u32), action, go_on);
    }

    /// Refuses `call` unless the bits `mask` of its `argument` are one of `allowed`.
    fn unless(&mut self, call: c_long, argument: u32, mask: c_int, allowed: &[c_int]) {
        self.0
            .push(jump(BPF_JEQ, call as u32, 0, allowed.len() as u8 + 4));
        self.0.extend([
            load(16 + 8 * argument),
            step(BPF_ALU | BPF_AND | BPF_K, mask as u32),
        ]);
        self.choose(
            allowed.iter().map(|&value| value as u32),
            answer(SECCOMP_RET_ALLOW),
            refuse(EPERM),
        );
    }

    /// Takes the step `then` if the accumulator is one of `values`, and `otherwise` if not.
    fn choose(
        &mut self,
        values: impl ExactSizeIterator<Item = u32>,
        then: sock_filter,
        otherwise: sock_filter,
    ) {
        let count = values.len();
        self.0.extend(
            values
                .enumerate()
                .map(|(place, value)| jump(BPF_JEQ, value, (count - place) as u8, 0)),
        );
        self.0.extend([otherwise, then]);
    }
}

fn step(code: u32, k: u32) -> sock_filter {
    sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    }
}

/// Loads a word of `seccomp_data`: the call at 0, the architecture at 4, and the arguments from 16.
fn load(offset: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset)
}

/// Skips `yes` steps if the accumulator passes `test` against `value`, and `no` steps if not.
fn jump(test: u32, value: u32, yes: u8, no: u8) -> sock_filter {
    sock_filter {
        jt: yes,
        jf: no,
        ..step(BPF_JMP | test | BPF_K, value)
    }
}

fn answer(action: u32) -> sock_filter {
    step(BPF_RET | BPF_K, action)
}

fn refuse(errno: c_int) -> sock_filter {
    answer(SECCOMP_RET_ERRNO | errno as u32)
}
