//! Skipping the items whose own reference solution fails on this machine.
//!
//! Such an item says nothing about a harness. Its reference is tried before any harness runs on it,
//! and the result is stored, so every candidate of a run has the same items skipped.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use coevo_core::abi::Status;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::progress::Progress;
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::usage::ItemUsage;
use coevo_core::{Error, Result, lock};
use serde::{Deserialize, Serialize};

/// The metric that is 1 for a skipped item, and 0 for any other.
const SKIPPED: &str = "skipped";
/// The metric that repeats the score. A skipped item lacks it, and so is left out of its mean.
const UNSKIPPED_SCORE: &str = "unskipped_score";

/// What came of trying the reference solution of the item whose hash is the key.
///
/// `kernel/ray` carries these entries between the driver and its nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReferenceCheck {
    pub failure: Option<ReferenceFailure>,
}

impl Entry for ReferenceCheck {
    const KIND: &'static str = "reference-check";
}

/// Why a reference solution fails. It may quote hidden tests, so only the user is shown it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReferenceFailure {
    pub cause: String,
    pub remedy: String,
}

impl ReferenceCheck {
    /// The verdict of every harness, if the item is skipped.
    pub fn skipped_verdict(&self) -> Option<Verdict> {
        self.failure.as_ref()?;
        Some(Verdict {
            status: Status::Error,
            feedback: "the item is skipped, because its own reference solution fails here; \
                no harness can change that"
                .into(),
            skipped: true,
            usage: Some(ItemUsage::default()),
            ..Verdict::default()
        })
    }
}

/// Adds the metrics that tell skipped items from the others.
pub fn add_metrics(verdict: &mut Verdict) {
    verdict
        .metrics
        .insert(SKIPPED.into(), verdict.skipped.into());
    if let Some(score) = verdict.score
        && !verdict.skipped
    {
        verdict.metrics.insert(UNSKIPPED_SCORE.into(), score);
    }
}

/// Makes each item's check once, and tells the user of those that fail.
pub struct ReferenceChecks {
    journal: Arc<dyn Journal>,
    progress: Arc<dyn Progress>,
    /// A lock for each item's hash, so that candidates which come together share one check.
    locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
}

impl ReferenceChecks {
    pub fn new(journal: Arc<dyn Journal>, progress: Arc<dyn Progress>) -> Self {
        Self {
            journal,
            progress,
            locks: Mutex::default(),
        }
    }

    /// The stored check of `item`, or else the one that `check` makes. An error is never stored.
    ///
    /// It fails once all of `validation` is skipped, since no harness could then be selected.
    pub async fn get(
        &self,
        item: &Item,
        validation: &[Item],
        check: impl Future<Output = Result<ReferenceCheck>>,
    ) -> Result<ReferenceCheck> {
        let check = self.stored_or_new(item, check).await?;
        let Some(ReferenceFailure { cause, remedy }) = &check.failure else {
            return Ok(check);
        };
        let id = &item.id;
        if self.all_have_failed(validation)? {
            return Err(Error::input(format!(
                "no item can be scored, because every reference solution fails here; \
                 for `{id}`, {cause}"
            ))
            .hint(format!("{remedy}; then start again")));
        }
        tracing::debug!(split = %item.split, index = item.index, "an item is skipped");
        self.progress.warn(&format!(
            "`{id}` is skipped for every harness, because its reference solution fails here: \
             {cause}\nTo have it scored, {remedy}."
        ));
        Ok(check)
    }

    async fn stored_or_new(
        &self,
        item: &Item,
        check: impl Future<Output = Result<ReferenceCheck>>,
    ) -> Result<ReferenceCheck> {
        let item_lock = lock(&self.locks)
            .entry(item.hash.clone())
            .or_default()
            .clone();
        let _checking = item_lock.lock().await;
        if let Some(stored) = self.journal.get(&item.hash)? {
            return Ok(stored);
        }
        let check = check.await?;
        self.journal.put(&item.hash, &check)?;
        Ok(check)
    }

    fn all_have_failed(&self, items: &[Item]) -> Result<bool> {
        for item in items {
            let check = self.journal.get::<ReferenceCheck>(&item.hash)?;
            if check.is_none_or(|check| check.failure.is_none()) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
