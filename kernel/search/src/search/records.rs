//! Writing the search's records, and checking them against the stored ones on a resume.
//!
//! Only structure is compared: ids, hashes, outcomes and numbers. Text for people is not, because
//! any release may reword it.

use coevo_core::service::journal::Entry;
use coevo_core::{Error, ErrorKind, Harness, Result, lock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Search;
use crate::record::{Best, Candidate, Ending, Event, Start, StoredHarness};

/// A record that a resumed search makes again.
pub(super) trait Repeatable: Entry {
    /// Whether `self` is the `stored` record, wording aside.
    fn repeats(&self, stored: &Self) -> bool;
}

impl Repeatable for Start {
    fn repeats(&self, stored: &Self) -> bool {
        self.method == stored.method
            && self.sha256 == stored.sha256
            && self.direction == stored.direction
            && self.untrained.is_some() == stored.untrained.is_some()
    }
}

impl Repeatable for Candidate {
    fn repeats(&self, stored: &Self) -> bool {
        let comparable = Self {
            reason: stored.reason.clone(),
            details: stored.details.clone(),
            spend: stored.spend.clone(),
            usage: stored.usage,
            refused: stored.refused.clone(),
            failed_items: stored.failed_items,
            ..self.clone()
        };
        comparable == *stored && shared_fields_agree(&self.details, &stored.details)
    }
}

impl Repeatable for Event {
    fn repeats(&self, stored: &Self) -> bool {
        self.after == stored.after
            && self.kind == stored.kind
            && same_structure(&self.data, &stored.data)
    }
}

impl Repeatable for Best {
    fn repeats(&self, stored: &Self) -> bool {
        self == stored
    }
}

/// Whether two values are equal when any string counts as equal to any other.
fn same_structure(new: &Value, stored: &Value) -> bool {
    match (new, stored) {
        (Value::String(_), Value::String(_)) => true,
        (Value::Array(new), Value::Array(stored)) => {
            new.len() == stored.len() && new.iter().zip(stored).all(|(a, b)| same_structure(a, b))
        }
        (Value::Object(new), Value::Object(stored)) => shared_fields_agree(new, stored),
        _ => new == stored,
    }
}

/// A field that only one side has is ignored, so that a later release may record more.
fn shared_fields_agree(new: &Map<String, Value>, stored: &Map<String, Value>) -> bool {
    new.iter()
        .all(|(key, new)| stored.get(key).is_none_or(|old| same_structure(new, old)))
}

/// A value that timing decided.
#[derive(Serialize, Deserialize)]
struct Memory(Value);

impl Entry for Memory {
    const KIND: &'static str = "memory";
}

impl Search {
    /// The record under `key`, if there is one. It is an error if `record` does not repeat it.
    pub(super) fn stored_like<R: Repeatable>(&self, key: &str, record: &R) -> Result<Option<R>> {
        match self.journal().get::<R>(key)? {
            Some(stored) if !record.repeats(&stored) => Err(diverged(R::KIND, key)),
            stored => Ok(stored),
        }
    }

    /// Stores `record`, or checks that it repeats the stored one.
    pub(super) fn store_once<R: Repeatable>(&self, key: &str, record: &R) -> Result<()> {
        if self.stored_like(key, record)?.is_none() {
            self.add_record(key, record)?;
        }
        Ok(())
    }

    /// Stores a new `record`, and tells the progress sink of it.
    pub(super) fn add_record<E: Entry>(&self, key: &str, record: &E) -> Result<()> {
        self.journal().put(key, record)?;
        self.services.progress.recorded(E::KIND, &|| json!(record));
        Ok(())
    }

    pub(super) fn record_start(&self, initial: Harness) -> Result<()> {
        let start = Start {
            method: self.settings.method.to_string(),
            sha256: initial.sha256(),
            direction: self.direction(),
            cost_weight: self.settings.cost_weight,
            untrained: self.settings.why_untrained(self.policy_is_trainable()),
        };
        // Until a proposal follows the initial harness, nothing depends on how the search began.
        if self.stored_candidates > 1 {
            self.store_once("", &start)?;
        } else {
            self.journal().put("", &start)?;
        }
        let stored = StoredHarness { harness: initial };
        self.journal().put(&start.sha256, &stored)
    }

    /// Stores an [`Event`]. Events are numbered in order, so never call this from concurrent work.
    pub fn record_event(&self, kind: &str, data: impl Serialize) -> Result<()> {
        let mut state = lock(&self.state);
        let event = Event {
            after: self.proposals(),
            kind: kind.into(),
            data: json!(data),
        };
        self.store_once(&state.events.to_string(), &event)?;
        tracing::debug!(number = state.events, kind, "recorded an event");
        state.events += 1;
        Ok(())
    }

    /// What [`remember`](Self::remember) stored under `key` in an earlier execution.
    pub fn recall<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let Some(Memory(value)) = self.journal().get(key)? else {
            return Ok(None);
        };
        let value = serde_json::from_value(value).map_err(|_| diverged(Memory::KIND, key))?;
        Ok(Some(value))
    }

    /// Stores what timing decided, such as which worker finished first, before it is acted on.
    pub fn remember(&self, key: &str, value: impl Serialize) -> Result<()> {
        self.journal().put(key, &Memory(json!(value)))
    }

    /// Whether this execution has met every candidate that the journal held.
    pub(crate) fn has_caught_up(&self) -> bool {
        lock(&self.state).committed >= self.stored_candidates
    }

    /// Records that the search has ended, and the `stop` that ended it early or whether it was
    /// `wasted`. To end before the last stored candidate is an error.
    pub(crate) fn end(&self, stop: Option<Error>, wasted: bool) -> Result<()> {
        let stopped = stop.map(|stop| match stop.hint {
            Some(hint) => format!("{}; {hint}", stop.cause),
            None => stop.cause,
        });
        if !self.has_caught_up() {
            let missed = lock(&self.state).committed;
            let error = diverged(Candidate::KIND, &missed.to_string());
            return Err(match stopped {
                Some(cause) => error.context(cause),
                None => error,
            });
        }
        let after = self.proposals();
        self.services.progress.bar("proposals", after, after);
        tracing::info!(proposals = after, stopped, "the search has ended");

        // A replay stops where the journal does, which is not why the run itself stopped.
        if self.is_offline()
            && let Some(ending) = self.journal().get::<Ending>("")?
            && ending.after == after
        {
            return Ok(());
        }
        let perfect = stopped.is_none() && self.ends_on_perfect();
        let ending = Ending {
            after,
            stopped,
            wasted,
            perfect,
        };
        self.journal().put("", &ending)
    }
}

/// The error for a search that does not repeat the stored record of this kind and key.
pub fn diverged(kind: &str, key: &str) -> Error {
    tracing::warn!(kind, key, "the search differs from its journal");
    let record = format!("{kind} {key}");
    let cause = format!(
        "the search no longer follows its journal: the stored {} differs",
        record.trim_end()
    );
    Error::new(ErrorKind::Diverged, cause).hint(
        "resume with the settings, task files and version of coevo that began the run, or start \
         a new run",
    )
}
