//! The error of a host call.

use std::fmt;

/// The result of a host call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a host call gave no result. The harness can go on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The task did not grant it.
    Denied(String),
    /// The request is malformed, or the model cannot take it.
    Invalid(String),
    /// A tool ran and failed.
    Failed(String),
    /// A kind of error from a later release.
    Other(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Denied(why) | Self::Invalid(why) | Self::Failed(why) | Self::Other(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for Error {}
