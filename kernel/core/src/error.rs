//! The one error type: a cause, a remedy, and whose fault it is.
//!
//! A guest that fails is not an error. It is a [`Status`](crate::abi::Status).

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::spend::HigherCap;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorKind {
    /// The user's files, flags or settings are wrong. Exit code 2.
    Input,
    /// A stored run's search no longer does what its journal holds. Exit code 2.
    Diverged,
    /// An endpoint, the disk or a sandbox failed, after any retries. It stops the run with exit
    /// code 1 and never becomes a reward.
    Outage,
    /// A model cannot take this one request, for instance because it is too long.
    Refused,
    /// A cap was reached, or a replay ran out of stored replies. The run ends with its results.
    Stopped,
    /// Ctrl-C. Exit code 130.
    Interrupted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub cause: String,
    pub hint: Option<String>,
    /// Where a cap stopped the work, the setting that would let it go on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub higher_cap: Option<HigherCap>,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self {
            kind,
            cause: cause.into(),
            hint: None,
            higher_cap: None,
        }
    }

    pub fn input(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, cause)
    }

    pub fn outage(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Outage, cause)
    }

    pub fn refused(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, cause)
    }

    pub fn stopped(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Stopped, cause)
    }

    /// A file that the user named cannot be read.
    pub fn unreadable(path: &Path, cause: impl fmt::Display) -> Self {
        Self::input(format!("cannot read `{}`: {cause}", path.display()))
            .hint("check the path and its permissions")
    }

    /// A file of ours cannot be written.
    pub fn unwritable(path: &Path, cause: impl fmt::Display) -> Self {
        Self::outage(format!("cannot write `{}`: {cause}", path.display()))
            .hint("check that the disk has room and that the folder is writable")
    }

    /// Names the remedy.
    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// Says where the cause arose.
    #[must_use]
    pub fn context(mut self, context: impl fmt::Display) -> Self {
        self.cause = format!("{context}: {}", self.cause);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        match &self.hint {
            Some(hint) => write!(f, "\n\nhint: {hint}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::outage(format!("a worker ended unexpectedly: {error}"))
            .hint("this is a fault in coevo; please report it")
    }
}
