//! Starts a confined program in a session of its own, and ends the whole of it.
//!
//! `std::process` would `fork` to confine its child, which copies the page tables of a process that
//! holds a model. So the steps between the new process and its program are taken here.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsString, c_char};
use std::fs::File;
use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;

use coevo_core::scratch::ScratchFolder;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, chdir, setsid};

use super::os;
use super::spec::ProcessSpec;

const MAX_FILE_BYTES: u64 = 1 << 30;
const MAX_DESCRIPTORS: u64 = 1024;
/// A guest starts with at most this many descriptors: standard input, output and error, the
/// channel for host calls, and one for the isolation's own use.
const GUEST_DESCRIPTORS: usize = 5;
/// Where descriptors must be closed one by one, no more than this many are tried.
const MAX_DESCRIPTORS_TO_CLOSE: u64 = 1 << 16;
/// How many descriptors coevo asks to be allowed for itself.
const OWN_DESCRIPTORS: u64 = 10_240;
/// A guest holds up to nine of coevo's descriptors, and more while it starts. The rest are left
/// for connections and files.
const OWN_DESCRIPTORS_PER_GUEST: u64 = 16;
/// The exit code of a child that could not start its program.
const EXEC_FAILED: i32 = 127;

/// How an isolation wants its guest started.
pub struct Launch {
    pub argv: Vec<OsString>,
    pub env: BTreeMap<String, OsString>,
    pub folder: PathBuf,
    /// Becomes descriptor 4.
    pub extra: Option<OwnedFd>,
    pub confinement: os::Confinement,
}

/// The host's ends of a guest's streams.
pub struct Streams {
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    pub channel: UnixStream,
}

impl Streams {
    /// New streams, and the guest's ends of them: its standard input, output and error, and its
    /// channel.
    fn open(scratch: &ScratchFolder) -> io::Result<(Self, [OwnedFd; 4])> {
        let stdin = File::open(scratch.stdin())?;
        let (stdout, guest_stdout) = io::pipe()?;
        let (stderr, guest_stderr) = io::pipe()?;
        let (channel, guest_channel) = UnixStream::pair()?;
        let streams = Self {
            stdout: stdout.into(),
            stderr: stderr.into(),
            channel,
        };
        let guest_ends = [
            stdin.into(),
            guest_stdout.into(),
            guest_stderr.into(),
            guest_channel.into(),
        ];
        Ok((streams, guest_ends))
    }
}

pub struct Process {
    /// Also the id of its session and its group.
    pub pid: Pid,
    exit: Option<WaitStatus>,
    /// It may lie in the folder of a template that `origin` keeps alive, so it is dropped first.
    pub scratch: Option<ScratchFolder>,
    origin: Origin,
}

enum Origin {
    /// It is coevo's child.
    Spawned {
        /// Kept for its lifeline, which kills the guest when it is dropped.
        _confinement: os::Confinement,
    },
    /// It is a template's.
    Forked(os::Fork),
}

fn c_string(bytes: &[u8]) -> io::Result<CString> {
    CString::new(bytes).map_err(|_| io::Error::other("an argument or a variable holds a NUL byte"))
}

/// The array of pointers that `execve` takes, which ends with null.
fn pointers(strings: &[CString]) -> Vec<*const c_char> {
    let pointers = strings.iter().map(|string| string.as_ptr());
    pointers.chain([std::ptr::null()]).collect()
}

impl Process {
    /// Returns once the program has started, or with the reason why it could not.
    pub fn start(launch: Launch, scratch: ScratchFolder) -> io::Result<(Self, Streams)> {
        let (streams, guest_ends) = Streams::open(&scratch)?;
        let mut descriptors = Vec::from(guest_ends.each_ref().map(AsRawFd::as_raw_fd));
        descriptors.extend(launch.extra.as_ref().map(AsRawFd::as_raw_fd));

        // A child that fails writes its `errno` to this pipe. A successful `execve` closes it.
        let (mut errno_reader, errno_writer) = io::pipe()?;
        let pid = spawn(&launch, &descriptors, errno_writer)?;
        let process = Self {
            pid,
            exit: None,
            scratch: Some(scratch),
            origin: Origin::Spawned {
                _confinement: launch.confinement,
            },
        };
        let mut errno = [0];
        if errno_reader.read(&mut errno)? > 0 {
            return Err(io::Error::from_raw_os_error(errno[0].into()));
        }
        Ok((process, streams))
    }

    /// Returns once `template` has forked the guest of `spec`, and that has confined itself.
    pub fn fork(
        template: Arc<os::Template>,
        spec: &ProcessSpec,
        scratch: ScratchFolder,
    ) -> io::Result<(Self, Streams)> {
        let (streams, guest_ends) = Streams::open(&scratch)?;
        let fork = template.fork(spec, &scratch, &guest_ends)?;
        let process = Self {
            pid: fork.pid(),
            exit: None,
            scratch: Some(scratch),
            origin: Origin::Forked(fork),
        };
        Ok((process, streams))
    }

    /// The process that adopts the guest's orphans, where that is outside the guest's session.
    pub fn init(&self) -> Option<Pid> {
        match &self.origin {
            Origin::Spawned { .. } => None,
            Origin::Forked(fork) => fork.init(),
        }
    }

    /// How the first process ended, if it has. The rest of the guest ends with it.
    pub fn poll_exit(&mut self) -> Option<WaitStatus> {
        if self.exit.is_none() {
            let status = match &self.origin {
                Origin::Spawned { .. } => waitpid(self.pid, Some(WaitPidFlag::WNOHANG)),
                Origin::Forked(fork) => fork.status(),
            };
            // The process has ended all the same if there is no status, as when nix cannot name a
            // real-time signal.
            let status = status.unwrap_or(WaitStatus::Signaled(self.pid, Signal::SIGKILL, false));
            if status != WaitStatus::StillAlive {
                self.kill();
                self.exit = Some(status);
            }
        }
        self.exit
    }

    /// Kills the whole guest. Once the first process is reaped its id may be another's, so nothing
    /// is sent after that.
    pub fn kill(&self) {
        if self.exit.is_none() {
            let _ = killpg(self.pid, Signal::SIGKILL);
        }
        if let Origin::Forked(fork) = &self.origin {
            fork.end_namespaces();
        }
    }

    /// Sends `signal` to the group, and to `pids`, which a sample has just found. Under bubblewrap
    /// a process can leave the group.
    pub fn signal_all(&self, pids: &[Pid], signal: Signal) {
        if self.exit.is_some() {
            return;
        }
        let _ = killpg(self.pid, signal);
        for &pid in pids {
            let _ = kill(pid, signal);
        }
    }
}

impl Drop for Process {
    /// Blocks until the process has ended and its scratch folder is gone.
    fn drop(&mut self) {
        self.kill();
        match &self.origin {
            Origin::Spawned { .. } => {
                while self.exit.is_none() && waitpid(self.pid, None) == Err(Errno::EINTR) {}
            }
            Origin::Forked(fork) => fork.reap(),
        }
    }
}

/// Makes a process that confines itself, and then runs the program of `launch` with `descriptors`.
fn spawn(launch: &Launch, descriptors: &[RawFd], errno_writer: PipeWriter) -> io::Result<Pid> {
    // The child may share our memory until its program starts, so it must not allocate, lock or
    // unwind. Everything that it needs is made first.
    let mut arguments = Vec::new();
    for argument in &launch.argv {
        arguments.push(c_string(argument.as_bytes())?);
    }
    let mut variables = Vec::new();
    for (name, value) in &launch.env {
        variables.push(c_string(
            &[name.as_bytes(), b"=", value.as_bytes()].concat(),
        )?);
    }
    let argv = pointers(&arguments);
    let envp = pointers(&variables);
    let folder = c_string(launch.folder.as_os_str().as_bytes())?;
    // This copy has a number that `install_descriptors` will not overwrite.
    let errno_writer = rustix::io::fcntl_dupfd_cloexec(errno_writer, GUEST_DESCRIPTORS as RawFd)?;

    let confine_and_exec = || -> Result<Infallible, Errno> {
        setsid()?;
        chdir(folder.as_c_str())?;
        launch.confinement.apply()?;
        install_descriptors(descriptors)?;
        lower_limits()?;
        reset_signals()?;
        // SAFETY: both arrays end with null, and their strings outlive the call.
        unsafe { libc::execve(argv[0], argv.as_ptr(), envp.as_ptr()) };
        Err(Errno::last())
    };
    let child = || {
        let Err(errno) = confine_and_exec();
        let _ = nix::unistd::write(&errno_writer, &[errno as u8]);
        // SAFETY: `_exit` runs none of our code.
        unsafe { libc::_exit(EXEC_FAILED) }
    };
    // Signals are blocked across the fork, so that no handler of ours runs in the child.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    // SAFETY: `child` makes only system calls, and ends in `execve` or `_exit`.
    let pid = unsafe { os::fork(&child) };
    mask.thread_set_mask()?;
    Ok(pid?)
}

/// Gives `descriptors` the numbers from 0, and lets no other descriptor through to the program.
fn install_descriptors(descriptors: &[RawFd]) -> Result<(), Errno> {
    // One of them may already have a number that another needs, so all are first copied higher.
    let mut copies = [0; GUEST_DESCRIPTORS];
    let lowest_copy = GUEST_DESCRIPTORS as RawFd;
    for (copy, &descriptor) in copies.iter_mut().zip(descriptors) {
        // SAFETY: only this process's own table of descriptors changes.
        let result = unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, lowest_copy) };
        *copy = Errno::result(result)?;
    }
    for (number, &copy) in (0..).zip(&copies[..descriptors.len()]) {
        // SAFETY: as above.
        Errno::result(unsafe { libc::dup2(copy, number) })?;
    }
    let first_other = descriptors.len() as RawFd;
    if !os::close_on_exec_from(first_other) {
        let (soft_limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        for number in first_other..soft_limit.min(MAX_DESCRIPTORS_TO_CLOSE) as RawFd {
            // SAFETY: as above.
            unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

/// Lowers the hard limit as well as the soft one, so that the guest cannot raise it again.
pub fn lower_limit(resource: Resource, limit: u64) -> Result<(), Errno> {
    let (_, hard_limit) = getrlimit(resource)?;
    let limit = limit.min(hard_limit);
    setrlimit(resource, limit, limit)
}

fn lower_limits() -> Result<(), Errno> {
    lower_limit(Resource::RLIMIT_CORE, 0)?;
    lower_limit(Resource::RLIMIT_FSIZE, MAX_FILE_BYTES)?;
    lower_limit(Resource::RLIMIT_NOFILE, MAX_DESCRIPTORS)
}

fn reset_signals() -> Result<(), Errno> {
    for signal in Signal::iterator() {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(signal as i32, libc::SIG_DFL) };
    }
    SigSet::empty().thread_set_mask()
}

/// The soft limit on coevo's own descriptors, once [`raise_own_descriptor_limit`] has run.
fn own_descriptor_limit() -> u64 {
    let limits = getrlimit(Resource::RLIMIT_NOFILE);
    let (soft, hard) = limits.unwrap_or((OWN_DESCRIPTORS, OWN_DESCRIPTORS));
    soft.max(hard.min(OWN_DESCRIPTORS))
}

/// The usual soft limit is 1024 or less, which is too few for hundreds of guests.
pub fn raise_own_descriptor_limit() {
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, own_descriptor_limit(), hard);
    }
}

/// How many guests coevo has descriptors for.
pub fn max_guests() -> usize {
    let guests = own_descriptor_limit() / OWN_DESCRIPTORS_PER_GUEST;
    usize::try_from(guests).unwrap_or(usize::MAX).max(1)
}

/// A warning, if the hard limit leaves each guest fewer descriptors than it has elsewhere.
pub fn descriptor_warning() -> Option<String> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    (hard < MAX_DESCRIPTORS).then(|| {
        format!(
            "`ulimit -Hn` is {hard}, so a native guest can open only that many files, and not \
             {MAX_DESCRIPTORS}"
        )
    })
}
