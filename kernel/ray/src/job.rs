//! What the driver and a node send each other, as JSON. The format is private to one version.

use std::collections::HashMap;
use std::sync::Arc;

use coevo_core::gateway::{Charge, Exchange, Observed};
use coevo_core::service::journal::Entry;
use coevo_core::service::verifier::{Item, Manifest, Verdict};
use coevo_core::spend::Caps;
use coevo_core::web::ServiceExchange;
use coevo_core::{Harness, Result};
use coevo_run::Scoring;
use coevo_run::recipe::Recipe;
use coevo_run::task::{DataOptions, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// One harness to score on a few items. It holds all that a node needs, except the data and keys.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub setup: Arc<Setup>,
    pub harness: Arc<Harness>,
    pub assignments: Vec<Assignment>,
    /// The part of the run's caps that the driver has reserved for this job.
    pub caps: Caps,
    /// What the run has learned of the cost of its requests, by its key in the journal.
    pub observed: HashMap<String, Observed>,
}

/// What every job of a run shares.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// The driver's version of coevo.
    pub version: String,
    pub task: Snapshot,
    pub recipe: Recipe,
    pub data: DataOptions,
    /// What the driver found in the task's data, for the node to check its own copy against.
    pub manifest: Manifest,
}

impl Setup {
    pub fn of(scoring: &Scoring<'_>) -> Self {
        Self {
            version: VERSION.into(),
            task: scoring.task.snapshot.clone(),
            recipe: scoring.task.recipe.clone(),
            data: scoring.data,
            manifest: scoring.verifier.manifest().clone(),
        }
    }
}

/// One item of a job.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub item: Item,
    /// The replies that the run already has for this item. A node has no cache of its own.
    pub known: Vec<KeyedExchange>,
    /// The run's check of the item's reference solution, if it has one yet.
    pub reference_check: Option<ReferenceCheck>,
}

/// What came of one assignment.
#[derive(Serialize, Deserialize)]
pub struct Scored {
    pub verdict: Result<Verdict>,
    /// The exchanges that the node paid for, whether or not they led to a verdict.
    pub exchanges: Vec<KeyedExchange>,
    /// The replies of the task's services, by their keys in the journal.
    pub service_exchanges: HashMap<String, ServiceExchange>,
    /// What the job paid for replies that its caps cut short. They go with its first assignment.
    pub cut_charges: HashMap<String, Charge>,
    /// The check of the item's reference solution that the verdict rests on.
    pub reference_check: Option<ReferenceCheck>,
}

/// The verifier's journal entry for an item whose reference solution it has tried, by the item's
/// hash. All nodes must use the same one, so that every candidate has the same items skipped.
#[derive(Serialize, Deserialize)]
pub struct ReferenceCheck {
    /// Why the item is skipped, in the verifier's own form.
    pub failure: Option<Value>,
}

impl Entry for ReferenceCheck {
    const KIND: &'static str = "reference-check";
}

/// An exchange, and its key in the journal.
#[derive(Serialize, Deserialize)]
pub struct KeyedExchange {
    pub key: String,
    pub exchange: Exchange,
}

/// The first part of the label of `exchange`. For one that was made while an item was scored, it is
/// among that item's [`names`].
pub fn owner(exchange: &Exchange) -> &str {
    exchange.label.split('/').next().unwrap_or_default()
}

/// The names under which requests may be made for `item`. A guest's always go under the label,
/// because the hash covers hidden fields. A scorer may use either.
pub fn names(item: &Item) -> [&str; 2] {
    [&item.label, &item.hash]
}
