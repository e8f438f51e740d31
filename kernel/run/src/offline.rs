//! Running a stored search again with no model, and without changing it.
//!
//! A replay does that to compute every verdict again. A resume does it first, to find out whether
//! this release still follows the journal before it pays for anything.

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::evaluate::Mode;
use coevo_core::service::journal::Scratch;
use coevo_core::service::model::Sampled;
use coevo_core::service::progress::Silent;
use coevo_core::service::trainer::{Adapter, Lora, Step, StepReport, Trainer, Turn};
use coevo_core::spend::Caps;
use coevo_core::{Error, ErrorKind, Result};
use coevo_journal::Store;

use crate::job::{Job, ScoredTask};
use crate::loading::LoadedTask;
use crate::record::RunTasks;
use crate::services::{Reach, Services, Wiring};
use crate::task::{Change, DataOptions};
use crate::{Context, Record, RunResult, Status, Task};

/// Computes the run in `folder` again. [`RunResult::replay`] says what came out otherwise.
pub async fn replay(folder: &Path, changes: &[Change], context: &Context) -> Result<RunResult> {
    let store = Arc::new(Store::read_only(folder)?);
    let mut result = RunResult::read(folder, &*store)?;
    let mut record = Record::load_in(folder, &*store)?;
    let RunTasks { lead, searched } = record.amend(changes, &context.defaults)?;
    let data = DataOptions::split(record.seed);
    let load = |task: &Task, context: &Context| task.load(data, &*context.progress);
    let tasks = record.load_data(searched, context, load)?;

    let services = wire_offline(store, &lead, &record, context)?;
    let connect = |LoadedTask { task, loaded }| ScoredTask {
        task: Arc::new(task),
        verifier: services.verifier(loaded, context),
    };
    let tasks: Vec<_> = tasks.into_iter().map(connect).collect();
    let job = Job {
        record: &record,
        tasks: &tasks,
        services: &services,
        trainer: absent_trainer(&lead),
        coding_agent: None,
        mode: Mode::Replay,
    };
    let retraced = job.run(context).await;
    let mut audit = retraced.audit;
    let has_verdicts = audit.recomputed + audit.reused > 0;
    if let Err(error) = retraced.ending {
        match error.kind {
            ErrorKind::Stopped => {}
            ErrorKind::Diverged => audit.differences.push(error.cause),
            // The search met every stored candidate. A fault in the task, such as a template that
            // cannot be filled, ended the stored run there too.
            ErrorKind::Input if has_verdicts && record.status == Some(Status::Failed) => {}
            ErrorKind::Input if has_verdicts => audit.differences.push(error.cause),
            _ => return Err(error),
        }
    }
    result.replay = Some(audit);
    Ok(result)
}

/// Refuses a run that the search would no longer follow. It runs no guest.
pub(crate) async fn rehearse(
    store: Arc<Store>,
    lead: &Task,
    record: &Record,
    tasks: &[ScoredTask],
    context: &Context,
) -> Result<()> {
    let silent = Context {
        progress: Arc::new(Silent),
        ..context.clone()
    };
    let job = Job {
        record,
        tasks,
        services: &wire_offline(store, lead, record, &silent)?,
        trainer: absent_trainer(lead),
        coding_agent: None,
        mode: Mode::Stored,
    };
    match job.run(&silent).await.ending {
        // The journal ended. Whatever happens from there on is left to the real search.
        Err(error) if error.kind == ErrorKind::Stopped => Ok(()),
        ending => ending,
    }
}

/// Services with no model and no cap, whose journal reads `store` and keeps its writes in memory.
fn wire_offline(
    store: Arc<Store>,
    task: &Task,
    record: &Record,
    context: &Context,
) -> Result<Services> {
    let wiring = Wiring {
        reach: Reach::None,
        caps: Caps::default(),
        ..Wiring::of(task, record.seed)
    };
    Services::wire(&wiring, Arc::new(Scratch::over(store)), context)
}

/// What stands for the trainer of `task`, if it has one.
fn absent_trainer(task: &Task) -> Option<Arc<dyn Trainer>> {
    task.trainable_policy().map(|_| Arc::new(NoTrainer) as _)
}

/// Stands for the trainer where every step must come from the journal.
struct NoTrainer;

fn not_stored<T>() -> Result<T> {
    Err(Error::stopped("the journal holds no more training"))
}

#[async_trait]
impl Trainer for NoTrainer {
    async fn start(&self, _: &Lora, _: u64) -> Result<Adapter> {
        not_stored()
    }

    async fn score(&self, _: Option<&Adapter>, _: &[Turn]) -> Result<Vec<Sampled>> {
        not_stored()
    }

    async fn step(&self, _: &Step) -> Result<StepReport> {
        not_stored()
    }

    async fn release(&self, _: &Adapter) -> Result<()> {
        Ok(())
    }

    async fn export(&self, _: &Adapter, _: &Path) -> Result<()> {
        not_stored()
    }
}
