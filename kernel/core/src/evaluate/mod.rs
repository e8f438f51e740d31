//! Scoring a harness on many items: side by side, through the journal.

mod aggregate;
mod evaluation;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub use self::evaluation::{Evaluation, FailedItems};
use crate::abi::Status;
use crate::gateway::Gateway;
use crate::service::journal::{Entry, Journal};
use crate::service::verifier::{Item, Verdict, Verifier};
use crate::unanswered::UnansweredRun;
use crate::{Error, ErrorKind, Harness, Result, lock};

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

/// The mean of `values`, which is finite when they are.
pub fn mean(values: &[f64]) -> Option<f64> {
    if values.is_empty() {
        return None;
    }
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    if mean.is_finite() {
        return Some(mean);
    }
    // The sum overflowed, so divide first.
    Some(values.iter().map(|value| value / count).sum())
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

/// A replay in progress.
#[derive(Default)]
struct Replay {
    audit: Audit,
    /// The keys of the verdicts that it has looked at. Each is audited once.
    audited: HashSet<String>,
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
    worker_count: usize,
    /// Used only in [`Mode::Replay`].
    replay: Mutex<Replay>,
    /// Held while a verdict is stored, so that the first one for a key is the only one ever used.
    storing: Mutex<()>,
    /// A lock for each verdict under way, so that one which is asked for twice is computed once.
    under_way: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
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
        let worker_count = workers.clamp(1, Semaphore::MAX_PERMITS);
        Arc::new(Self {
            verifier,
            journal,
            gateway,
            workers: Semaphore::new(worker_count),
            worker_count,
            mode,
            replay: Mutex::default(),
            storing: Mutex::new(()),
            under_way: Mutex::default(),
        })
    }

    pub fn verifier(&self) -> &Arc<dyn Verifier> {
        &self.verifier
    }

    /// The most items that are in flight at once.
    pub fn worker_count(&self) -> usize {
        self.worker_count
    }

    /// Whether the search only retraces its journal, and stops where that ends.
    pub fn is_offline(&self) -> bool {
        self.mode != Mode::Live
    }

    /// What the replay has found so far.
    pub fn audit(&self) -> Option<Audit> {
        (self.mode == Mode::Replay).then(|| lock(&self.replay).audit.clone())
    }

    /// Why `harness` cannot be loaded, if it cannot.
    pub async fn check(&self, harness: &Arc<Harness>) -> Result<Option<String>> {
        let key = harness.sha256();
        if let Some(stored) = self.journal.get::<Checked>(&key)? {
            return Ok(stored.fault);
        }
        if self.mode == Mode::Stored {
            return Err(Error::stopped("the journal holds no more checks"));
        }
        let _worker = self.workers.acquire().await;
        let fault = self.verifier.check(harness).await?;
        Ok(self.store(&key, Checked { fault })?.fault)
    }

    /// The verdicts of `harness` on `items`, in their order.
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
        let sha256: Arc<str> = harness.sha256().into();
        let mut tasks = JoinSet::new();
        for (index, item) in items.iter().cloned().enumerate() {
            let evaluator = self.clone();
            let harness = harness.clone();
            let sha256 = sha256.clone();
            tasks.spawn(async move { (index, evaluator.verdict(&harness, &sha256, &item).await) });
        }
        let mut verdicts = BTreeMap::new();
        done(0);
        while let Some(joined) = tasks.join_next().await {
            let (index, verdict) = joined?;
            verdicts.insert(index, verdict?);
            done(verdicts.len() as u64);
        }
        self.combine(items, verdicts.into_values().collect()).await
    }

    /// The verdict of `harness`, whose hash is `sha256`, on one item.
    pub async fn verdict(
        &self,
        harness: &Arc<Harness>,
        sha256: &str,
        item: &Item,
    ) -> Result<Verdict> {
        let key = verdict_key(sha256, item);
        let queue = lock(&self.under_way)
            .entry(key.clone())
            .or_default()
            .clone();
        let _turn = queue.lock().await;
        let verdict = self.stored_or_new(harness, sha256, item).await;
        lock(&self.under_way).remove(&key);
        verdict
    }

    async fn stored_or_new(
        &self,
        harness: &Arc<Harness>,
        sha256: &str,
        item: &Item,
    ) -> Result<Verdict> {
        let key = verdict_key(sha256, item);
        if let Some(stored) = self.journal.get::<Verdict>(&key)? {
            log_verdict(sha256, item, &stored, None);
            if self.mode == Mode::Replay {
                self.audit_verdict(harness, item, key, &stored).await?;
            }
            return Ok(stored);
        }
        if self.is_offline() {
            return Err(Error::stopped("the journal holds no more verdicts"));
        }
        let _worker = self.workers.acquire().await;
        self.gateway.admit()?;
        let started = Instant::now();
        let verdict = self.verify(harness, item).await?;
        log_verdict(sha256, item, &verdict, Some(started));
        if !verdict.unanswered().is_empty() {
            let run = UnansweredRun {
                harness: sha256.into(),
                split: item.split,
                item: item.id.clone(),
                requests: verdict.unanswered(),
            };
            self.journal.put(&key, &run)?;
        }
        self.store(&key, verdict)
    }

    /// Computes a `stored` verdict again, where that can give the same result, and records any
    /// difference.
    async fn audit_verdict(
        &self,
        harness: &Arc<Harness>,
        item: &Item,
        key: String,
        stored: &Verdict,
    ) -> Result<()> {
        let is_first_visit = lock(&self.replay).audited.insert(key);
        if !is_first_visit {
            return Ok(());
        }
        // A timeout depends on the machine's speed.
        if !self.verifier.manifest().reproducible || stored.status == Status::Timeout {
            lock(&self.replay).audit.reused += 1;
            return Ok(());
        }
        let _worker = self.workers.acquire().await;
        let difference = match self.verify(harness, item).await {
            Ok(again) => difference(stored, &again),
            // The guest made a request that the journal has no reply to.
            Err(error) if error.kind == ErrorKind::Stopped => Some(error.cause),
            Err(error) => return Err(error),
        };
        let audit = &mut lock(&self.replay).audit;
        audit.recomputed += 1;
        if let Some(difference) = difference {
            let sha256 = harness.sha256();
            let line = format!("harness {sha256:.12}, item {}: {difference}", item.id);
            audit.differences.push(line);
        }
        Ok(())
    }

    /// Asks the verifier, and makes sure that a failed item gets the worst score, whichever
    /// verifier it is. Otherwise a harness could gain by crashing.
    async fn verify(&self, harness: &Arc<Harness>, item: &Item) -> Result<Verdict> {
        let mut verdict = self.verifier.verify(harness, item).await?;
        if verdict.status == Status::Ok && !verdict.score.is_some_and(f64::is_finite) {
            verdict.status = Status::InvalidOutput;
            verdict.feedback = "the score is not a finite number".into();
        }
        if verdict.status == Status::Ok {
            self.verifier.score_like_initial(&mut verdict);
        }
        if verdict.status != Status::Ok {
            verdict.score = self.verifier.manifest().worst();
        }
        verdict.metrics.retain(|_, value| value.is_finite());
        Ok(verdict)
    }

    /// Stores `entry` unless the key already has one, and gives the one that is stored.
    fn store<E: Entry>(&self, key: &str, entry: E) -> Result<E> {
        let _storing = lock(&self.storing);
        if let Some(first) = self.journal.get(key)? {
            return Ok(first);
        }
        self.journal.put(key, &entry)?;
        Ok(entry)
    }
}

/// Logs a verdict without its output or feedback. `started` is unset for one from the journal.
fn log_verdict(harness: &str, item: &Item, verdict: &Verdict, started: Option<Instant>) {
    tracing::debug!(
        harness = %format_args!("{harness:.12}"),
        split = %item.split,
        index = item.index,
        status = %verdict.status,
        score = verdict.score,
        stored = started.is_none(),
        seconds = started.map(|started| started.elapsed().as_secs_f64()),
        "verdict"
    );
}

/// How a verdict that was computed `again` differs from the `stored` one, if it does.
fn difference(stored: &Verdict, again: &Verdict) -> Option<String> {
    let shown = |verdict: &Verdict| {
        let score = serde_json::json!(verdict.score);
        format!("{} with the score {score}", verdict.status)
    };
    if stored.status != again.status || stored.score != again.score {
        Some(format!("stored as {}, now {}", shown(stored), shown(again)))
    } else if stored.output != again.output {
        Some("the output differs".into())
    } else {
        None
    }
}
