//! Finding a task's faults before anything is paid.

use std::sync::Arc;

use coevo_core::Result;
use coevo_core::evaluate::Mode;
use coevo_core::service::journal::Scratch;
use coevo_verifiers::Loaded;

use crate::services::{Reach, Services, Wiring};
use crate::task::DataOptions;
use crate::warm_start::warn_if_test_was_seen;
use crate::{Context, Task};

/// Refuses all that a run of `task` would refuse as it begins. It calls no model, runs no guest and
/// stores nothing.
pub fn check(task: &Task, seed: u64, context: &Context) -> Result<()> {
    let loaded = load_checked(task, seed, context)?;
    check_method(task, seed, loaded, context)
}

/// Checks the settings of the search, and that the policy can be trained as they say.
pub(crate) fn check_search(task: &Task) -> Result<()> {
    let search = &task.file.search;
    search.validate(&task.snapshot.harness)?;
    search.check_training(task.trainable_policy().is_some())?;
    crate::tinker::check_training(task)
}

/// Checks the settings, data, keys and prices of `task`, and gives its data.
pub(crate) fn load_checked(task: &Task, seed: u64, context: &Context) -> Result<Loaded> {
    check_search(task)?;
    let loaded = task.load(DataOptions::split(seed), &*context.progress)?;
    check_models(task, seed, &loaded, context)?;
    Ok(loaded)
}

/// Checks the settings, keys and prices of the models that a run on the `loaded` data may call.
pub(crate) fn check_models(
    task: &Task,
    seed: u64,
    loaded: &Loaded,
    context: &Context,
) -> Result<()> {
    let services = Services::wire(
        &Wiring::of(task, seed),
        Arc::new(Scratch::default()),
        context,
    )?;
    services.check_keys(&task.file.search.roles())?;
    // The nodes of a cluster have keys of their own.
    if context.cluster.is_none() {
        services.check_keys(&task.scoring_roles(loaded))?;
    }
    services.check_prices(&task.roles(loaded))
}

/// Refuses a task that its method cannot work on. It needs no key.
pub(crate) fn check_method(
    task: &Task,
    seed: u64,
    loaded: Loaded,
    context: &Context,
) -> Result<()> {
    let (plan, services) = search_without_models(task, seed, loaded, context)?;
    coevo_search::admit(plan, services)
}

/// The plan of a new search on `task`, with services that reach no model and store nothing.
pub(crate) fn search_without_models(
    task: &Task,
    seed: u64,
    loaded: Loaded,
    context: &Context,
) -> Result<(coevo_search::Plan, coevo_search::Services)> {
    let wiring = Wiring {
        reach: Reach::None,
        ..Wiring::of(task, seed)
    };
    let services = Services::wire(&wiring, Arc::new(Scratch::default()), context)?;
    services.check_prices(&task.roles(&loaded))?;
    let mut plan = task.plan(seed, Vec::new());
    plan.environment = crate::environment::describe(task, &loaded)?;
    let verifier = services.verifier(loaded, context);
    warn_if_test_was_seen(&task.harness_path(), &*verifier, &*context.progress);
    let journal = services.journal.clone();
    let search_services = services.for_search(verifier, journal, Mode::Live, context);
    Ok((plan, search_services))
}
