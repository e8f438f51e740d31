//! What the process asks of the operating system: signals, and room for open files.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// macOS refuses a higher limit.
const OPEN_FILES: libc::rlim_t = 10_240;

/// Raises the limit on open files, which is 256 on macOS. Each request in flight takes one.
pub fn raise_open_file_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE)
        && soft < OPEN_FILES
    {
        // Under the old limit the work only waits more.
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard.min(OPEN_FILES), hard);
    }
}

/// Ctrl-C, a scheduler's request that the process stop, and the loss of the terminal.
pub struct Interruptions {
    interrupt: Signal,
    terminate: Signal,
    /// Unset under `nohup`, and after the first: a terminal that closes may send two.
    hangup: Option<Signal>,
}

impl Interruptions {
    /// Where the system refuses to deliver them, they end the process as usual.
    pub fn listen() -> Option<Self> {
        let mut hangup = None;
        if !is_hangup_ignored() {
            hangup = Some(signal(SignalKind::hangup()).ok()?);
        }
        Some(Self {
            interrupt: signal(SignalKind::interrupt()).ok()?,
            terminate: signal(SignalKind::terminate()).ok()?,
            hangup,
        })
    }

    pub async fn next(&mut self) {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
            Some(()) = hangup => self.hangup = None,
        }
    }
}

#[allow(
    unsafe_code,
    reason = "no safe call reads a signal's action and leaves it as it is"
)]
fn is_hangup_ignored() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and a call with no new action only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
