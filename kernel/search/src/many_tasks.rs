//! Training one policy on many tasks.
//!
//! Each task has a search of its own, with its own tree, candidates and verdicts in a
//! [section](task_journal) of the run's journal. They share the budget, the models and the policy.
//! No test split is opened.

use std::ops::Deref;
use std::sync::Arc;

use coevo_core::gateway::Exchange;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::{Error, ErrorKind, Result};
use serde_json::Value;

use crate::methods::evo2;
use crate::record::{Ending, TaskCount, Update};
use crate::search::{Search, Shared, TRAINER_KINDS};
use crate::{Plan, Services, early_stop};

/// One of the tasks on which a policy is trained.
pub struct TrainingTask {
    /// What errors call it.
    pub name: String,
    /// Its method is Evo2.
    pub plan: Plan,
    /// Their journal, and their evaluator's, is the task's [`task_journal`].
    pub services: Services,
}

/// Runs, resumes or replays the training of one policy on `tasks`. `journal` is the whole run's.
/// The first task's plan gives the budget and the schedule.
pub async fn train(journal: &dyn Journal, tasks: Vec<TrainingTask>) -> Result<()> {
    let Some(first) = tasks.first() else {
        return Err(Error::input("there is no task to train on").hint("name one"));
    };
    let services = first.services.clone();
    let shared = Shared::new(&first.plan, &*services.journal)?;
    let stages = first.plan.settings.evo2.train;
    let budget = first.plan.budgets.last().copied();
    let budget = budget.unwrap_or(first.plan.settings.budget);
    let count = tasks.len() as u64;
    journal.put("", &TaskCount(count))?;

    let mut searches = Vec::new();
    let mut starts = Vec::new();
    for (index, task) in tasks.into_iter().enumerate() {
        let TrainingTask {
            name,
            mut plan,
            services,
        } = task;
        // One task's success is no reason to stop training on the others.
        plan.settings.target = None;
        // How a task draws and screens its groups depends on how they will be trained on.
        plan.settings.evo2.train = stages;
        plan.validate().map_err(|e| e.context(&name))?;
        starts.push((name, Arc::new(plan.initial.clone())));
        searches.push(Search::among(index, &shared, plan, services)?);
    }
    let lead = &searches[0];
    if stages != evo2::Train::Sft {
        warn_if_collection_takes_all(&searches, budget);
    }

    let training = async {
        let mut roots = Vec::new();
        for (search, (name, initial)) in searches.iter().zip(starts) {
            let done = roots.len() as u64;
            services.progress.bar("tasks", done, count);
            let scored = search.score_initial(initial).await;
            roots.push(scored.map_err(|e| in_task(e, &name))?);
        }
        services.progress.bar("tasks", count, count);
        evo2::run(lead, &searches, roots).await
    };
    let has_caught_up = || searches.iter().all(Search::has_caught_up);
    let stop = early_stop(training.await).map_err(|e| crate::on_resume(e, has_caught_up()))?;
    services.gateway.drain().await;

    // A search that is behind its journal refuses to end.
    let ending = searches.iter().find(|search| !search.has_caught_up());
    let waste = lead.waste().filter(|_| stop.is_none());
    ending.unwrap_or(lead).end(stop, waste.is_some())?;
    waste.map_or(Ok(()), Err)
}

/// Every task collects edits first, so with many tasks that stage can use up a usual `budget`.
fn warn_if_collection_takes_all(searches: &[Search], budget: u64) {
    let collects = searches.iter().map(|search| search.settings.evo2.collect);
    let collected = collects.fold(0, u64::saturating_add);
    if (1..=collected).contains(&budget) {
        searches[0].warn(&format!(
            "the tasks first collect {collected} edits in all, so a budget of {budget} leaves none \
             for reinforcement learning; raise `--budget`, or lower `search.evo2.collect`"
        ));
    }
}

/// Names the task in an error that is the task's own fault.
fn in_task(error: Error, name: &str) -> Error {
    match error.kind {
        ErrorKind::Input => error.context(name),
        _ => error,
    }
}

/// The part of a training run's `journal` that holds the task with this `index`. It reads like the
/// journal of a run on that task alone.
pub fn task_journal<J>(journal: J, index: usize) -> impl Journal
where
    J: Deref<Target: Journal> + Send + Sync,
{
    Section { journal, index }
}

struct Section<J> {
    journal: J,
    index: usize,
}

impl<J> Section<J> {
    /// The kind under which the whole journal holds this task's entries of `kind`.
    fn stored_kind(&self, kind: &str) -> String {
        let whole_run = [Exchange::KIND, Update::KIND, Ending::KIND];
        if whole_run.contains(&kind) || TRAINER_KINDS.contains(&kind) {
            return kind.into();
        }
        format!("task/{}/{kind}", self.index)
    }
}

impl<J: Deref<Target: Journal> + Send + Sync> Journal for Section<J> {
    fn read(&self, kind: &str, key: &str) -> Result<Option<Value>> {
        self.journal.read(&self.stored_kind(kind), key)
    }

    fn write(&self, kind: &str, key: &str, value: Value) -> Result<()> {
        self.journal.write(&self.stored_kind(kind), key, value)
    }

    fn keys(&self, kind: &str) -> Result<Vec<String>> {
        self.journal.keys(&self.stored_kind(kind))
    }

    fn sync(&self) -> Result<()> {
        self.journal.sync()
    }
}
