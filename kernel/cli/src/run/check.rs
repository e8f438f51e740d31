//! The faults of a task that can be found before anything is paid.

use std::sync::Arc;

use coevo_core::Result;
use coevo_core::evaluate::Evaluator;
use coevo_core::service::journal::{Journal, Scratch};
use coevo_verifiers::Loaded;

use crate::args::Machine;
use crate::console::Console;
use crate::services::{self, Blueprint, Reach, Services};
use crate::task::Task;

/// Checks the settings, data, keys and prices of `task`, and gives its data.
pub fn check(task: &Task, seed: u64, machine: &Machine, console: &Arc<Console>) -> Result<Loaded> {
    task.file.search.validate(&task.snapshot.harness)?;
    let loaded = task.load(seed, false, &**console)?;
    let (scoring, searching) = (
        services::scoring_roles(task, &loaded),
        task.file.search.roles(),
    );
    let services = Services::wire(
        &Blueprint::of(task, seed),
        machine,
        Arc::new(Scratch::default()),
        console.clone(),
    )?;
    services.preflight(&searching)?;
    // The nodes of a cluster have keys of their own.
    services.preflight(if machine.ray.is_none() { &scoring } else { &[] })?;
    services.check_prices(&[scoring, searching].concat())?;
    Ok(loaded)
}

/// Refuses what a run of `task` would refuse as it begins. It needs no key, and stores nothing.
pub fn admit(task: &Task, seed: u64, loaded: Loaded, console: &Arc<Console>) -> Result<()> {
    let journal: Arc<dyn Journal> = Arc::new(Scratch::default());
    let blueprint = Blueprint {
        reach: Reach::None,
        ..Blueprint::of(task, seed)
    };
    let services = Services::wire(
        &blueprint,
        &Machine::default(),
        journal.clone(),
        console.clone(),
    )?;
    services.check_prices(&services::roles(task, &loaded))?;
    let gateway = services.kernel.gateway.clone();
    let evaluator = Evaluator::new(
        loaded.connect(services.kernel),
        journal.clone(),
        gateway.clone(),
        1,
        coevo_core::evaluate::Mode::Live,
    );
    let services = coevo_search::Services {
        gateway,
        evaluator,
        trainer: None,
        journal,
        progress: console.clone(),
    };
    coevo_search::admit(task.plan(seed), services).map(drop)
}
