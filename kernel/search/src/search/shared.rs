//! What the searches of one run have in common. Only a training run has more than one search.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use coevo_core::Result;
use coevo_core::service::journal::Journal;

use super::budget::Budget;
use super::models::StoredRequests;
use super::unusable::Replies;
use crate::Plan;
use crate::record::Start;

pub struct Shared {
    pub(super) budget: Mutex<Budget>,
    /// The committed candidates that spent budget.
    pub(super) proposals: AtomicU64,
    pub(super) replies: Mutex<Replies>,
    pub(super) stored_requests: StoredRequests,
}

impl Shared {
    /// `plan` and `journal` are those of the run's first search, which has not yet been made.
    pub fn new(plan: &Plan, journal: &dyn Journal) -> Result<Arc<Self>> {
        let is_resumed = journal.get::<Start>("")?.is_some();
        Ok(Arc::new(Self {
            budget: Mutex::new(Budget::new(plan.budgets.clone(), plan.settings.budget)),
            proposals: AtomicU64::new(0),
            replies: Mutex::default(),
            stored_requests: StoredRequests::new(is_resumed),
        }))
    }
}
