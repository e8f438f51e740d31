//! A node's side of a job: it scores the items, and keeps nothing afterwards.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use coevo_core::gateway::Exchange;
use coevo_core::service::journal::{Entry, Journal, Scratch};
use coevo_core::service::verifier::{Item, Manifest, Verifier};
use coevo_core::web::ServiceExchange;
use coevo_core::{Error, Result};
use coevo_run::services::{Reach, Services, Wiring};
use coevo_run::{Context, Task};
use serde_json::json;

use crate::job::{self, Assignment, Job, KeyedExchange, Scored, VERSION};

const SAME_PATH_HINT: &str = "every node must see the task's data at the same path as the driver";

/// Scores the job that `input` holds. The answer is one line of JSON, also where the job fails.
pub async fn run_job(input: impl Read) -> String {
    let answer = match serde_json::from_reader(input) {
        Ok(job) => score(job).await,
        Err(error) => Err(version_mismatch(&format!("cannot read its job ({error})"))),
    };
    json!(answer).to_string()
}

fn version_mismatch(evidence: &str) -> Error {
    Error::input(format!("a node has coevo {VERSION}, and {evidence}"))
        .hint("install the driver's version on every node")
}

async fn score(job: Job) -> Result<Vec<Scored>> {
    let Job {
        setup,
        harness,
        assignments,
        caps,
        observed,
    } = job;
    if setup.version != VERSION {
        return Err(version_mismatch(&format!(
            "the driver has {}",
            setup.version
        )));
    }
    let context = Context::default();
    let task = Task::restore(setup.task.clone(), setup.recipe.clone(), &[])?;
    let loaded = task
        .load(setup.data, &*context.progress)
        .map_err(|e| e.context("on a node").hint(SAME_PATH_HINT))?;
    check_data(loaded.manifest(), &setup.manifest)?;

    let journal: Arc<dyn Journal> = Arc::new(Scratch::default());
    let mut known_keys = HashSet::new();
    for known in assignments.iter().flat_map(|assignment| &assignment.known) {
        journal.put(&known.key, &known.exchange)?;
        known_keys.insert(&known.key);
    }
    for assignment in &assignments {
        if let Some(check) = &assignment.reference_check {
            journal.put(&assignment.item.hash, check)?;
        }
    }
    for (key, entry) in &observed {
        journal.put(key, entry)?;
    }
    let wiring = Wiring {
        reach: Reach::Remote,
        caps,
        ..Wiring::of(&task, setup.data.seed)
    };
    let kernel = Services::wire(&wiring, journal.clone(), &context)?.kernel;
    let verifier = loaded.connect(kernel.clone(), journal.clone(), context.progress.clone());
    let pending = assignments
        .iter()
        .map(|assignment| verifier.verify(&harness, &assignment.item));
    let verdicts = futures::future::join_all(pending).await;
    kernel.gateway.drain().await;

    let mut results = Vec::new();
    for (assignment, verdict) in assignments.iter().zip(verdicts) {
        results.push(Scored {
            verdict,
            exchanges: Vec::new(),
            service_exchanges: service_exchanges(&*journal, &assignment.item)?,
            cut_charges: HashMap::new(),
            reference_check: journal.get(&assignment.item.hash)?,
        });
    }
    if let Some(first) = results.first_mut() {
        first.cut_charges = kernel.gateway.cut_charges()?;
    }
    for key in journal.keys(Exchange::KIND)? {
        if !known_keys.contains(&key)
            && let Some(exchange) = journal.get::<Exchange>(&key)?
            && let Some(result) = results.get_mut(assignment_index(&assignments, &exchange))
        {
            result.exchanges.push(KeyedExchange { key, exchange });
        }
    }
    Ok(results)
}

/// The replies of services that were asked for while `item` was scored.
fn service_exchanges(
    journal: &dyn Journal,
    item: &Item,
) -> Result<HashMap<String, ServiceExchange>> {
    let mut exchanges = HashMap::new();
    for key in journal.keys(ServiceExchange::KIND)? {
        if let Some(exchange) = journal.get::<ServiceExchange>(&key)?
            && exchange.label.starts_with(&item.hash)
        {
            exchanges.insert(key, exchange);
        }
    }
    Ok(exchanges)
}

fn check_data(node: &Manifest, driver: &Manifest) -> Result<()> {
    if node.splits == driver.splits && node.files == driver.files {
        return Ok(());
    }
    Err(Error::input("a node's data is not the driver's").hint(SAME_PATH_HINT))
}

/// The assignment that `exchange` goes back with. One that names no item was still paid for, so it
/// goes with the first.
fn assignment_index(assignments: &[Assignment], exchange: &Exchange) -> usize {
    let owner = job::owner(exchange);
    let is_owner = |assignment: &Assignment| job::names(&assignment.item).contains(&owner);
    assignments.iter().position(is_owner).unwrap_or(0)
}
