//! A run's life cycle: starting or reopening it, driving its search, and storing how that ended.

use std::path::Path;
use std::sync::Arc;

use coevo_core::evaluate::{Mode, verdict_key};
use coevo_core::service::journal::Journal;
use coevo_core::service::trainer::Trainer;
use coevo_core::service::verifier::{Split, Verifier};
use coevo_core::{Error, ErrorKind, Result};
use coevo_journal::Store;
use coevo_verifiers::Loaded;

use crate::check::load_checked;
use crate::folder::Folder;
use crate::items::Items;
use crate::offline::rehearse;
use crate::services::{Services, Wiring};
use crate::steering::Pending;
use crate::task::{Change, DataOptions};
use crate::warm_start::warn_if_test_was_seen;
use crate::{Context, Record, RunResult, Scoring, Status, Task};

/// A run that this process may add to. No other process can while it lives.
pub struct Run {
    folder: Folder,
    store: Arc<Store>,
    record: Record,
    task: Task,
    pending: Pending,
}

/// How a run ended: its results, and the error that cut it short.
pub struct Ending {
    pub result: RunResult,
    pub error: Option<Error>,
}

/// What a search needs, connected and ready. Nothing has been stored or paid for yet.
struct Prepared {
    services: Services,
    verifier: Arc<dyn Verifier>,
    trainer: Option<Arc<dyn Trainer>>,
}

impl Run {
    /// Checks `task`, and runs it in the new folder `out`, or else in `runs/TASK-N`. A fault in the
    /// input that is found before anything was paid for leaves no folder behind.
    pub async fn start(
        mut task: Task,
        seed: u64,
        out: Option<&Path>,
        context: &Context,
    ) -> Result<Ending> {
        let loaded = load_checked(&task, seed, context)?;
        task.recipe.environment = crate::environment::describe(&task, &loaded)?;
        let folder = Folder::create(out, &task.snapshot.name)?;
        let created = Self::create(folder.clone(), task, seed, loaded, context).await;
        let (run, prepared) = created.inspect_err(|_| folder.remove())?;

        let ending = run.drive(prepared, context).await?;
        if let Some(error) = &ending.error
            && error.kind == ErrorKind::Input
            && ending.result.is_empty()
        {
            folder.remove();
            return Err(error.clone());
        }
        Ok(ending)
    }

    async fn create(
        folder: Folder,
        task: Task,
        seed: u64,
        loaded: Loaded,
        context: &Context,
    ) -> Result<(Self, Prepared)> {
        let store = Arc::new(Store::create(folder.path())?);
        let record = Record::new(&task, seed, loaded.manifest().clone());
        record.save(&*store)?;
        let mut run = Self {
            folder,
            store,
            record,
            task,
            pending: Pending::default(),
        };
        let prepared = run.prepare(loaded, context).await?;
        let harness_path = run.task.harness_path();
        run.record.test_was_seen =
            warn_if_test_was_seen(&harness_path, &*prepared.verifier, &*context.progress);
        Ok((run, prepared))
    }

    /// Opens the run in `folder` with `changes` to its settings, which the caller has checked
    /// with [`amend`](crate::amend). It refuses while another process has the run.
    pub fn reopen(folder: &Path, changes: &[Change], context: &Context) -> Result<Self> {
        let store = Arc::new(Store::resume(folder)?);
        let mut record = Record::load(&*store)?;
        let task = record.task(changes, &context.defaults)?;
        record.snapshot = task.snapshot.clone();
        // The run may now use a prompt that was added after it began, and must then keep that too.
        record.recipe = task.recipe.clone();
        Ok(Self {
            folder: Folder::at(folder),
            store,
            record,
            task,
            pending: Pending::default(),
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn budget(&self) -> u64 {
        self.record.budget()
    }

    /// Raises the run's budget to `budget` proposals in all.
    pub fn extend(&mut self, budget: u64) -> Result<()> {
        let current = self.budget();
        if budget < current {
            return Err(Error::input(format!(
                "`--budget {budget}` is below this run's budget of {current}"
            ))
            .hint("a budget counts every proposal of the run, and can only grow"));
        }
        if budget > current {
            self.record.budgets.push(budget);
            // A run that was complete is so no longer.
            self.record.status = None;
        }
        Ok(())
    }

    /// Adds advice to the search's later prompts. A hint that the run has is passed over,
    /// and [`resume`](Self::resume) refuses a new one if no budget is left.
    pub fn hint(&mut self, text: &str) -> Result<()> {
        self.pending.hint(text)
    }

    /// Adds the harness at `path` as a candidate that spends no budget. It is a file, a folder, or
    /// a run's folder for its best harness. One that was added before is passed over, and
    /// [`resume`](Self::resume) refuses one that does not load.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        self.pending.add(path, &self.task)
    }

    /// Runs the search again from the top. The journal answers all that it already holds.
    ///
    /// Whatever no longer fits the journal is found first, and leaves the run as it was.
    pub async fn resume(mut self, context: &Context) -> Result<Ending> {
        let summary = coevo_search::summary(&*self.store)?;
        self.pending.admit_hints(&mut self.record, &summary)?;
        let loaded = load_checked(&self.task, self.record.seed, context)?;
        self.record.check_data(loaded.manifest())?;
        self.record.check_adapters(&self.task)?;
        let prepared = self.prepare(loaded, context).await?;
        let verifier = prepared.verifier.clone();
        self.pending
            .admit_harnesses(&mut self.record, &*verifier, context)
            .await?;
        rehearse(
            self.store.clone(),
            &self.task,
            &self.record,
            verifier,
            context,
        )
        .await?;
        let models_are_unchanged = prepared.services.kernel.gateway.check_revisions();
        context
            .cancel
            .unless_cancelled(models_are_unchanged)
            .await?;

        self.store.migrate()?;
        prepared.services.kernel.gateway.price_earlier_spend()?;
        self.drive(prepared, context).await
    }

    async fn prepare(&self, loaded: Loaded, context: &Context) -> Result<Prepared> {
        let seed = self.record.seed;
        let services = Services::wire(&Wiring::of(&self.task, seed), self.store.clone(), context)?;
        let trainer = match self.task.trainable_policy() {
            Some(policy) => Some(services.local.trainer(&policy, self.folder.checkpoints())?),
            None => None,
        };
        let scoring = Scoring {
            verifier: loaded.connect(services.kernel.clone()),
            task: &self.task,
            data: DataOptions::split(seed),
            gateway: services.kernel.gateway.clone(),
            journal: services.journal.clone(),
        };
        let verifier = context.spread(scoring).await?;
        Ok(Prepared {
            services,
            verifier,
            trainer,
        })
    }

    /// Searches until the budget is spent or something stops it, and writes the results.
    async fn drive(mut self, prepared: Prepared, context: &Context) -> Result<Ending> {
        self.begin(&prepared, context)?;
        let searched = self.search(&prepared, context).await;
        let finished = self.finish(&prepared, searched.as_ref().err()).await;
        self.store.settle();
        // An error's cause may quote a reply, so only its kind is logged.
        tracing::info!(
            status = ?self.record.status,
            error = ?searched.as_ref().err().map(|error| error.kind),
            "the run ended"
        );

        let mut result = RunResult::of(self.folder.path(), &*self.store, self.record)?;
        let written = finished.and_then(|()| {
            self.folder
                .write_results(&result, &*self.store, &context.hooks)
        });
        let error = match searched {
            // A cap or the target is a way to end, and no error.
            Err(error) if error.kind != ErrorKind::Stopped => Some(error),
            _ => written.err(),
        };
        // The journal may not say so, since writing to it can be what failed.
        if let Some(error) = &error
            && error.kind != ErrorKind::Interrupted
        {
            result.status = Status::Failed;
            result.reason = Some(error.cause.clone());
        }
        Ok(Ending { result, error })
    }

    fn begin(&mut self, prepared: &Prepared, context: &Context) -> Result<()> {
        self.record
            .begin_session(prepared.verifier.manifest().clone(), context);
        self.record.save(&*self.store)?;
        for hook in &context.hooks {
            hook.began(self.folder.path());
        }
        tracing::info!(
            coevo = env!("CARGO_PKG_VERSION"),
            process = self.record.sessions.len(),
            method = self.record.method,
            seed = self.record.seed,
            budget = self.record.budget(),
            revisions = ?self.record.recipe.revisions,
            "the run began"
        );
        Items::store(&*self.store, &*prepared.verifier)
    }

    async fn search(&self, prepared: &Prepared, context: &Context) -> Result<()> {
        let Prepared {
            services,
            verifier,
            trainer,
        } = prepared;
        let plan = self.record.plan(&self.task);
        let search_services =
            services.for_search(verifier.clone(), Mode::Live, trainer.clone(), context);
        let search = coevo_search::run(plan, search_services);
        context
            .cancel
            .supervise(search, &services.kernel.gateway, &*context.progress)
            .await
    }

    /// Stores how the search ended, and writes the artifacts and the trained adapter.
    async fn finish(&mut self, prepared: &Prepared, error: Option<&Error>) -> Result<()> {
        let Prepared {
            services,
            verifier,
            trainer,
        } = prepared;
        let journal: &dyn Journal = &*self.store;
        let summary = coevo_search::summary(journal)?;
        self.record.end(error, summary.stopped);
        let weights = services.local.weight_hashes().await?;
        self.record
            .end_session(services.sandboxes.receipt(), weights);
        services.kernel.gateway.save_clock()?;
        self.record.save(journal)?;

        if let Some(item) = verifier.items(Split::Validation).first()
            && let Some(verdict) = journal.get(&verdict_key(&summary.best.sha256, item))?
        {
            self.folder.write_artifacts(verdict)?;
        }
        if let Some(trainer) = trainer
            && let Some(adapter) = &summary.training.adapter
        {
            self.folder.write_adapter(&**trainer, adapter).await?;
        }
        Ok(())
    }
}
