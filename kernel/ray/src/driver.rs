//! The driver's side: it gathers items into jobs, and stores the replies that come back.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use coevo_core::gateway::{Exchange, Gateway, Observed, Reservation};
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::model::Request;
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, ErrorKind, Harness, Result, lock};
use coevo_run::Scoring;
use tokio::sync::{OwnedMutexGuard, oneshot};

use crate::bridge::Bridge;
use crate::job::{self, Assignment, Job, KeyedExchange, ReferenceCheck, Scored, Setup};

/// The most items in one job. Each job has to start coevo and read the data.
const MAX_ITEMS_PER_JOB: usize = 16;
/// How long an item waits for others of the same harness to share its job.
const GATHERING_TIME: Duration = Duration::from_millis(10);
/// A job may spend a part of what the caps leave. An item whose job ran out of that is sent again,
/// with its replies so far and the next larger part.
const PARTS: [f64; 3] = [1.0 / 64.0, 1.0 / 8.0, 1.0];

pub struct Driver {
    bridge: Bridge,
    setup: Arc<Setup>,
    gateway: Arc<Gateway>,
    journal: Arc<dyn Journal>,
    /// The items that wait for a job, by the hash of their harness.
    queues: Mutex<HashMap<String, Vec<Queued>>>,
    /// For each item's label, a lock that is held by the one job that may ask models about it.
    item_locks: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// The keys of the stored exchanges, by their [`job::owner`].
    exchange_keys: Mutex<HashMap<String, Vec<String>>>,
    /// Held while a [`ReferenceCheck`] is stored, so that an item's first one is its only one.
    storing_check: Mutex<()>,
}

/// An item that waits for a job, and where its result goes.
struct Queued {
    assignment: Assignment,
    /// The least part of the caps that its job is to have.
    part: f64,
    /// The gateway's count of drains when the item began. A later drain abandons the item.
    earlier_drains: u64,
    result: oneshot::Sender<Result<Attempt>>,
}

/// What came of sending an item to a node.
enum Attempt {
    Scored(Box<Verdict>),
    /// The node got a reply to a request for which the journal holds another. A replay would not
    /// reach the node's verdict, so the item is scored again with the stored reply. The same goes
    /// for a node that differs from the journal on whether the item is skipped.
    Conflict,
    /// The job ran out of its part of the caps, and there is a larger part.
    Capped,
}

impl Driver {
    /// Connects to the cluster at `address`.
    pub async fn connect(address: &str, scoring: &Scoring<'_>) -> Result<Self> {
        let mut exchange_keys = HashMap::<String, Vec<String>>::new();
        for key in scoring.journal.keys(Exchange::KIND)? {
            if let Some(exchange) = scoring.journal.get::<Exchange>(&key)? {
                exchange_keys
                    .entry(job::owner(&exchange).into())
                    .or_default()
                    .push(key);
            }
        }
        Ok(Self {
            bridge: Bridge::open(address).await?,
            setup: Arc::new(Setup::of(scoring)),
            gateway: scoring.gateway.clone(),
            journal: scoring.journal.clone(),
            queues: Mutex::default(),
            item_locks: Mutex::default(),
            exchange_keys: Mutex::new(exchange_keys),
            storing_check: Mutex::default(),
        })
    }

    /// Scores `harness` on `item`, on some node.
    pub async fn verify(self: &Arc<Self>, harness: &Arc<Harness>, item: &Item) -> Result<Verdict> {
        let earlier_drains = self.gateway.drains();
        let mut index = 0;
        loop {
            let _exclusive = self.lock_if_it_calls_models(item).await;
            match self
                .attempt(harness, item, PARTS[index], earlier_drains)
                .await?
            {
                Attempt::Scored(verdict) => return Ok(*verdict),
                Attempt::Capped => index += 1,
                Attempt::Conflict => tracing::debug!(
                    split = %item.split,
                    index = item.index,
                    "two nodes got different replies or checks, so the item is scored again"
                ),
            }
        }
    }

    /// Two nodes cannot merge identical requests. So an item that is known to call models is in one
    /// job at a time, and each job gets the replies of the one before.
    async fn lock_if_it_calls_models(&self, item: &Item) -> Option<OwnedMutexGuard<()>> {
        if self.keys_of(item).is_empty() {
            return None;
        }
        let item_lock = lock(&self.item_locks)
            .entry(item.label.clone())
            .or_default()
            .clone();
        Some(item_lock.lock_owned().await)
    }

    /// The keys of the stored exchanges that were made for `item`.
    fn keys_of(&self, item: &Item) -> HashSet<String> {
        let by_owner = lock(&self.exchange_keys);
        let lists = job::names(item)
            .into_iter()
            .filter_map(|name| by_owner.get(name));
        lists.flatten().cloned().collect()
    }

    async fn attempt(
        self: &Arc<Self>,
        harness: &Arc<Harness>,
        item: &Item,
        part: f64,
        earlier_drains: u64,
    ) -> Result<Attempt> {
        let mut known = Vec::new();
        for key in self.keys_of(item) {
            if let Some(mut exchange) = self.journal.get::<Exchange>(&key)? {
                // A node finds a reply by its key, so the request need not travel.
                exchange.request = Request::default();
                known.push(KeyedExchange { key, exchange });
            }
        }
        let (sender, receiver) = oneshot::channel();
        let assignment = Assignment {
            item: item.clone(),
            known,
            reference_check: self.journal.get(&item.hash)?,
        };
        self.enqueue(
            harness,
            Queued {
                assignment,
                part,
                earlier_drains,
                result: sender,
            },
        );
        receiver
            .await
            .map_err(|_| Error::outage("a node did not score every item of its job"))?
    }

    /// Adds an item to its harness's queue. The first one there starts the wait for the others.
    fn enqueue(self: &Arc<Self>, harness: &Arc<Harness>, queued: Queued) {
        let sha256 = harness.sha256();
        let mut queues = lock(&self.queues);
        let queue = queues.entry(sha256.clone()).or_default();
        queue.push(queued);
        if queue.len() == 1 {
            tokio::spawn(self.clone().send_queue(harness.clone(), sha256));
        }
    }

    /// Waits for more items, and then sends the whole queue of the harness whose hash is `sha256`.
    async fn send_queue(self: Arc<Self>, harness: Arc<Harness>, sha256: String) {
        tokio::time::sleep(GATHERING_TIME).await;
        let mut queue = lock(&self.queues).remove(&sha256).unwrap_or_default();
        while !queue.is_empty() {
            let batch = queue.split_off(queue.len().saturating_sub(MAX_ITEMS_PER_JOB));
            tokio::spawn(self.clone().send_job(harness.clone(), batch));
        }
    }

    async fn send_job(self: Arc<Self>, harness: Arc<Harness>, batch: Vec<Queued>) {
        let part = batch.iter().map(|queued| queued.part).fold(0.0, f64::max);
        let reservation = self.gateway.reserve_part(part).await;
        // The search may have ended during that wait, and what is left then is the test split's.
        let mut assignments = Vec::new();
        let mut senders = Vec::new();
        for queued in batch {
            if !queued.result.is_closed() && queued.earlier_drains == self.gateway.drains() {
                assignments.push(queued.assignment);
                senders.push(queued.result);
            }
        }
        if senders.is_empty() {
            return;
        }
        let attempts = match reservation {
            Ok(reservation) => self.run(harness, assignments, part, reservation).await,
            Err(stop) => Err(stop),
        };
        let attempts =
            attempts.unwrap_or_else(|error| senders.iter().map(|_| Err(error.clone())).collect());
        for (sender, attempt) in senders.into_iter().zip(attempts) {
            // Sending fails only where the caller has gone, and so needs no answer.
            let _ = sender.send(attempt);
        }
    }

    /// Runs a job within its `reservation` of `part` of the caps, and stores what it paid for. The
    /// results are in the order of `assignments`.
    async fn run(
        &self,
        harness: Arc<Harness>,
        assignments: Vec<Assignment>,
        part: f64,
        reservation: Reservation<'_>,
    ) -> Result<Vec<Result<Attempt>>> {
        let earlier_drains = self.gateway.drains();
        let mut observed = HashMap::new();
        for key in self.journal.keys(Observed::KIND)? {
            let entry = self.journal.get(&key)?.unwrap_or_default();
            observed.insert(key, entry);
        }
        let job = Job {
            setup: self.setup.clone(),
            harness,
            assignments,
            caps: reservation.caps(),
            observed,
        };
        let results = self.bridge.run(&job).await?;
        let conflicts = self.adopt(&results)?;
        for scored in &results {
            self.gateway.adopt_cut_charges(&scored.cut_charges)?;
        }

        let mut attempts = Vec::new();
        for (assignment, scored) in job.assignments.iter().zip(results) {
            let has_conflict = job::names(&assignment.item)
                .iter()
                .any(|name| conflicts.contains(*name));
            let checks_agree = self.adopt_check(&assignment.item, scored.reference_check)?;
            // An item that is scored again replaces these, so they are those of its verdict.
            for (key, exchange) in &scored.service_exchanges {
                self.journal.put(key, exchange)?;
            }
            attempts.push(match scored.verdict {
                // A job that has outlived the search must not stop the test.
                Err(error) if earlier_drains != self.gateway.drains() => Err(error),
                Err(stop) if stop.kind == ErrorKind::Stopped && part < 1.0 => Ok(Attempt::Capped),
                // The run stops before the reservation ends, so that no waiting job takes it up.
                Err(stop) if stop.kind == ErrorKind::Stopped => Err(self.gateway.adopt_stop(&stop)),
                Err(error) => Err(error),
                Ok(_) if has_conflict || !checks_agree => Ok(Attempt::Conflict),
                Ok(verdict) => Ok(Attempt::Scored(Box::new(verdict))),
            });
        }
        Ok(attempts)
    }

    /// Whether `item` is known to be skipped, because its reference solution fails.
    pub fn is_skipped(&self, item: &Item) -> Result<bool> {
        let check = self.journal.get::<ReferenceCheck>(&item.hash)?;
        Ok(check.is_some_and(|check| check.failure.is_some()))
    }

    /// Stores a node's check of `item`, unless the journal has one. It gives whether they agree.
    fn adopt_check(&self, item: &Item, check: Option<ReferenceCheck>) -> Result<bool> {
        let Some(check) = check else {
            return Ok(true);
        };
        let _storing = lock(&self.storing_check);
        if let Some(stored) = self.journal.get::<ReferenceCheck>(&item.hash)? {
            return Ok(stored.failure.is_some() == check.failure.is_some());
        }
        self.journal.put(&item.hash, &check)?;
        Ok(true)
    }

    /// Stores a node's exchanges. It gives the owners of those that differ from a stored one.
    fn adopt(&self, results: &[Scored]) -> Result<HashSet<String>> {
        // Holding this lock throughout keeps two jobs from both storing a reply under one key.
        let mut exchange_keys = lock(&self.exchange_keys);
        let mut conflicts = HashSet::new();
        for KeyedExchange { key, exchange } in results.iter().flat_map(|scored| &scored.exchanges) {
            let owner = job::owner(exchange);
            let agrees = self.gateway.adopt(key, exchange)?;
            if !agrees {
                conflicts.insert(owner.to_owned());
            }
            exchange_keys
                .entry(owner.into())
                .or_default()
                .push(key.clone());
        }
        Ok(conflicts)
    }
}
