//! Scoring on a Ray cluster. Ray places and retries the jobs, and the journal stays on the driver.

mod bridge;
pub mod job;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::gateway::{Exchange, Gateway};
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::{Item, Manifest, Shown, Split, Verdict, Verifier};
use coevo_core::{Error, Harness, Result, lock};
use tokio::sync::oneshot;

use self::bridge::Bridge;
use self::job::{Assignment, Done, Job, Setting};
use crate::args::Machine;
use crate::task::Task;

/// The most items in one job. A job pays once to start coevo and read the data.
const ITEMS_A_JOB: usize = 16;
/// How long an item waits for others of the same harness.
const GATHERING: Duration = Duration::from_millis(10);

type Waiter = (Assignment, oneshot::Sender<Result<Option<Verdict>>>);

/// A verifier that scores on the cluster, and does all else here.
struct Cluster {
    here: Arc<dyn Verifier>,
    driver: Arc<Driver>,
}

struct Driver {
    bridge: Bridge,
    setting: Setting,
    gateway: Arc<Gateway>,
    journal: Arc<dyn Journal>,
    /// The items that wait for a job, by the hash of their harness.
    gathered: Mutex<HashMap<String, Vec<Waiter>>>,
    /// For each item, the turn of the one job that may ask models about it.
    turns: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    /// The keys of the stored exchanges of each item, by its hash. A job carries their replies,
    /// because a node has no cache of its own.
    asked: Mutex<HashMap<String, Vec<String>>>,
}

/// `here`, or with `--ray` a verifier that scores as `here` does, on the cluster.
pub async fn spread(
    here: Arc<dyn Verifier>,
    task: &Task,
    seed: u64,
    whole: bool,
    machine: &Machine,
    gateway: &Arc<Gateway>,
    journal: &Arc<dyn Journal>,
) -> Result<Arc<dyn Verifier>> {
    let Some(address) = &machine.ray else {
        return Ok(here);
    };
    let mut asked = HashMap::<_, Vec<_>>::new();
    for key in journal.keys(Exchange::KIND)? {
        let Some(exchange) = journal.get::<Exchange>(&key)? else {
            continue;
        };
        asked
            .entry(job::item_of(&exchange).to_owned())
            .or_default()
            .push(key);
    }
    let driver = Driver {
        bridge: Bridge::open(address).await?,
        setting: Setting::new(task, seed, whole, here.manifest()),
        gateway: gateway.clone(),
        journal: journal.clone(),
        gathered: Mutex::default(),
        turns: Mutex::default(),
        asked: asked.into(),
    };
    Ok(Arc::new(Cluster {
        here,
        driver: Arc::new(driver),
    }))
}

#[async_trait]
impl Verifier for Cluster {
    fn manifest(&self) -> &Manifest {
        self.here.manifest()
    }

    fn items(&self, split: Split) -> &[Item] {
        self.here.items(split)
    }

    async fn check(&self, harness: &Arc<Harness>) -> Result<Option<String>> {
        self.here.check(harness).await
    }

    async fn verify(&self, harness: &Arc<Harness>, item: &Item) -> Result<Verdict> {
        loop {
            // Two nodes cannot merge identical requests, so an item that calls models has one job at a time.
            let turn = lock(&self.driver.turns)
                .entry(item.hash.clone())
                .or_default()
                .clone();
            let _turn = if self.driver.asked(item).is_empty() {
                None
            } else {
                Some(turn.lock().await)
            };
            if let Some(verdict) = self.driver.score(harness, item).await? {
                return Ok(verdict);
            }
        }
    }

    fn show(&self, item: &Item) -> Result<Shown> {
        self.here.show(item)
    }

    fn listed(&self, split: Split, file: &Path) -> Result<Vec<Item>> {
        self.here.listed(split, file)
    }
}

impl Driver {
    fn asked(&self, item: &Item) -> Vec<String> {
        lock(&self.asked)
            .get(&item.hash)
            .cloned()
            .unwrap_or_default()
    }

    /// The item's verdict, unless it rests on a reply that the journal already holds otherwise.
    async fn score(
        self: &Arc<Self>,
        harness: &Arc<Harness>,
        item: &Item,
    ) -> Result<Option<Verdict>> {
        let mut known = Vec::new();
        for key in self.asked(item) {
            let reply = self.journal.get::<Exchange>(&key)?;
            known.extend(reply.map(|reply| {
                (
                    key,
                    Exchange {
                        request: Default::default(),
                        ..reply
                    },
                )
            }));
        }
        let (sender, verdict) = oneshot::channel();
        let sha256 = harness.sha256();
        let is_first = {
            let mut gathered = lock(&self.gathered);
            let waiting = gathered.entry(sha256.clone()).or_default();
            waiting.push((
                Assignment {
                    item: item.clone(),
                    known,
                },
                sender,
            ));
            waiting.len() == 1
        };
        if is_first {
            let (this, harness) = (self.clone(), harness.clone());
            tokio::spawn(async move {
                tokio::time::sleep(GATHERING).await;
                let mut waiting = lock(&this.gathered).remove(&sha256).unwrap_or_default();
                while !waiting.is_empty() {
                    let some = waiting.split_off(waiting.len().saturating_sub(ITEMS_A_JOB));
                    tokio::spawn(this.clone().send(harness.clone(), some));
                }
            });
        }
        verdict
            .await
            .map_err(|_| Error::outage("a node did not score every item of its job"))?
    }

    async fn send(self: Arc<Self>, harness: Arc<Harness>, waiting: Vec<Waiter>) {
        let (assignments, senders): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        let items: Vec<_> = assignments
            .iter()
            .map(|assignment| assignment.item.clone())
            .collect();
        let job = Job {
            setting: self.setting.clone(),
            harness,
            assignments,
        };
        // A waiter that has gone no longer needs its answer.
        match self.bridge.run(&job).await {
            Ok(done) => items
                .iter()
                .zip(done)
                .zip(senders)
                .for_each(|((item, done), to)| drop(to.send(self.adopt(item, done)))),
            Err(error) => senders
                .into_iter()
                .for_each(|to| drop(to.send(Err(error.clone())))),
        }
    }

    /// Stores what a node paid for, whether or not it came to a verdict.
    fn adopt(&self, item: &Item, done: Done) -> Result<Option<Verdict>> {
        let mut asked = lock(&self.asked);
        let mut agrees = true;
        for (key, exchange) in done.exchanges {
            agrees &= self.gateway.adopt(&key, &exchange)?;
            asked.entry(item.hash.clone()).or_default().push(key);
        }
        done.verdict.map(|verdict| agrees.then_some(verdict))
    }
}
