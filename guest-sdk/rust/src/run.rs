//! Solvers: programs that a harness runs in a fresh sandbox.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Result, host};

/// A solver to run in a fresh sandbox, on the harness's own fuel and time.
///
/// Each limit can only lower what the harness has left.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[must_use = "a solver does nothing until it is sent"]
pub struct Run {
    /// Python source, or a WASI command in base64.
    pub source: String,
    /// `python` or `wasi`.
    pub language: String,
    /// Its standard input.
    pub stdin: String,
    /// The text files that it can read, by relative path.
    pub files: BTreeMap<String, String>,
    /// The most fuel.
    pub fuel: Option<u64>,
    /// The most bytes of memory.
    pub memory: Option<u64>,
    /// The most time.
    pub seconds: Option<f64>,
    /// The most bytes of standard output and standard error.
    pub output: Option<u64>,
}

impl Run {
    /// A Python program.
    pub fn python(source: impl Into<String>) -> Self {
        Self {
            source: source.into(),
            language: "python".into(),
            stdin: String::new(),
            files: BTreeMap::new(),
            fuel: None,
            memory: None,
            seconds: None,
            output: None,
        }
    }

    /// A WASI command: a preview 1 module or a preview 2 component.
    pub fn wasi(command: &[u8]) -> Self {
        Self {
            language: "wasi".into(),
            ..Self::python(BASE64_STANDARD.encode(command))
        }
    }

    /// Sets its standard input.
    pub fn stdin(self, text: impl Into<String>) -> Self {
        Self {
            stdin: text.into(),
            ..self
        }
    }

    /// Adds a file that it can read.
    pub fn file(mut self, path: impl Into<String>, text: impl Into<String>) -> Self {
        self.files.insert(path.into(), text.into());
        self
    }

    /// Limits its fuel.
    pub fn fuel(self, fuel: u64) -> Self {
        Self {
            fuel: Some(fuel),
            ..self
        }
    }

    /// Limits its memory.
    pub fn memory(self, bytes: u64) -> Self {
        Self {
            memory: Some(bytes),
            ..self
        }
    }

    /// Limits its time.
    pub fn seconds(self, seconds: f64) -> Self {
        Self {
            seconds: Some(seconds),
            ..self
        }
    }

    /// Limits what it may write.
    pub fn output(self, bytes: u64) -> Self {
        Self {
            output: Some(bytes),
            ..self
        }
    }

    /// Waits for it to end. A solver that fails is not an error: see [`Ran::status`].
    pub fn send(self) -> Result<Ran> {
        host::run(self)
    }
}

/// How a solver ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ran {
    /// [`Status::Ok`] when it exited with 0.
    pub status: Status,
    /// What it printed.
    pub stdout: String,
    /// When a failed solver wrote nothing here, this says why it failed.
    pub stderr: String,
}

impl Ran {
    /// An ending, as a test needs one.
    pub fn new(status: Status, stdout: impl Into<String>) -> Self {
        Self {
            status,
            stdout: stdout.into(),
            stderr: String::new(),
        }
    }
}

/// How a guest ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// It exited with 0.
    Ok,
    /// It raised, trapped, or exited with another code.
    Error,
    /// It burned all of its fuel.
    OutOfFuel,
    /// It needed more memory than it may use.
    OutOfMemory,
    /// It ran out of time.
    Timeout,
    /// It wrote too much.
    OverBudget,
    /// What it returned is not JSON.
    InvalidOutput,
    /// A failure from a later release.
    Other(String),
}
