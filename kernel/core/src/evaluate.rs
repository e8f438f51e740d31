//! Scoring a harness on many items: side by side, through the journal.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::abi::Status;
use crate::gateway::Gateway;
use crate::service::journal::{Entry, Journal};
use crate::service::verifier::{Item, Verdict, Verifier};
use crate::{ErrorKind, Harness, Result, lock};

impl Entry for Verdict {
    const KIND: &'static str = "verdict";
}

/// The journal's key for the verdict of a harness, named by its hash, on `item`.
pub fn verdict_key(harness: &str, item: &Item) -> String {
    format!("{harness}/{}", item.hash)
}

/// Why the harness whose hash is the key cannot be loaded, if it cannot.
#[derive(Serialize, Deserialize)]
struct Checked {
    fault: Option<String>,
}

impl Entry for Checked {
    const KIND: &'static str = "check";
}

/// A harness's verdicts on some items, in their order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evaluation {
    pub verdicts: Vec<Verdict>,
}

impl Evaluation {
    /// The mean score. There is none for no items, or when an item failed and the task has no range.
    pub fn score(&self) -> Option<f64> {
        let scores: Option<Vec<f64>> = self.verdicts.iter().map(|verdict| verdict.score).collect();
        mean(&scores?)
    }

    /// The mean of each metric, over the items that have it.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let mut values = BTreeMap::<&str, Vec<f64>>::new();
        for (name, value) in self.verdicts.iter().flat_map(|verdict| &verdict.metrics) {
            values.entry(name).or_default().push(*value);
        }
        values
            .into_iter()
            .filter_map(|(name, values)| Some((name.into(), mean(&values)?)))
            .collect()
    }

    /// The first item that did not end `ok`.
    pub fn failure(&self) -> Option<&Verdict> {
        self.verdicts
            .iter()
            .find(|verdict| verdict.status != Status::Ok)
    }
}

/// The mean of `values`, which is finite when they are.
pub fn mean(values: &[f64]) -> Option<f64> {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    (count > 0.0).then(|| {
        if mean.is_finite() {
            mean
        } else {
            values.iter().map(|value| value / count).sum()
        }
    })
}

/// What a replay found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Audit {
    /// Verdicts that were computed again.
    pub recomputed: u64,
    /// Verdicts that cannot be repeated exactly, and were taken from the journal.
    pub reused: u64,
    /// One line for each verdict that came out otherwise.
    pub differences: Vec<String>,
}

/// Where an evaluator's verdicts come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// From the journal where it has them. The others are computed and stored.
    Live,
    /// From the journal alone, and each is computed again and compared.
    Replay,
    /// From the journal alone. No guest runs.
    Stored,
}

pub struct Evaluator {
    mode: Mode,
    verifier: Arc<dyn Verifier>,
    journal: Arc<dyn Journal>,
    gateway: Arc<Gateway>,
    workers: Semaphore,
    /// Set in a replay, with the keys that it has audited.
    audit: Option<Mutex<(Audit, std::collections::HashSet<String>)>>,
    /// Held while a verdict is stored, so that the first one for a key is the only one ever used.
    storing: Mutex<()>,
}

impl Evaluator {
    /// An evaluator that has at most `workers` items in flight.
    pub fn new(
        verifier: Arc<dyn Verifier>,
        journal: Arc<dyn Journal>,
        gateway: Arc<Gateway>,
        workers: usize,
        mode: Mode,
    ) -> Arc<Self> {
        let workers = Semaphore::new(workers.clamp(1, Semaphore::MAX_PERMITS));
        Arc::new(Self {
            verifier,
            journal,
            gateway,
            workers,
            mode,
            audit: (mode == Mode::Replay).then(Mutex::default),
            storing: Mutex::new(()),
        })
    }

    pub fn verifier(&self) -> &Arc<dyn Verifier> {
        &self.verifier
    }

    /// Whether the search only retraces its journal, and stops where that ends.
    pub fn is_offline(&self) -> bool {
        self.mode != Mode::Live
    }

    /// What the replay has found so far.
    pub fn audit(&self) -> Option<Audit> {
        self.audit.as_ref().map(|audit| lock(audit).0.clone())
    }

    /// Why `harness` cannot be loaded, if it cannot.
    pub async fn check(&self, harness: &Arc<Harness>) -> Result<Option<String>> {
        let key = harness.sha256();
        if let Some(stored) = self.journal.get::<Checked>(&key)? {
            return Ok(stored.fault);
        }
        if self.mode == Mode::Stored {
            return Err(crate::Error::stopped("the journal holds no more checks"));
        }
        let _worker = self.workers.acquire().await;
        let fault = self.verifier.check(harness).await?;
        Ok(self.store(&key, Checked { fault })?.fault)
    }

    pub async fn evaluate(
        self: &Arc<Self>,
        harness: &Arc<Harness>,
        items: &[Item],
    ) -> Result<Evaluation> {
        self.evaluate_with(harness, items, |_| {}).await
    }

    /// Like [`evaluate`](Self::evaluate), and tells `done` how many items are finished.
    pub async fn evaluate_with(
        self: &Arc<Self>,
        harness: &Arc<Harness>,
        items: &[Item],
        done: impl Fn(u64),
    ) -> Result<Evaluation> {
        let sha256 = harness.sha256();
        let mut tasks = JoinSet::new();
        for (place, item) in items.iter().cloned().enumerate() {
            let (this, harness, key) = (self.clone(), harness.clone(), verdict_key(&sha256, &item));
            tasks.spawn(async move { (place, this.verdict(&harness, &item, key).await) });
        }
        let mut verdicts = BTreeMap::new();
        done(0);
        while let Some(joined) = tasks.join_next().await {
            let (place, verdict) = joined?;
            verdicts.insert(place, verdict?);
            done(verdicts.len() as u64);
        }
        Ok(Evaluation {
            verdicts: verdicts.into_values().collect(),
        })
    }

    async fn verdict(&self, harness: &Arc<Harness>, item: &Item, key: String) -> Result<Verdict> {
        match (self.journal.get::<Verdict>(&key)?, &self.audit) {
            (Some(stored), None) => Ok(stored),
            (None, _) if self.is_offline() => {
                Err(crate::Error::stopped("the journal holds no more verdicts"))
            }
            (None, _) => {
                let _worker = self.workers.acquire().await;
                self.gateway.admit()?;
                self.store(&key, self.verify(harness, item).await?)
            }
            (Some(stored), Some(audit)) => {
                if !lock(audit).1.insert(key) {
                    return Ok(stored);
                }
                // A timeout depends on the machine's speed.
                if !self.verifier.manifest().reproducible || stored.status == Status::Timeout {
                    lock(audit).0.reused += 1;
                    return Ok(stored);
                }
                let _worker = self.workers.acquire().await;
                let difference = match self.verify(harness, item).await {
                    Ok(again) => difference(&stored, &again),
                    Err(error) if error.kind == ErrorKind::Stopped => Some(error.cause),
                    Err(error) => return Err(error),
                };
                let audit = &mut lock(audit).0;
                audit.recomputed += 1;
                audit.differences.extend(
                    difference.map(|d| {
                        format!("harness {:.12}, item {}: {d}", harness.sha256(), item.id)
                    }),
                );
                Ok(stored)
            }
        }
    }

    /// Holds every verifier to the rule that a failure is a status and never pays.
    async fn verify(&self, harness: &Arc<Harness>, item: &Item) -> Result<Verdict> {
        let mut verdict = self.verifier.verify(harness, item).await?;
        if verdict.status == Status::Ok && !verdict.score.is_some_and(f64::is_finite) {
            verdict.status = Status::InvalidOutput;
            verdict.feedback = "the score is not a finite number".into();
        }
        if verdict.status != Status::Ok {
            verdict.score = self.verifier.manifest().worst();
        }
        verdict.metrics.retain(|_, value| value.is_finite());
        Ok(verdict)
    }

    fn store<E: Entry>(&self, key: &str, entry: E) -> Result<E> {
        let _storing = lock(&self.storing);
        match self.journal.get(key)? {
            Some(first) => Ok(first),
            None => self.journal.put(key, &entry).map(|()| entry),
        }
    }
}

fn difference(stored: &Verdict, again: &Verdict) -> Option<String> {
    let shown = |verdict: &Verdict| {
        format!(
            "{} with the score {}",
            verdict.status,
            serde_json::json!(verdict.score)
        )
    };
    if (stored.status, stored.score) != (again.status, again.score) {
        Some(format!("stored as {}, now {}", shown(stored), shown(again)))
    } else {
        (stored.output != again.output).then(|| "the output differs".into())
    }
}
