//! `coevo job`: one stateless job on a node. It is private: JSON in, and verdicts and calls out.

use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::gateway::Exchange;
use coevo_core::service::journal::{Entry, Journal, Scratch};
use coevo_core::service::progress::Silent;
use coevo_core::service::verifier::{Item, Manifest, Verdict, Verifier};
use coevo_core::spend::Caps;
use coevo_core::{Error, Harness, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::args::Machine;
use crate::output;
use crate::services::{Blueprint, Reach, Services};
use crate::task::{Snapshot, Task};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub setting: Setting,
    pub harness: Arc<Harness>,
    pub assignments: Vec<Assignment>,
}

/// What every job of a run shares.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setting {
    version: String,
    task: Arc<Snapshot>,
    seed: u64,
    whole: bool,
    manifest: Manifest,
}

impl Setting {
    pub fn new(task: &Task, seed: u64, whole: bool, manifest: &Manifest) -> Self {
        Self {
            version: VERSION.into(),
            task: task.snapshot.clone().into(),
            seed,
            whole,
            manifest: manifest.clone(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub item: Item,
    /// The replies that the run already has for this item, by key.
    pub known: Vec<(String, Exchange)>,
}

#[derive(Serialize, Deserialize)]
pub struct Done {
    pub verdict: Result<Verdict>,
    /// The new exchanges for the item, by key.
    pub exchanges: Vec<(String, Exchange)>,
}

/// The hash of the item for which `exchange` was made, with which its label starts.
pub fn item_of(exchange: &Exchange) -> &str {
    exchange.label.split('/').next().unwrap_or_default()
}

pub async fn main() -> Result<ExitCode> {
    let done = match serde_json::from_reader(std::io::stdin().lock()) {
        Ok(job) => run(job).await,
        Err(error) => Err(another_version(&format!("cannot read its job ({error})"))),
    };
    output::print_raw(&json!(done).to_string()).map(|()| ExitCode::SUCCESS)
}

fn another_version(what: &str) -> Error {
    Error::input(format!("a node has coevo {VERSION}, and {what}"))
        .hint("install the driver's version on every node")
}

async fn run(job: Job) -> Result<Vec<Done>> {
    let Job {
        setting:
            Setting {
                version,
                task,
                seed,
                whole,
                manifest,
            },
        harness,
        assignments,
    } = job;
    if version != VERSION {
        return Err(another_version(&format!("the driver has {version}")));
    }
    let same_path = "every node must see the task's data at the same path as the driver";
    let task = Task::restore(Arc::unwrap_or_clone(task), &[])?;
    let loaded = task
        .load(seed, whole, &Silent)
        .map_err(|e| e.context("on a node").hint(same_path))?;
    if (&loaded.manifest().splits, &loaded.manifest().files) != (&manifest.splits, &manifest.files)
    {
        return Err(Error::input("a node's data is not the driver's").hint(same_path));
    }

    let journal: Arc<dyn Journal> = Arc::new(Scratch::default());
    let known: Vec<_> = assignments
        .iter()
        .flat_map(|assignment| &assignment.known)
        .collect();
    known
        .iter()
        .try_for_each(|(key, exchange)| journal.put(key, exchange))?;
    let blueprint = Blueprint {
        reach: Reach::Remote,
        caps: Caps::default(),
        ..Blueprint::of(&task, seed)
    };
    let kernel = Services::wire(
        &blueprint,
        &Machine::default(),
        journal.clone(),
        Arc::new(Silent),
    )?
    .kernel;
    let verifier = loaded.connect(kernel.clone());
    let verdicts = assignments
        .iter()
        .map(|assignment| verifier.verify(&harness, &assignment.item));
    let verdicts = futures::future::join_all(verdicts).await;
    kernel.gateway.drain().await;

    let mut done: Vec<_> = verdicts
        .into_iter()
        .map(|verdict| Done {
            verdict,
            exchanges: Vec::new(),
        })
        .collect();
    for key in journal
        .keys(Exchange::KIND)?
        .into_iter()
        .filter(|key| known.iter().all(|(old, _)| old != key))
    {
        let Some(exchange) = journal.get::<Exchange>(&key)? else {
            continue;
        };
        let place = assignments
            .iter()
            .position(|assignment| assignment.item.hash == item_of(&exchange));
        if let Some(done) = done.get_mut(place.unwrap_or(0)) {
            done.exchanges.push((key, exchange));
        }
    }
    Ok(done)
}
