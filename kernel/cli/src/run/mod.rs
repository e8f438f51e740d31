//! A run: its folder, and driving its search to an end.

mod check;
mod folder;
mod offline;
mod record;
mod result;
mod summary;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use coevo_core::evaluate::{Audit, Evaluator, verdict_key};
use coevo_core::gateway::Gateway;
use coevo_core::service::journal::{Journal, Scratch};
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::Trainer;
use coevo_core::service::verifier::Split;
use coevo_core::spend::Caps;
use coevo_core::{Error, ErrorKind, Result};
use coevo_journal::Store;

pub use check::{admit, check};
pub use folder::{Folder, claim};
pub use record::{Record, Status};
pub use result::RunResult;

use crate::args::Machine;
use crate::console::Console;
use crate::services::{self, Blueprint, Reach, Services};
use crate::task::{Change, Task};
use crate::{output, ray};

/// A run that this process may add to.
pub struct Run {
    pub folder: Folder,
    pub store: Arc<Store>,
    pub record: Record,
    pub task: Task,
}

/// How a run ended: its results, and the error that cut it short.
pub struct Ending {
    pub result: RunResult,
    pub error: Option<Error>,
}

/// The services of one search.
struct Search {
    services: Services,
    evaluator: Arc<Evaluator>,
    trainer: Option<Arc<dyn Trainer>>,
}

impl Run {
    /// Checks `task`, and runs it in a new folder. A fault in the input that is found before
    /// anything was paid for leaves no folder behind.
    pub async fn start(
        task: Task,
        seed: u64,
        out: Option<&Path>,
        machine: &Machine,
        console: &Arc<Console>,
    ) -> Result<Ending> {
        let loaded = check(&task, seed, machine, console)?;
        let folder = claim(out, &task.snapshot.name)?;
        let started = Store::create(&folder.0).and_then(|store| {
            let record = Record::new(&task, seed, loaded.manifest().clone());
            record.save(&store)?;
            Ok(Self {
                folder: folder.clone(),
                store: Arc::new(store),
                record,
                task,
            })
        });
        let run = started.inspect_err(|_| folder.remove())?;
        let ending = run.drive(loaded, machine, console).await;
        let ending = ending.inspect_err(|_| {
            if RunResult::open(&folder.0).is_ok_and(|(_, result)| result.record.sittings.is_empty())
            {
                folder.remove();
            }
        })?;
        match &ending.error {
            Some(error) if error.kind == ErrorKind::Input && ending.result.is_empty() => {
                folder.remove();
                Err(error.clone())
            }
            _ => Ok(ending),
        }
    }

    /// Opens the run in `folder` with `changes` to its settings. It refuses while another process has it.
    pub fn reopen(folder: &Path, changes: &[Change]) -> Result<Self> {
        let store = Arc::new(Store::resume(folder)?);
        let mut record = Record::load(&*store)?;
        let task = Task::restore(record.task.clone(), changes)?;
        record.task = task.snapshot.clone();
        Ok(Self {
            folder: Folder(folder.into()),
            store,
            record,
            task,
        })
    }

    /// Runs the search again from the top. The journal answers all that it already holds.
    pub async fn resume(self, machine: &Machine, console: &Arc<Console>) -> Result<Ending> {
        let loaded = check(&self.task, self.record.seed, machine, console)?;
        self.record.check_data(loaded.manifest())?;
        self.record.check_adapters(&self.task)?;
        self.drive(loaded, machine, console).await
    }

    async fn drive(
        mut self,
        loaded: coevo_verifiers::Loaded,
        machine: &Machine,
        console: &Arc<Console>,
    ) -> Result<Ending> {
        let journal: Arc<dyn Journal> = self.store.clone();
        let services = Services::wire(
            &Blueprint::of(&self.task, self.record.seed),
            machine,
            journal.clone(),
            console.clone(),
        )?;
        let trainer = services::trainable_policy(&self.task)
            .map(|policy| services.local.trainer(&policy, self.folder.checkpoints()))
            .transpose()?;
        let gateway = services.kernel.gateway.clone();
        let verifier = loaded.connect(services.kernel.clone());
        let verifier = ray::spread(
            verifier,
            &self.task,
            self.record.seed,
            false,
            machine,
            &gateway,
            &journal,
        )
        .await?;
        self.record.begin(verifier.manifest().clone(), machine);
        self.record.save(&*journal)?;
        crate::viewer::list_items(&*journal, &*verifier)?;
        let evaluator = Evaluator::new(
            verifier,
            journal.clone(),
            gateway.clone(),
            machine.workers.into(),
            coevo_core::evaluate::Mode::Live,
        );
        let search = Search {
            services,
            evaluator,
            trainer,
        };

        let searched = watch(
            search.run(&self.task, &self.record, journal.clone(), console.clone()),
            &gateway,
            console,
        )
        .await;
        console.clear();
        let stored = self.finish(&search, searched.as_ref().err()).await;
        self.store.settle();

        let mut result = RunResult::read(&self.folder, &*journal, &self.record)?;
        let written = stored.and_then(|()| self.folder.write_results(&result, &*journal));
        let error = searched
            .err()
            .filter(|error| error.kind != ErrorKind::Stopped)
            .or(written.err());
        if let Some(error) = error
            .as_ref()
            .filter(|error| error.kind != ErrorKind::Interrupted)
        {
            (result.status, result.reason) = (Status::Failed, Some(error.cause.clone()));
        }
        Ok(Ending { result, error })
    }

    /// Stores how the search ended, and writes the artifacts and the trained adapter.
    async fn finish(&mut self, search: &Search, error: Option<&Error>) -> Result<()> {
        let summary = coevo_search::summary(&*self.store)?;
        self.record.end(error, summary.stopped);
        self.record.observe(
            search.services.sandboxes.receipt(),
            search.services.local.weight_hashes().await?,
        );
        search.services.kernel.gateway.save_clock()?;
        self.record.save(&*self.store)?;
        let journal: &dyn Journal = &*self.store;
        if let Some(item) = search.evaluator.verifier().items(Split::Validation).first()
            && let Some(verdict) = journal.get(&verdict_key(&summary.best.sha256, item))?
        {
            self.folder.write_artifacts(verdict)?;
        }
        match (&search.trainer, &summary.training.adapter) {
            (Some(trainer), Some(adapter)) if summary.training.active => {
                self.folder.write_adapter(&**trainer, adapter).await
            }
            _ => Ok(()),
        }
    }
}

impl Search {
    async fn run(
        &self,
        task: &Task,
        record: &Record,
        journal: Arc<dyn Journal>,
        progress: Arc<dyn Progress>,
    ) -> Result<()> {
        let plan = coevo_search::Plan {
            budgets: record.budgets.clone(),
            ..task.plan(record.seed)
        };
        let services = coevo_search::Services {
            gateway: self.services.kernel.gateway.clone(),
            evaluator: self.evaluator.clone(),
            trainer: self.trainer.clone(),
            journal,
            progress,
        };
        coevo_search::run(plan, services).await
    }
}

/// Recomputes the stored run with no model, and leaves it unchanged.
pub async fn replay(
    store: Arc<Store>,
    record: &Record,
    changes: &[Change],
    machine: &Machine,
    console: &Arc<Console>,
) -> Result<Audit> {
    let task = Task::restore(record.task.clone(), changes)?;
    let loaded = task.load(record.seed, false, &**console)?;
    record.check_data(loaded.manifest())?;

    let journal: Arc<dyn Journal> = Arc::new(Scratch::over(store));
    let blueprint = Blueprint {
        reach: Reach::None,
        caps: Caps::default(),
        ..Blueprint::of(&task, record.seed)
    };
    let services = Services::wire(&blueprint, machine, journal.clone(), console.clone())?;
    let gateway = services.kernel.gateway.clone();
    let verifier = loaded.connect(services.kernel.clone());
    let evaluator = Evaluator::new(
        verifier,
        journal.clone(),
        gateway.clone(),
        machine.workers.into(),
        coevo_core::evaluate::Mode::Replay,
    );
    let trainer =
        services::trainable_policy(&task).map(|_| Arc::new(offline::NoTrainer) as Arc<dyn Trainer>);

    let search = Search {
        services,
        evaluator,
        trainer,
    };
    let searched = watch(
        search.run(&task, record, journal, console.clone()),
        &gateway,
        console,
    )
    .await;
    let mut audit = search.evaluator.audit().unwrap_or_default();
    match searched {
        Err(error)
            if error.kind == ErrorKind::Stopped || record.reason.as_ref() == Some(&error.cause) => {
        }
        Err(error) if error.kind == ErrorKind::Input && audit.recomputed + audit.reused > 0 => {
            audit.differences.push(error.cause)
        }
        other => other?,
    }
    Ok(audit)
}

/// Waits for `work`, showing the spend, until it ends or the user interrupts it. Replies that are
/// already being paid for are then stored, unless the user interrupts again.
pub async fn watch<T>(
    work: impl Future<Output = Result<T>>,
    gateway: &Gateway,
    console: &Console,
) -> Result<T> {
    let meter = async {
        for tick in 1_u64.. {
            tokio::time::sleep(Duration::from_millis(500)).await;
            console.spend(output::spend(&gateway.spend()));
            if tick % 10 == 0 {
                gateway.save_clock()?;
            }
        }
        std::future::pending().await
    };
    let result = tokio::select! {
        result = work => result,
        failed = meter => failed,
        () = interruption() => Err(Error::new(ErrorKind::Interrupted, "interrupted")),
    };
    gateway.close(Error::stopped("the run has ended"));
    let notice = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        console.say("Storing the replies that are on their way; Ctrl-C drops them.");
        std::future::pending().await
    };
    tokio::select! {
        () = gateway.drain() => {}
        () = notice => {}
        () = interruption() => {}
    }
    result
}

/// Ends at Ctrl-C, or when a scheduler asks the process to stop.
pub async fn interruption() {
    use tokio::signal::unix::{SignalKind, signal};
    match (
        signal(SignalKind::interrupt()),
        signal(SignalKind::terminate()),
    ) {
        (Ok(mut interrupt), Ok(mut terminate)) => tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        },
        _ => std::future::pending().await,
    }
}
