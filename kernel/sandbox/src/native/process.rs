//! Starts a confined program in a session of its own, and ends the whole of it.
//!
//! `std::process` would `fork` to confine its child, which copies the page tables of a process that
//! holds a model. So the steps between the new process and its program are taken here.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, OsString, c_char};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, chdir, setsid};

use super::cell::Scratch;
use super::os;

pub const FILE_BYTES: u64 = 1 << 30;
pub const DESCRIPTORS: u64 = 1024;
/// Standard input, output and error, the channel for host calls, and one for the isolation's own use.
const GIVEN: usize = 5;

/// How an isolation wants its guest started.
pub struct Launch {
    pub argv: Vec<OsString>,
    pub env: BTreeMap<String, OsString>,
    pub folder: PathBuf,
    /// Becomes descriptor 4.
    pub extra: Option<OwnedFd>,
    pub restraint: os::Restraint,
}

/// The host's ends of a guest's streams.
pub struct Streams {
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub channel: UnixStream,
}

pub struct Process {
    /// Also the id of its session and its group.
    pub pid: Pid,
    exit: Option<WaitStatus>,
    _restraint: os::Restraint,
    pub scratch: Option<Scratch>,
}

fn c_string(bytes: &[u8]) -> io::Result<CString> {
    CString::new(bytes).map_err(|_| io::Error::other("an argument or a variable holds a NUL byte"))
}

fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    strings
        .iter()
        .map(|string| string.as_ptr())
        .chain([std::ptr::null()])
        .collect()
}

impl Process {
    pub fn start(launch: Launch, scratch: Scratch) -> io::Result<(Self, Streams)> {
        let Launch {
            argv,
            env,
            folder,
            extra,
            restraint,
        } = launch;
        let argv = argv
            .iter()
            .map(|word| c_string(word.as_bytes()))
            .collect::<io::Result<Vec<_>>>()?;
        let env = env
            .iter()
            .map(|(name, value)| c_string(&[name.as_bytes(), b"=", value.as_bytes()].concat()));
        let env = env.collect::<io::Result<Vec<_>>>()?;
        let (argv, env, folder) = (
            pointers(&argv),
            pointers(&env),
            c_string(folder.as_os_str().as_bytes())?,
        );

        let stdin = File::open(scratch.stdin())?;
        let ((stdout, out), (stderr, err), (mut failures, failure)) =
            (io::pipe()?, io::pipe()?, io::pipe()?);
        let (channel, calls) = UnixStream::pair()?;
        let mut given = vec![
            stdin.as_raw_fd(),
            out.as_raw_fd(),
            err.as_raw_fd(),
            calls.as_raw_fd(),
        ];
        given.extend(extra.as_ref().map(AsRawFd::as_raw_fd));

        // Until its program starts, the child may share our memory. It must not allocate, lock or unwind.
        let enter = || {
            setsid()?;
            chdir(folder.as_c_str())?;
            restraint.apply()?;
            hand_over(&given)?;
            lower_limits()?;
            reset_signals()?;
            // SAFETY: both arrays end with null, and their strings outlive the call.
            unsafe { libc::execve(argv[0], argv.as_ptr(), env.as_ptr()) };
            Err(Errno::last())
        };
        let report = raise(&failure)?;
        let child = || {
            let Err::<std::convert::Infallible, _>(errno) = enter();
            let _ = nix::unistd::write(&report, &[errno as u8]);
            // SAFETY: `_exit` runs none of our code.
            unsafe { libc::_exit(127) }
        };
        // No handler of ours may run in the child.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: `child` makes only system calls, and ends in `execve` or `_exit`.
        let pid = unsafe { os::fork(&child) };
        mask.thread_set_mask()?;
        let process = Self {
            pid: pid?,
            exit: None,
            _restraint: restraint,
            scratch: Some(scratch),
        };

        drop((failure, report));
        let mut errno = [0];
        match failures.read(&mut errno)? {
            0 => Ok((
                process,
                Streams {
                    stdout: stdout.into(),
                    stderr: stderr.into(),
                    channel,
                },
            )),
            _ => Err(io::Error::from_raw_os_error(errno[0].into())),
        }
    }

    /// How the first process ended, if it has. The rest of its group ends with it.
    pub fn exit(&mut self) -> Option<WaitStatus> {
        if self.exit.is_none() {
            let status = waitpid(self.pid, Some(WaitPidFlag::WNOHANG));
            // nix cannot name a real-time signal, but it has reaped the process all the same.
            let status = status.unwrap_or(WaitStatus::Signaled(self.pid, Signal::SIGKILL, false));
            if status != WaitStatus::StillAlive {
                self.kill();
                self.exit = Some(status);
            }
        }
        self.exit
    }

    pub fn kill(&self) {
        if self.exit.is_none() {
            let _ = killpg(self.pid, Signal::SIGKILL);
        }
    }
}

impl Drop for Process {
    /// Blocks until the process is reaped and its scratch folder is gone.
    fn drop(&mut self) {
        self.kill();
        while self.exit.is_none() && waitpid(self.pid, None) == Err(Errno::EINTR) {}
    }
}

/// A copy of `descriptor` that `hand_over` will not overwrite.
fn raise(descriptor: &io::PipeWriter) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, GIVEN as RawFd)?)
}

/// Numbers `given` from 0, and lets no other descriptor through to the program.
fn hand_over(given: &[RawFd]) -> Result<(), Errno> {
    let mut raised = [0; GIVEN];
    for (raised, given) in raised.iter_mut().zip(given) {
        // SAFETY: only this process's own table of descriptors changes.
        *raised =
            Errno::result(unsafe { libc::fcntl(*given, libc::F_DUPFD_CLOEXEC, GIVEN as RawFd) })?;
    }
    for (number, raised) in (0..).zip(&raised[..given.len()]) {
        // SAFETY: as above.
        Errno::result(unsafe { libc::dup2(*raised, number) })?;
    }
    let first = given.len() as RawFd;
    if !os::close_on_exec_from(first) {
        for number in first..getrlimit(Resource::RLIMIT_NOFILE)?.0.min(1 << 16) as RawFd {
            // SAFETY: as above.
            unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

pub fn lower_limit(resource: Resource, limit: u64) -> Result<(), Errno> {
    let limit = limit.min(getrlimit(resource)?.1);
    setrlimit(resource, limit, limit)
}

fn lower_limits() -> Result<(), Errno> {
    lower_limit(Resource::RLIMIT_CORE, 0)?;
    lower_limit(Resource::RLIMIT_FSIZE, FILE_BYTES)?;
    lower_limit(Resource::RLIMIT_NOFILE, DESCRIPTORS)
}

fn reset_signals() -> Result<(), Errno> {
    for signal in Signal::iterator() {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(signal as i32, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask()
}

/// Each guest in flight holds five of our descriptors, and the usual soft limit is 1024 or less.
pub fn raise_own_descriptor_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(10_240)), hard);
    }
}
