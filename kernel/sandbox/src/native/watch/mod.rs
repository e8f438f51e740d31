//! Follows a native guest to its end, and collects its output.
//!
//! Meanwhile `channel` answers its host calls, and `sampling` holds it to its limits.

mod channel;
mod gaps;
mod sampling;
mod stopwatch;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use coevo_core::json::Json;
use coevo_core::scratch::ScratchFolder;
use coevo_core::service::sandbox::Outcome;
use coevo_core::{Error, Limits, Result, lock};
use nix::sys::signal::Signal;
use nix::sys::wait::WaitStatus;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};

use gaps::LastSeen;
use stopwatch::Stopwatch;

use super::meter::Meter;
use super::process::{Process, Streams};
use super::transcript::Transcript;
use super::{Prepared, outage};
use crate::budget::Share;
use crate::ending::{Ending, Output, Stop, Stream};

/// The time between two samples.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
/// The first wait for an exit once the guest's streams have closed. Each later one is twice as
/// long, up to the sample interval.
const FIRST_EXIT_WAIT: Duration = Duration::from_micros(100);
/// How long a stream may stay open after the exit. Only a process that has left its group, which
/// macOS allows, can hold one that long.
const STREAM_GRACE: Duration = Duration::from_secs(5);
const CHUNK_BYTES: usize = 16 << 10;
/// A shell and bubblewrap report a signal as this plus the signal's number, and so does coevo.
const SIGNAL_EXIT_BASE: i32 = 128;

pub enum GuestKind {
    /// The Python runner, which is sent this job and may make host calls.
    Python { job: Json, must_return: bool },
    /// An installed program.
    Command,
}

impl GuestKind {
    /// Whether the guest is a function that owes a result, and not a program that only exits.
    fn must_return(&self) -> bool {
        match self {
            Self::Python { must_return, .. } => *must_return,
            Self::Command => false,
        }
    }
}

/// A process that is killed when this is dropped, and reaped off the async threads.
pub struct Running(Option<Process>);

impl Running {
    pub fn new(process: Process) -> Self {
        Self(Some(process))
    }

    pub fn take_scratch(&mut self) -> Option<ScratchFolder> {
        self.0.as_mut()?.scratch.take()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let Some(process) = self.0.take() else { return };
        process.kill();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(process));
        }
    }
}

/// What is known of the guest so far.
struct Observed {
    output: Output,
    meter: Meter,
    stopwatch: Stopwatch,
    last_seen: LastSeen,
    /// Held until the guest says that it is ready, so that few guests start at once.
    start_permit: Option<OwnedSemaphorePermit>,
    /// How the runner says that its job ended.
    reported_ending: Option<Ending>,
    /// Whether it has made no host call, and keeps no folder. It could then start afresh unseen.
    leaves_no_trace: bool,
    /// Whether it is stopped until the budget has room for it.
    is_paused: bool,
    was_interrupted: bool,
}

/// Why a guest is not followed to its exit.
enum EarlyEnd {
    /// Its function has returned or raised, so there is no need to wait for its sandbox to close.
    Returned,
    /// See [`Watched::OutgrewBudget`].
    OutgrewBudget {
        bytes: u64,
    },
    Stopped(Stop),
}

impl<T: Into<Stop>> From<T> for EarlyEnd {
    fn from(stop: T) -> Self {
        Self::Stopped(stop.into())
    }
}

/// The host's ends of the guest's standard output and standard error.
struct Pipes {
    stdout: Receiver,
    stderr: Receiver,
}

/// What came of watching a guest.
pub enum Watched {
    Ended {
        outcome: Outcome,
        /// Whether it was signalled or stopped, or went unwatched for a while.
        was_interrupted: bool,
    },
    /// None of a guest's code runs before it is ready, so a failure until then is not its own.
    NeverStarted(Error),
    /// It was killed when it had `bytes`, for which the budget has no room now.
    OutgrewBudget { bytes: u64 },
}

pub struct Watcher {
    guest: Arc<Prepared>,
    limits: Limits,
    share: Arc<Share>,
    observed: Mutex<Observed>,
}

impl Watcher {
    pub(super) fn new(
        guest: Arc<Prepared>,
        limits: Limits,
        share: Arc<Share>,
        start_permit: OwnedSemaphorePermit,
        leaves_no_trace: bool,
    ) -> Self {
        let observed = Mutex::new(Observed {
            output: Output::new(&limits),
            meter: Meter::new(limits),
            stopwatch: Stopwatch::start(),
            last_seen: LastSeen::now(),
            start_permit: Some(start_permit),
            reported_ending: None,
            leaves_no_trace,
            is_paused: false,
            was_interrupted: false,
        });
        Self {
            guest,
            limits,
            share,
            observed,
        }
    }

    /// Follows a guest to its end, and kills whatever is left of it.
    pub async fn watch(
        self,
        running: &mut Running,
        streams: Streams,
        transcript: &mut Transcript,
    ) -> Result<Watched> {
        let Some(process) = &mut running.0 else {
            return Err(outage("the guest is gone"));
        };
        let mut pipes = Pipes {
            stdout: Receiver::from_owned_fd(streams.stdout).map_err(outage)?,
            stderr: Receiver::from_owned_fd(streams.stderr).map_err(outage)?,
        };
        streams.channel.set_nonblocking(true).map_err(outage)?;
        let channel = UnixStream::from_std(streams.channel).map_err(outage)?;

        let followed = self.follow(process, &mut pipes, channel, transcript).await;
        process.kill();
        let exit = match followed {
            Ok(exit) => Ok(Some(exit)),
            Err(EarlyEnd::Returned) => self.drain(&pipes).map(|()| None),
            Err(EarlyEnd::OutgrewBudget { bytes }) => {
                tracing::debug!(bytes, "native guest starts afresh when there is memory");
                return Ok(Watched::OutgrewBudget { bytes });
            }
            Err(EarlyEnd::Stopped(stop)) => {
                let status = stop.status().map(tracing::field::display);
                tracing::debug!(pid = process.pid.as_raw(), status, "native guest killed");
                Err(stop)
            }
        };
        self.conclude(exit)
    }

    /// Returns when the first process has ended and everything that it wrote has been read.
    async fn follow(
        &self,
        process: &mut Process,
        pipes: &mut Pipes,
        channel: UnixStream,
        transcript: &mut Transcript,
    ) -> Result<WaitStatus, EarlyEnd> {
        let mut reading = std::pin::pin!(async {
            tokio::try_join!(
                self.collect(&mut pipes.stdout, Stream::Out),
                self.collect(&mut pipes.stderr, Stream::Err),
                self.serve(channel, transcript)
            )
        });
        let mut is_reading = true;
        let mut wait = SAMPLE_INTERVAL;
        // An exit usually closes the streams, which wakes this loop. If a child holds them open,
        // the exit is found after the next sample, and `poll_exit` then kills that child.
        let exit = loop {
            tokio::select! {
                read = &mut reading, if is_reading => {
                    read?;
                    is_reading = false;
                    wait = FIRST_EXIT_WAIT;
                }
                () = sleep(wait) => {
                    let interval = self.sample(process)?;
                    wait = interval.min(2 * wait);
                }
            }
            if let Some(exit) = process.poll_exit() {
                break exit;
            }
        };
        if is_reading && let Ok(read) = timeout(STREAM_GRACE, reading).await {
            read?;
        }
        Ok(exit)
    }

    /// Reads `pipe` until it closes.
    async fn collect(&self, pipe: &mut Receiver, stream: Stream) -> Result<(), EarlyEnd> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        while pipe.read_buf(&mut chunk).await.map_err(outage)? > 0 {
            lock(&self.observed).output.write(stream, &chunk)?;
            chunk.clear();
        }
        Ok(())
    }

    /// Reads what is in the pipes now, without waiting for them to close.
    fn drain(&self, pipes: &Pipes) -> Result<(), Stop> {
        let mut chunk = [0; CHUNK_BYTES];
        for (pipe, stream) in [(&pipes.stdout, Stream::Out), (&pipes.stderr, Stream::Err)] {
            while let Ok(count @ 1..) = nix::unistd::read(pipe, &mut chunk) {
                lock(&self.observed).output.write(stream, &chunk[..count])?;
            }
        }
        Ok(())
    }

    /// What became of the guest. It has no exit status if it was killed as its function returned.
    fn conclude(&self, exit: Result<Option<WaitStatus>, Stop>) -> Result<Watched> {
        let mut observed = lock(&self.observed);
        let unsampled = observed.take_elapsed();
        observed.meter.finish(unsampled.min(SAMPLE_INTERVAL));
        let used = observed.meter.used();
        let code = match exit {
            Ok(Some(WaitStatus::Exited(_, code))) => code,
            Ok(Some(WaitStatus::Signaled(_, signal, _))) => SIGNAL_EXIT_BASE + signal as i32,
            Ok(_) => 1,
            Err(stop) => {
                return Ok(Watched::Ended {
                    outcome: observed.output.outcome(Err(stop), used)?,
                    was_interrupted: observed.was_interrupted,
                });
            }
        };
        let must_return = self.guest.kind.must_return();
        // A script that reported success can still fail while it exits, so its exit code decides.
        let ending = match observed.reported_ending.take() {
            Some(reported) if must_return || reported.is_err() => reported,
            _ => Stop::exited(code, must_return),
        };
        let mut outcome = observed.output.outcome(ending, used)?;
        let was_ready = observed.start_permit.is_none();
        if !was_ready {
            return Ok(Watched::NeverStarted(match outcome.stderr.trim() {
                "" => outage("it ended before its guest started"),
                complaint => outage(complaint),
            }));
        }
        if let GuestKind::Command = self.guest.kind {
            outcome.output = code.into();
        }
        Ok(Watched::Ended {
            outcome,
            was_interrupted: observed.was_interrupted || is_signal_from_outside(code.into()),
        })
    }
}

/// Whether an exit code stands for a signal that people and programs send, and that a guest's own
/// faults do not raise.
pub fn is_signal_from_outside(code: i64) -> bool {
    use Signal::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    let signals = [SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let exit_code = |signal: Signal| i64::from(SIGNAL_EXIT_BASE + signal as i32);
    signals.map(exit_code).contains(&code)
}
