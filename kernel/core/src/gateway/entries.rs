//! What the gateway stores in the journal.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::service::journal::Entry;
use crate::service::model::{Completion, Prices, Request};
use crate::spend::Spent;

/// The key of an entry that a journal has only one of.
pub(super) const SINGLETON: &str = "";

/// A stored request and what came of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub role: String,
    pub model: String,
    /// What the request was for: an item's label, or a step of the search.
    #[serde(default)]
    pub label: String,
    pub request: Request,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prices: Option<Prices>,
    /// The error is a refusal of this one request. Outages are not stored.
    pub result: Result<Completion>,
}

impl Entry for Exchange {
    const KIND: &'static str = "exchange";
}

/// The cost of the exchange with the same key. It is stored before the exchange, so that a crash
/// between the two leaves nothing that was paid for uncounted. A server's training steps and scores
/// have charges too, and no exchanges.
#[derive(Serialize, Deserialize)]
pub struct Charge {
    pub role: String,
    pub spent: Spent,
}

impl Entry for Charge {
    const KIND: &'static str = "charge";
}

/// The revision that a model had when the run first used it. The key is the model's name.
#[derive(Serialize, Deserialize)]
pub struct Revision {
    pub model: String,
    pub revision: String,
}

impl Entry for Revision {
    const KIND: &'static str = "revision";
}

/// A way in which requests to a model were changed, so that its server would take them.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Workaround {
    pub model: String,
    /// Its wording may change.
    pub change: String,
}

impl Entry for Workaround {
    const KIND: &'static str = "workaround";
}

/// The seconds that the run has taken.
#[derive(Serialize, Deserialize)]
pub(super) struct Clock(pub f64);

impl Entry for Clock {
    const KIND: &'static str = "clock";
}
