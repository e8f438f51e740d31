//! Watches a native guest: collects its output, answers its host calls, and holds it to its limits.
//!
//! The guest sends lines on its channel, each a word and JSON: `ready`, then any number of `call`,
//! and at last `ok` or the name of a failure. Nothing that it sends is trusted.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use coevo_core::abi::{HostError, Status};
use coevo_core::service::sandbox::{Answered, Outcome};
use coevo_core::{Error, Result, lock};
use nix::sys::wait::WaitStatus;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;

use super::meter::Meter;
use super::process::{Process, Streams};
use super::{os, outage};
use crate::Terms;
use crate::ending::{self, Ending, Output, Stop, Stream};

/// The time between two samples.
const TICK: Duration = Duration::from_millis(20);
/// The same, for a guest that does nothing but wait for its host.
const IDLE_TICK: Duration = Duration::from_millis(200);

/// What the guest is, to its watcher.
pub enum Kind {
    /// The runner, which is sent this job and may make host calls.
    Python {
        job: Value,
        must_return: bool,
    },
    Command,
}

/// A process that is reaped off the async threads, even when its watcher is dropped.
pub struct Running(pub Option<Process>);

impl Drop for Running {
    fn drop(&mut self) {
        let Some(process) = self.0.take() else { return };
        process.kill();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || drop(process));
        }
    }
}

/// What the guest's tasks have seen so far.
struct Seen {
    output: Output,
    meter: Meter,
    /// Time outside host calls that the meter has yet to count, and when the present stretch began.
    uncounted: Duration,
    since: Option<Instant>,
    /// Held until the guest is ready, so that few start at once.
    starting: Option<OwnedSemaphorePermit>,
    verdict: Option<Ending>,
}

impl Seen {
    /// Ends a stretch of the guest's own time, and starts another if it `goes_on`.
    fn lap(&mut self, goes_on: bool) {
        let now = Instant::now();
        self.uncounted += self.since.map_or(Duration::ZERO, |since| now - since);
        self.since = goes_on.then_some(now);
    }

    fn take_time(&mut self) -> Duration {
        self.lap(self.since.is_some());
        std::mem::take(&mut self.uncounted)
    }
}

/// Why a guest is not followed to its exit.
enum Early {
    /// Its function has returned or raised, so there is no need to wait for its sandbox to come down.
    Answered,
    Stopped(Stop),
}

impl<T: Into<Stop>> From<T> for Early {
    fn from(stop: T) -> Self {
        Self::Stopped(stop.into())
    }
}

struct Watch {
    kind: Kind,
    terms: Terms,
    seen: Mutex<Seen>,
}

pub async fn watch(
    mut running: Running,
    streams: Streams,
    kind: Kind,
    terms: Terms,
    starting: OwnedSemaphorePermit,
) -> Result<Outcome> {
    let process = running
        .0
        .as_mut()
        .ok_or_else(|| outage("the guest is gone"))?;
    let seen = Seen {
        output: Output::new(&terms.limits),
        meter: Meter::new(terms.limits),
        uncounted: Duration::ZERO,
        since: Some(Instant::now()),
        starting: Some(starting),
        verdict: None,
    };
    let watch = Watch {
        kind,
        terms,
        seen: Mutex::new(seen),
    };
    let pipe = |descriptor| Receiver::from_owned_fd(descriptor).map_err(outage);
    let channel = streams
        .channel
        .set_nonblocking(true)
        .and_then(|()| UnixStream::from_std(streams.channel));
    let mut pipes = [pipe(streams.stdout)?, pipe(streams.stderr)?];
    let exit = watch
        .follow(process, &mut pipes, channel.map_err(outage)?)
        .await;
    process.kill();
    let exit = match exit {
        Ok(exit) => Ok(Some(exit)),
        Err(Early::Answered) => watch.drain(&pipes).map(|()| None),
        Err(Early::Stopped(stop)) => Err(stop),
    };
    let (outcome, scratch) = (watch.outcome(exit), process.scratch.take());
    tokio::task::spawn_blocking(move || drop(scratch)).await?;
    outcome
}

impl Watch {
    /// Returns when the first process has ended and everything that it wrote has been read.
    async fn follow(
        &self,
        process: &mut Process,
        pipes: &mut [Receiver; 2],
        channel: UnixStream,
    ) -> Result<WaitStatus, Early> {
        let [stdout, stderr] = pipes;
        let mut reading = std::pin::pin!(async {
            tokio::try_join!(
                self.collect(stdout, Stream::Out),
                self.collect(stderr, Stream::Err),
                self.serve(channel)
            )
        });
        // An exit closes the streams. If a child holds them open, `exit` kills it at the next sample.
        let (mut is_reading, mut wait) = (true, TICK);
        loop {
            tokio::select! {
                read = &mut reading, if is_reading => {
                    read?;
                    (is_reading, wait) = (false, Duration::from_micros(100));
                }
                () = sleep(wait) => {
                    let sample = os::sample(process.pid, self.terms.limits.memory);
                    let mut seen = lock(&self.seen);
                    let elapsed = seen.take_time();
                    let before = seen.meter.used();
                    seen.meter.record(elapsed, sample)?;
                    let is_idle = elapsed.is_zero() && seen.meter.used() == before;
                    wait = (2 * wait).min(if is_idle { IDLE_TICK } else { TICK });
                }
            }
            if let Some(exit) = process.exit() {
                if is_reading {
                    // Only a process that left its group, which macOS allows, can hold a stream this long.
                    tokio::time::timeout(Duration::from_secs(5), reading)
                        .await
                        .ok()
                        .transpose()?;
                }
                return Ok(exit);
            }
        }
    }

    async fn collect(&self, pipe: &mut Receiver, stream: Stream) -> Result<(), Early> {
        let mut chunk = Vec::with_capacity(16 << 10);
        while pipe.read_buf(&mut chunk).await.map_err(outage)? > 0 {
            lock(&self.seen).output.write(stream, &chunk)?;
            chunk.clear();
        }
        Ok(())
    }

    /// Reads what is in the pipes now, without waiting for them to close.
    fn drain(&self, pipes: &[Receiver; 2]) -> Result<(), Stop> {
        let mut chunk = [0; 16 << 10];
        for (pipe, stream) in pipes.iter().zip([Stream::Out, Stream::Err]) {
            while let Ok(count @ 1..) = nix::unistd::read(pipe, &mut chunk) {
                lock(&self.seen).output.write(stream, &chunk[..count])?;
            }
        }
        Ok(())
    }

    fn must_return(&self) -> bool {
        matches!(
            self.kind,
            Kind::Python {
                must_return: true,
                ..
            }
        )
    }

    async fn serve(&self, channel: UnixStream) -> Result<(), Early> {
        let mut channel = BufReader::new(channel);
        let most = ending::message_bytes(&self.terms.limits) as u64;
        loop {
            let mut line = Vec::new();
            // An error here means that the guest has closed its end.
            let _: io::Result<_> = (&mut channel)
                .take(most.saturating_add(16))
                .read_until(b'\n', &mut line)
                .await;
            match line.strip_suffix(b"\n") {
                Some(line) => {
                    if let Some(reply) = self.answer(&String::from_utf8_lossy(line)).await? {
                        let _ = channel.write_all(format!("{reply}\n").as_bytes()).await;
                    }
                }
                None if line.len() as u64 > most => return Err(Stop::oversized().into()),
                None => return Ok(()),
            }
        }
    }

    async fn answer(&self, line: &str) -> Result<Option<String>, Early> {
        let (word, json) = line.split_once(' ').unwrap_or((line, ""));
        let failed = |status| {
            serde_json::from_str(json)
                .map(|reason| Err(Stop::Failed(status, reason)))
                .ok()
        };
        let verdict = match (word, &self.kind) {
            ("ready", Kind::Python { job, .. }) => {
                return Ok(lock(&self.seen).starting.take().map(|_| job.to_string()));
            }
            ("ready", Kind::Command) => return Ok(lock(&self.seen).starting.take().and(None)),
            (_, Kind::Command) => None,
            ("call", _) => return Ok(Some(self.call(json).await?)),
            ("ok", _) => Some(Ok(Some(json.to_owned()))),
            ("error", _) => failed(Status::Error),
            ("out-of-memory", _) => failed(Status::OutOfMemory),
            ("invalid-output", _) => failed(Status::InvalidOutput),
            _ => None,
        };
        let garbled = || {
            Stop::Failed(
                Status::Error,
                "it wrote to descriptor 3, which carries host calls".into(),
            )
        };
        lock(&self.seen).verdict = Some(verdict.ok_or_else(garbled)?);
        if self.must_return() {
            Err(Early::Answered)
        } else {
            Ok(None)
        }
    }

    async fn call(&self, json: &str) -> Result<String, Stop> {
        let answered = match serde_json::from_str(json) {
            Ok(call) => {
                let left = {
                    let mut seen = lock(&self.seen);
                    seen.lap(false);
                    seen.meter.left()
                };
                self.terms.host.call(call, left).await?
            }
            Err(e) => Answered::from(Err(HostError::Invalid(format!(
                "an argument is not the JSON it should be: {e}"
            )))),
        };
        let mut seen = lock(&self.seen);
        seen.lap(true);
        seen.meter.charge(answered.used)?;
        Ok(json!(answered.answer).to_string())
    }

    fn outcome(&self, exit: Result<Option<WaitStatus>, Stop>) -> Result<Outcome> {
        let mut seen = lock(&self.seen);
        let elapsed = seen.take_time();
        seen.meter.finish(elapsed.min(TICK));
        let code = match exit {
            Ok(Some(WaitStatus::Exited(_, code))) => code,
            // A shell and bubblewrap report a signal in the same way.
            Ok(Some(WaitStatus::Signaled(_, signal, _))) => 128 + signal as i32,
            Ok(_) => 1,
            Err(stop) => return seen.output.outcome(Err(stop), seen.meter.used()),
        };
        let must_return = self.must_return();
        let ending = match seen.verdict.take() {
            Some(verdict) if must_return || verdict.is_err() => verdict,
            _ => Stop::exited(code, must_return),
        };
        let mut outcome = seen.output.outcome(ending, seen.meter.used())?;
        if seen.starting.is_some() {
            return Err(never_started(&outcome));
        }
        if let Kind::Command = self.kind {
            outcome.output = code.into();
        }
        Ok(outcome)
    }
}

/// No code of the guest's has run before it is ready, so a failure until then is the machine's.
fn never_started(outcome: &Outcome) -> Error {
    outage(
        Some(outcome.stderr.trim())
            .filter(|text| !text.is_empty())
            .unwrap_or("it ended before its guest started"),
    )
}
