//! The services of a run. Each is a trait whose requests and replies are plain values.

pub mod cache;
pub mod journal;
pub mod model;
mod model_source;
pub mod progress;
pub mod sandbox;
pub mod trainer;
pub mod verifier;
pub mod web;

/// One line of `coevo doctor`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Finding {
    pub subject: String,
    pub ok: bool,
    pub detail: String,
    /// How to mend it, when it is not `ok`.
    pub remedy: Option<String>,
}

impl Finding {
    pub fn new(subject: impl Into<String>, result: crate::Result<String>) -> Self {
        match result {
            Ok(detail) => Self {
                subject: subject.into(),
                ok: true,
                detail,
                remedy: None,
            },
            Err(error) => Self {
                subject: subject.into(),
                ok: false,
                detail: error.cause,
                remedy: error.hint,
            },
        }
    }
}
