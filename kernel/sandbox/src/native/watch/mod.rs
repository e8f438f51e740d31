//! Follows a native guest to its end: collects its output, and samples it against its limits.
//!
//! `channel` answers its host calls meanwhile.

mod channel;
mod stopwatch;

use std::sync::Mutex;
use std::time::Duration;

use coevo_core::service::sandbox::Outcome;
use coevo_core::{Error, Result, lock};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};

use stopwatch::Stopwatch;

use super::meter::Meter;
use super::process::{Process, Streams};
use super::{os, outage};
use crate::JobContext;
use crate::ending::{Ending, Output, Stop, Stream};

/// The time between two samples.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);
/// The same, for a guest that does nothing but wait for its host.
const IDLE_SAMPLE_INTERVAL: Duration = Duration::from_millis(200);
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
    Python { job: Value, must_return: bool },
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
    /// Held until the guest says that it is ready, so that few guests start at once.
    start_permit: Option<OwnedSemaphorePermit>,
    /// How the runner says that its job ended.
    reported_ending: Option<Ending>,
}

/// Why a guest is not followed to its exit.
enum EarlyEnd {
    /// Its function has returned or raised, so there is no need to wait for its sandbox to close.
    Returned,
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

struct Watcher {
    kind: GuestKind,
    context: JobContext,
    observed: Mutex<Observed>,
}

/// Follows a guest to its end, kills whatever is left of it, and removes its scratch folder.
pub async fn watch(
    mut running: Running,
    streams: Streams,
    kind: GuestKind,
    context: JobContext,
    start_permit: OwnedSemaphorePermit,
) -> Result<Outcome> {
    let Some(process) = &mut running.0 else {
        return Err(outage("the guest is gone"));
    };
    let observed = Mutex::new(Observed {
        output: Output::new(&context.limits),
        meter: Meter::new(context.limits),
        stopwatch: Stopwatch::start(),
        start_permit: Some(start_permit),
        reported_ending: None,
    });
    let watcher = Watcher {
        kind,
        context,
        observed,
    };
    let mut pipes = Pipes {
        stdout: Receiver::from_owned_fd(streams.stdout).map_err(outage)?,
        stderr: Receiver::from_owned_fd(streams.stderr).map_err(outage)?,
    };
    streams.channel.set_nonblocking(true).map_err(outage)?;
    let channel = UnixStream::from_std(streams.channel).map_err(outage)?;

    let followed = watcher.follow(process, &mut pipes, channel).await;
    process.kill();
    let exit = match followed {
        Ok(exit) => Ok(Some(exit)),
        Err(EarlyEnd::Returned) => watcher.drain(&pipes).map(|()| None),
        Err(EarlyEnd::Stopped(stop)) => {
            let status = stop.status().map(tracing::field::display);
            tracing::debug!(pid = process.pid.as_raw(), status, "native guest killed");
            Err(stop)
        }
    };
    let outcome = watcher.outcome(exit);
    let scratch = process.scratch.take();
    tokio::task::spawn_blocking(move || drop(scratch)).await?;
    outcome
}

impl Watcher {
    /// Returns when the first process has ended and everything that it wrote has been read.
    async fn follow(
        &self,
        process: &mut Process,
        pipes: &mut Pipes,
        channel: UnixStream,
    ) -> Result<WaitStatus, EarlyEnd> {
        let mut reading = std::pin::pin!(async {
            tokio::try_join!(
                self.collect(&mut pipes.stdout, Stream::Out),
                self.collect(&mut pipes.stderr, Stream::Err),
                self.serve(channel)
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
                    let interval = self.sample(process.pid)?;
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

    /// Checks the guest's processes against its limits, and gives the time until the next check.
    fn sample(&self, leader: Pid) -> Result<Duration, Stop> {
        let sample = os::sample(leader, self.context.limits.memory);
        let mut observed = lock(&self.observed);
        let elapsed = observed.stopwatch.take();
        let used_before = observed.meter.used();
        observed.meter.record(elapsed, sample)?;
        if elapsed.is_zero() && observed.meter.used() == used_before {
            Ok(IDLE_SAMPLE_INTERVAL)
        } else {
            Ok(SAMPLE_INTERVAL)
        }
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
    fn outcome(&self, exit: Result<Option<WaitStatus>, Stop>) -> Result<Outcome> {
        let mut observed = lock(&self.observed);
        let unsampled = observed.stopwatch.take();
        observed.meter.finish(unsampled.min(SAMPLE_INTERVAL));
        let used = observed.meter.used();
        let code = match exit {
            Ok(Some(WaitStatus::Exited(_, code))) => code,
            Ok(Some(WaitStatus::Signaled(_, signal, _))) => SIGNAL_EXIT_BASE + signal as i32,
            Ok(_) => 1,
            Err(stop) => return observed.output.outcome(Err(stop), used),
        };
        let must_return = self.kind.must_return();
        // A script that reported success can still fail while it exits, so its exit code decides.
        let ending = match observed.reported_ending.take() {
            Some(reported) if must_return || reported.is_err() => reported,
            _ => Stop::exited(code, must_return),
        };
        let mut outcome = observed.output.outcome(ending, used)?;
        let was_ready = observed.start_permit.is_none();
        if !was_ready {
            return Err(never_started(&outcome));
        }
        if let GuestKind::Command = self.kind {
            outcome.output = code.into();
        }
        Ok(outcome)
    }
}

/// None of the guest's code runs before it is ready, so a failure until then is the machine's.
fn never_started(outcome: &Outcome) -> Error {
    match outcome.stderr.trim() {
        "" => outage("it ended before its guest started"),
        complaint => outage(complaint),
    }
}
