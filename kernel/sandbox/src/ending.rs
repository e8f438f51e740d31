//! How a guest ends, in the same statuses and words on every back end.

use std::fmt;

use coevo_core::abi::Status;
use coevo_core::service::sandbox::{Halt, Outcome};
use coevo_core::text::cut;
use coevo_core::{Allowance, Error, Limits, Result};
use serde_json::Value;

/// The most bytes in the arguments of one host call.
const CALL_BYTES: usize = 16 << 20;
const REASON_BYTES: usize = 8 << 10;

/// The most bytes that a guest may hand over at once, as a host call or as its result.
pub fn message_bytes(limits: &Limits) -> usize {
    usize::try_from(limits.output)
        .unwrap_or(usize::MAX)
        .max(CALL_BYTES)
}

/// The JSON that a guest returned, if it had to return any, or else why it stopped.
pub type Ending = Result<Option<String>, Stop>;

#[derive(Clone, Debug)]
pub enum Stop {
    /// The guest failed, for this reason.
    Failed(Status, String),
    /// The guest exited, trapped or was signalled. What it wrote last says more than this.
    Died(String),
    /// The machine failed.
    Outage(Error),
}

impl Stop {
    pub fn out_of_fuel(limits: &Limits) -> Self {
        Self::Failed(
            Status::OutOfFuel,
            format!("it burned all of its {} fuel (`limits.fuel`)", limits.fuel),
        )
    }

    pub fn out_of_memory(limits: &Limits) -> Self {
        Self::Failed(
            Status::OutOfMemory,
            format!(
                "it needed more than {} (`limits.memory`)",
                size(limits.memory)
            ),
        )
    }

    pub fn timeout(limits: &Limits) -> Self {
        let seconds = (limits.seconds * 1000.0).round() / 1000.0;
        Self::Failed(
            Status::Timeout,
            format!("it ran for more than {seconds} s (`limits.seconds`)"),
        )
    }

    pub fn oversized() -> Self {
        let most = size(CALL_BYTES as u64);
        Self::Failed(
            Status::OverBudget,
            format!("it passed more than {most} to the host at once"),
        )
    }

    /// An exit is a success only for a program that has nothing to return.
    pub fn exited(code: i32, must_return: bool) -> Ending {
        match code {
            _ if must_return => Err(Self::Died(format!(
                "it exited with code {code} and returned nothing"
            ))),
            0 => Ok(None),
            _ => Err(Self::Died(format!("it exited with code {code}"))),
        }
    }
}

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::OverBudget(reason) => Self::Failed(Status::OverBudget, reason),
            Halt::Error(error) => Self::Outage(error),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Outage(error)
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(_, reason) | Self::Died(reason) => f.write_str(reason),
            Self::Outage(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Stop {}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..10_000 => format!("{bytes} bytes"),
        10_000..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", bytes >> 20),
    }
}

#[derive(Clone, Copy)]
pub enum Stream {
    Out,
    Err,
}

/// What a guest wrote. Both streams and the returned value share one limit.
pub struct Output {
    limit: u64,
    streams: [Vec<u8>; 2],
}

impl Output {
    pub fn new(limits: &Limits) -> Self {
        Self {
            limit: limits.output,
            streams: Default::default(),
        }
    }

    fn room(&self) -> usize {
        usize::try_from(self.limit).unwrap_or(usize::MAX)
            - self.streams[0].len()
            - self.streams[1].len()
    }

    fn fits(&self, bytes: usize) -> Result<(), Stop> {
        if bytes <= self.room() {
            return Ok(());
        }
        Err(Stop::Failed(
            Status::OverBudget,
            format!("it wrote more than {} (`limits.output`)", size(self.limit)),
        ))
    }

    /// Keeps as much of `bytes` as fits.
    pub fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<(), Stop> {
        let fits = self.fits(bytes.len());
        let kept = bytes.len().min(self.room());
        self.streams[stream as usize].extend_from_slice(&bytes[..kept]);
        fits
    }

    fn parse(&self, json: &str) -> Result<Value, Stop> {
        self.fits(json.len())?;
        serde_json::from_str(json).map_err(|e| {
            Stop::Failed(
                Status::InvalidOutput,
                format!("what it returned is not strict JSON: {e}"),
            )
        })
    }

    pub fn outcome(&self, ending: Ending, used: Allowance) -> Result<Outcome> {
        let [stdout, stderr] = self
            .streams
            .each_ref()
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let (status, output, reason) = match ending
            .and_then(|json| json.map(|json| self.parse(&json)).transpose())
        {
            Ok(output) => (Status::Ok, output, None),
            Err(Stop::Failed(status, reason)) => (status, None, Some(reason)),
            Err(Stop::Died(how)) if stderr.trim().is_empty() => (Status::Error, None, Some(how)),
            Err(Stop::Died(how)) => (
                Status::Error,
                None,
                Some(format!("{how}: {}", cut(stderr.trim(), 600))),
            ),
            Err(Stop::Outage(error)) => return Err(error),
        };
        let reason = reason.map(|reason| cut(&reason, REASON_BYTES).into_owned());
        Ok(Outcome {
            status,
            output: output.unwrap_or_default(),
            stdout,
            stderr,
            reason,
            used,
        })
    }
}
