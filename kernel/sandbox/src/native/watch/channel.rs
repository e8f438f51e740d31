//! The channel between a native guest and its host: a socket on the guest's descriptor 3.
//!
//! The guest sends lines, each a word and then JSON: `ready`, then any number of `call`, and at
//! last `ok` or the name of a failure. The host answers `ready` with the job, and `call` with the
//! call's result. A guest can write anything here, so no line is trusted.

use std::io;

use coevo_core::abi::{HostError, Status};
use coevo_core::lock;
use coevo_core::service::sandbox::Answered;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use super::{EarlyEnd, GuestKind, Watcher};
use crate::ending::{self, Ending, Stop};
use crate::native::transcript::{Reply, Transcript};

/// Room in a line for its first word and its line break.
const FRAMING_BYTES: u64 = 16;

impl Watcher {
    /// Answers the guest's lines until it closes the channel.
    pub(super) async fn serve(
        &self,
        channel: UnixStream,
        transcript: &mut Transcript,
    ) -> Result<(), EarlyEnd> {
        let mut channel = BufReader::new(channel);
        let max_bytes = ending::message_bytes(&self.limits) as u64;
        loop {
            let mut line = Vec::new();
            let mut bounded = (&mut channel).take(max_bytes.saturating_add(FRAMING_BYTES));
            // An error means that the guest has closed its end. The line is then unfinished.
            let _: io::Result<_> = bounded.read_until(b'\n', &mut line).await;
            let Some(line) = line.strip_suffix(b"\n") else {
                if line.len() as u64 > max_bytes {
                    return Err(Stop::oversized().into());
                }
                return Ok(());
            };
            let line = String::from_utf8_lossy(line);
            if let Some(reply) = self.handle_line(&line, transcript).await? {
                let _ = channel.write_all(format!("{reply}\n").as_bytes()).await;
            }
        }
    }

    /// Acts on one line, and gives the reply if it has one.
    async fn handle_line(
        &self,
        line: &str,
        transcript: &mut Transcript,
    ) -> Result<Option<String>, EarlyEnd> {
        let (word, json) = line.split_once(' ').unwrap_or((line, ""));
        if word == "ready" {
            return Ok(self.handle_ready());
        }
        if let GuestKind::Command = self.guest.kind {
            return Err(garbled().into());
        }
        if word == "call" {
            return Ok(Some(self.handle_call(json, transcript).await?));
        }
        let ending = parse_ending(word, json).ok_or_else(garbled)?;
        lock(&self.observed).reported_ending = Some(ending);
        if self.guest.kind.must_return() {
            return Err(EarlyEnd::Returned);
        }
        // A script is followed to its exit, because its threads and exit handlers have yet to end.
        Ok(None)
    }

    /// Notes that the sandbox is up. The runner is sent its job, the first time only.
    fn handle_ready(&self) -> Option<String> {
        let start_permit = lock(&self.observed).start_permit.take()?;
        // This lets another guest start.
        drop(start_permit);
        match &self.guest.kind {
            GuestKind::Python { job, .. } => Some(job.to_string()),
            GuestKind::Command => None,
        }
    }

    /// Passes a call to the host, with the guest's time stopped, and charges what the call used.
    async fn handle_call(&self, json: &str, transcript: &mut Transcript) -> Result<String, Stop> {
        let reply = match serde_json::from_str(json) {
            Ok(call) => {
                let left = {
                    let mut observed = lock(&self.observed);
                    observed.leaves_no_trace = false;
                    observed.stopwatch.pause();
                    observed.meter.left()
                };
                transcript.call(json, call, left).await?
            }
            Err(e) => {
                let fault = format!("an argument is not the JSON it should be: {e}");
                Reply::from(Answered::from(Err(HostError::Invalid(fault))))
            }
        };
        let mut observed = lock(&self.observed);
        observed.stopwatch.resume();
        observed.meter.charge(reply.used)?;
        Ok(reply.json)
    }
}

/// Reads the line that ends a job: `ok` and the result, or a failure and its reason.
fn parse_ending(word: &str, json: &str) -> Option<Ending> {
    let status = match word {
        "ok" => return Some(Ok(Some(json.to_owned()))),
        "error" => Status::Error,
        "out-of-memory" => Status::OutOfMemory,
        "invalid-output" => Status::InvalidOutput,
        _ => return None,
    };
    let reason = serde_json::from_str(json).ok()?;
    Some(Err(Stop::Failed(status, reason)))
}

fn garbled() -> Stop {
    let reason = "it wrote to descriptor 3, which carries host calls";
    Stop::Failed(Status::Error, reason.into())
}
