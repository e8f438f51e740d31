//! A run's life cycle: starting or reopening it, driving its search, and storing how that ended.

use std::path::Path;
use std::sync::Arc;

use coevo_core::evaluate::{Mode, verdict_key};
use coevo_core::service::journal::Journal;
use coevo_core::service::trainer::Trainer;
use coevo_core::service::verifier::{Feedback, Split, Verifier};
use coevo_core::{Error, ErrorKind, Result};
use coevo_journal::Store;
use coevo_search::CodingAgent;

use crate::check::load_checked;
use crate::coding_agent;
use crate::folder::Folder;
use crate::items::Items;
use crate::job::{Job, ScoredTask};
use crate::loading::LoadedTask;
use crate::offline::rehearse;
use crate::record::RunTasks;
use crate::services::{Services, Wiring};
use crate::steering::Pending;
use crate::task::{Change, DataOptions};
use crate::task_set::NewTraining;
use crate::warm_start::warn_if_test_was_seen;
use crate::{Context, Record, RunResult, Scoring, Status, Task};

/// A run that this process may add to. No other process can while it lives.
pub struct Run {
    folder: Folder,
    store: Arc<Store>,
    record: Record,
    /// The task that gives the run its models, sandbox and caps.
    task: Task,
    /// The tasks that a reopened run searches on, until it resumes and loads their data.
    searched: Vec<Task>,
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
    /// There is at least one.
    tasks: Vec<ScoredTask>,
    /// Those of the first task.
    items: Items,
    trainer: Option<Arc<dyn Trainer>>,
    coding_agent: Option<CodingAgent>,
}

impl Prepared {
    /// The verifier of the first task, which is the only one unless the run is a training run.
    fn verifier(&self) -> &dyn Verifier {
        &*self.tasks[0].verifier
    }
}

impl Run {
    /// Checks `task`, and runs it in the new folder `out`, or else in `runs/TASK-N`. A fault in the
    /// input that is found before anything was paid for leaves no folder behind.
    pub async fn start(
        task: Task,
        seed: u64,
        out: Option<&Path>,
        context: &Context,
    ) -> Result<Ending> {
        let name = task.snapshot.name.clone();
        Self::start_in(task, seed, || Folder::create(out, &name), context).await
    }

    /// Like [`start`](Self::start). It asks for its `folder` once `task` has been checked.
    pub(crate) async fn start_in(
        mut task: Task,
        seed: u64,
        folder: impl FnOnce() -> Result<Folder>,
        context: &Context,
    ) -> Result<Ending> {
        let loaded = load_checked(&task, seed, context)?;
        task.recipe.environment = crate::environment::describe(&task, &loaded)?;
        let record = Record::new(&task, seed, loaded.manifest().clone());
        let tasks = vec![LoadedTask {
            task: task.clone(),
            loaded,
        }];
        Self::launch(record, task, tasks, folder()?, context).await
    }

    /// Like [`start`](Self::start), for a run that trains one policy on all the tasks that come of
    /// the `named` ones, which are from [`Task::open_for_training`].
    pub async fn train(
        named: Vec<Task>,
        seed: u64,
        out: Option<&Path>,
        context: &Context,
    ) -> Result<Ending> {
        let NewTraining { lead, set, tasks } = NewTraining::new(named, seed, context)?;
        let mut record = Record::new(&lead, seed, tasks[0].loaded.manifest().clone());
        record.training = Some(set);
        let folder = Folder::create(out, &format!("{}-train", lead.snapshot.name))?;
        Self::launch(record, lead, tasks, folder, context).await
    }

    async fn launch(
        record: Record,
        lead: Task,
        tasks: Vec<LoadedTask>,
        folder: Folder,
        context: &Context,
    ) -> Result<Ending> {
        let created = Self::create(folder.clone(), record, lead, tasks, context).await;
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
        record: Record,
        task: Task,
        tasks: Vec<LoadedTask>,
        context: &Context,
    ) -> Result<(Self, Prepared)> {
        let store = Arc::new(Store::create(folder.path())?);
        record.save(&*store)?;
        let mut run = Self {
            folder,
            store,
            record,
            task,
            searched: Vec::new(),
            pending: Pending::default(),
        };
        let prepared = run.prepare(tasks, context).await?;
        let harness_path = run.task.harness_path();
        run.record.test_was_seen = !run.record.is_training()
            && warn_if_test_was_seen(&harness_path, prepared.verifier(), &*context.progress);
        Ok((run, prepared))
    }

    /// Opens the run in `folder` with `changes` to its settings, which the caller has checked
    /// with [`amend`](crate::amend). It refuses while another process has the run.
    pub fn reopen(folder: &Path, changes: &[Change], context: &Context) -> Result<Self> {
        let store = Arc::new(Store::resume(folder)?);
        let mut record = Record::load_in(folder, &*store)?;
        let RunTasks { lead, searched } = record.amend(changes, &context.defaults)?;
        Ok(Self {
            folder: Folder::at(folder),
            store,
            record,
            task: lead,
            searched,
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
        self.check_can_be_steered()?;
        self.pending.hint(text)
    }

    /// Adds the harness at `path` as a candidate that spends no budget. It is a file, a folder, or
    /// a run's folder for its best harness. One that was added before is passed over, and
    /// [`resume`](Self::resume) refuses one that does not load.
    pub fn add(&mut self, path: &Path) -> Result<()> {
        self.check_can_be_steered()?;
        self.pending.add(path, &self.task)
    }

    fn check_can_be_steered(&self) -> Result<()> {
        if !self.record.is_training() {
            return Ok(());
        }
        Err(Error::input("a training run takes no hints or harnesses")
            .hint("give them to a run on one task, which `coevo run --adapter` starts"))
    }

    /// Runs the search again from the top. The journal answers all that it already holds.
    ///
    /// Whatever no longer fits the journal is found first, and leaves the run as it was.
    pub async fn resume(mut self, context: &Context) -> Result<Ending> {
        let summary = coevo_search::summary(&*self.store)?;
        self.pending.admit_hints(&mut self.record, &summary)?;
        let searched = std::mem::take(&mut self.searched);
        let load = |task: &Task, context: &Context| load_checked(task, self.record.seed, context);
        let tasks = self.record.load_data(searched, context, load)?;
        self.record.check_adapters(&self.task)?;
        let prepared = self.prepare(tasks, context).await?;
        self.pending
            .admit_harnesses(&mut self.record, prepared.verifier(), context)
            .await?;
        let store = self.store.clone();
        rehearse(store, &self.task, &self.record, &prepared.tasks, context).await?;
        let models_are_unchanged = prepared.services.kernel.gateway.check_revisions();
        context
            .cancel
            .unless_cancelled(models_are_unchanged)
            .await?;

        self.store.migrate()?;
        prepared.services.kernel.gateway.price_earlier_spend()?;
        self.drive(prepared, context).await
    }

    async fn prepare(&self, tasks: Vec<LoadedTask>, context: &Context) -> Result<Prepared> {
        if self.record.is_training() && context.cluster.is_some() {
            return Err(
                Error::input("a training run cannot score on a cluster").hint("leave out `--ray`")
            );
        }
        let seed = self.record.seed;
        let wiring = Wiring::of(&self.task, seed);
        let services = Services::wire(&wiring, self.store.clone(), context)?;
        let coding_agent = coding_agent::connect(&self.task, &wiring, &services, context)?;
        let trainer = match self.task.trainable_policy() {
            Some(policy) => Some(services.trainer(&policy, self.folder.checkpoints())?),
            None => None,
        };
        let mut scored = Vec::new();
        let mut items = None;
        for LoadedTask { task, loaded } in tasks {
            let verifier = services.verifier(loaded, context);
            let shows_content = task.file.search.feedback != Feedback::Hashes;
            items.get_or_insert_with(|| Items::of(&verifier, shows_content));
            let scoring = Scoring {
                verifier,
                task: &task,
                data: DataOptions::split(seed),
                gateway: services.kernel.gateway.clone(),
                journal: services.journal.clone(),
            };
            let verifier = context.spread(scoring).await?;
            let task = Arc::new(task);
            scored.push(ScoredTask { task, verifier });
        }
        Ok(Prepared {
            services,
            tasks: scored,
            items: items.unwrap_or_default(),
            trainer,
            coding_agent,
        })
    }

    /// Searches until the budget is spent or something stops it, and writes the results.
    async fn drive(mut self, prepared: Prepared, context: &Context) -> Result<Ending> {
        self.begin(&prepared, context)?;
        let job = Job {
            record: &self.record,
            tasks: &prepared.tasks,
            services: &prepared.services,
            trainer: prepared.trainer.clone(),
            coding_agent: prepared.coding_agent.clone(),
            mode: Mode::Live,
        };
        let searched = job.run(context).await.ending;
        let finished = self.finish(&prepared, searched.as_ref().err()).await;
        self.store.settle();
        // An error's cause may quote a reply, so only its kind is logged.
        tracing::info!(
            status = ?self.record.status,
            error = ?searched.as_ref().err().map(|error| error.kind),
            "the run ended"
        );

        let mut result = RunResult::of(self.folder.path(), &*self.store, self.record)?;
        // The journal has the best harness, whatever became of the artifacts and the adapter.
        let written = self.folder.write_results(&result, &*self.store, context);
        let error = match searched {
            // A cap or the target is a way to end, and no error.
            Err(error) if error.kind != ErrorKind::Stopped => Some(error),
            _ => finished.and(written).err(),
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
        let manifest = prepared.verifier().manifest().clone();
        self.record
            .begin_session(self.folder.path(), manifest, context);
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
        prepared.items.store(&*self.store)
    }

    /// Stores how the search ended, and writes the artifacts and the trained adapter.
    async fn finish(&mut self, prepared: &Prepared, error: Option<&Error>) -> Result<()> {
        let services = &prepared.services;
        let journal: &dyn Journal = &*self.store;
        let summary = coevo_search::summary(journal)?;
        self.record.end(error, summary.stopped);
        let weights = services.local.weight_hashes().await?;
        self.record
            .end_session(services.sandboxes.receipt(), weights);
        services.kernel.gateway.save_clock()?;
        self.record.save(journal)?;

        if let Some(item) = prepared.verifier().items(Split::Validation).first()
            && let Some(verdict) = journal.get(&verdict_key(&summary.best.sha256, item))?
        {
            self.folder.write_artifacts(verdict)?;
        }
        if let Some(trainer) = &prepared.trainer
            && let Some(adapter) = &summary.training.adapter
        {
            if let Some(state) = trainer.remote_state(adapter)? {
                self.record.remote_state = Some(state);
                self.record.save(journal)?;
            }
            self.folder.write_adapter(&**trainer, adapter).await?;
        }
        Ok(())
    }
}
