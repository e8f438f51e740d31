//! Scoring on a Ray cluster. Internal to coevo.
//!
//! The process that owns the run is the driver. It gathers items into jobs and sends them to Ray
//! through a small Python program, the bridge. Ray places each job on a node, and tries it again if
//! the node dies. There, `coevo job` scores the items with [`run_job`], using the node's own
//! sandbox and keys. The journal stays on the driver, which stores the replies that nodes paid for.

mod bridge;
mod driver;
mod job;
mod node;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::service::verifier::{Aggregates, Item, Manifest, Shown, Split, Verdict, Verifier};
use coevo_core::{Harness, Result};
use coevo_run::{Cluster, Scoring};

use crate::driver::Driver;
pub use crate::node::run_job;

/// A Ray cluster.
pub struct Ray {
    /// The address that `ray start --head` printed.
    pub address: String,
}

#[async_trait]
impl Cluster for Ray {
    async fn spread(&self, scoring: Scoring<'_>) -> Result<Arc<dyn Verifier>> {
        let driver = Driver::connect(&self.address, &scoring).await?;
        Ok(Arc::new(RemoteVerifier {
            local: scoring.verifier,
            driver: Arc::new(driver),
        }))
    }
}

/// A verifier that scores on the cluster, and leaves all else to the one on this machine.
struct RemoteVerifier {
    local: Arc<dyn Verifier>,
    driver: Arc<Driver>,
}

#[async_trait]
impl Verifier for RemoteVerifier {
    fn manifest(&self) -> &Manifest {
        self.local.manifest()
    }

    fn items(&self, split: Split) -> &[Item] {
        self.local.items(split)
    }

    async fn check(&self, harness: &Arc<Harness>) -> Result<Option<String>> {
        self.local.check(harness).await
    }

    async fn verify(&self, harness: &Arc<Harness>, item: &Item) -> Result<Verdict> {
        if !self.driver.is_skipped(item)? {
            let verdict = self.driver.verify(harness, item).await?;
            if !self.driver.is_skipped(item)? {
                return Ok(verdict);
            }
        }
        // A skipped item runs nothing, and only this machine's verifier can warn the user of it.
        self.local.verify(harness, item).await
    }

    fn set_initial(&self, verdict: &Verdict) {
        self.local.set_initial(verdict);
    }

    fn score_like_initial(&self, verdict: &mut Verdict) {
        self.local.score_like_initial(verdict);
    }

    fn show(&self, item: &Item) -> Result<Shown> {
        self.local.show(item)
    }

    fn listed(&self, split: Split, file: &Path) -> Result<Vec<Item>> {
        self.local.listed(split, file)
    }

    async fn aggregate(
        &self,
        items: &[Item],
        verdicts: &[Verdict],
        samples: &[Vec<usize>],
    ) -> Result<Aggregates> {
        self.local.aggregate(items, verdicts, samples).await
    }

    fn can_compare_on(&self, items: &[Item]) -> Result<bool> {
        self.local.can_compare_on(items)
    }

    async fn baseline(&self, split: Split) -> Result<Option<f64>> {
        self.local.baseline(split).await
    }
}
