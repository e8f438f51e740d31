//! How a guest ends, in the same statuses and words on every back end.

use std::fmt;

use coevo_core::abi::Status;
use coevo_core::json::Json;
use coevo_core::service::sandbox::{Halt, Outcome};
use coevo_core::text::cut;
use coevo_core::{Allowance, Error, Limits, Result};

/// The most bytes in the arguments of one host call.
const CALL_BYTES: usize = 16 << 20;
/// The most bytes kept of the reason for a failure.
const REASON_BYTES: usize = 8 << 10;
/// The most bytes of standard error that the reason for a guest's death quotes.
const QUOTED_STDERR_BYTES: usize = 600;

/// The most bytes that a guest may hand over at once, as a host call or as its result.
pub fn message_bytes(limits: &Limits) -> usize {
    usize::try_from(limits.output)
        .unwrap_or(usize::MAX)
        .max(CALL_BYTES)
}

/// The JSON that a guest returned, if it had to return any, or else why it stopped.
pub type Ending = Result<Option<String>, Stop>;

/// Why a guest has no result.
#[derive(Clone, Debug)]
pub enum Stop {
    /// The guest failed, for this reason.
    Failed(Status, String),
    /// The guest exited, trapped or was signalled. Its standard error is added to this reason.
    Died(String),
    /// The machine failed.
    Outage(Error),
}

impl Stop {
    /// The guest's status. An outage gives it none.
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Failed(status, _) => Some(*status),
            Self::Died(_) => Some(Status::Error),
            Self::Outage(_) => None,
        }
    }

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

/// A number of bytes, as people read it.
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
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Output {
    pub fn new(limits: &Limits) -> Self {
        Self {
            limit: limits.output,
            stdout: Vec::new(),
            stderr: Vec::new(),
        }
    }

    fn room(&self) -> usize {
        usize::try_from(self.limit).unwrap_or(usize::MAX) - self.stdout.len() - self.stderr.len()
    }

    fn check_room(&self, bytes: usize) -> Result<(), Stop> {
        if bytes <= self.room() {
            return Ok(());
        }
        Err(Stop::Failed(
            Status::OverBudget,
            format!("it wrote more than {} (`limits.output`)", size(self.limit)),
        ))
    }

    /// Keeps as much of `bytes` as fits, and stops the guest if that is not all.
    pub fn write(&mut self, stream: Stream, bytes: &[u8]) -> Result<(), Stop> {
        let checked = self.check_room(bytes.len());
        let kept = &bytes[..bytes.len().min(self.room())];
        match stream {
            Stream::Out => self.stdout.extend_from_slice(kept),
            Stream::Err => self.stderr.extend_from_slice(kept),
        }
        checked
    }

    fn parse(&self, json: &str) -> Result<Json, Stop> {
        self.check_room(json.len())?;
        json.parse().map_err(|e| {
            Stop::Failed(
                Status::InvalidOutput,
                format!("what it returned is not strict JSON: {e}"),
            )
        })
    }

    /// The outcome of a guest that wrote this, and ended so. An outage is an error instead.
    pub fn outcome(&self, ending: Ending, used: Allowance) -> Result<Outcome> {
        let mut outcome = Outcome {
            status: Status::Ok,
            output: Json::default(),
            stdout: String::from_utf8_lossy(&self.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&self.stderr).into_owned(),
            reason: None,
            used,
            was_interrupted: false,
        };
        let returned = match ending {
            Ok(Some(json)) => self.parse(&json),
            Ok(None) => Ok(Json::default()),
            Err(stop) => Err(stop),
        };
        match returned {
            Ok(value) => outcome.output = value,
            Err(Stop::Outage(error)) => return Err(error),
            Err(Stop::Failed(status, reason)) => {
                outcome.status = status;
                outcome.reason = Some(cut(&reason, REASON_BYTES).into_owned());
            }
            Err(Stop::Died(mut reason)) => {
                let last_words = outcome.stderr.trim();
                if !last_words.is_empty() {
                    reason = format!("{reason}: {}", cut(last_words, QUOTED_STDERR_BYTES));
                }
                outcome.status = Status::Error;
                outcome.reason = Some(cut(&reason, REASON_BYTES).into_owned());
            }
        }
        Ok(outcome)
    }
}
