//! The WebAssembly back end: a fresh instance for each job, on threads that run nothing else.

mod calls;
mod clock;
mod engine;
mod guest;
mod inspect;
mod limiter;
mod preview1;
mod state;
mod wasi;
mod wit;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use coevo_core::abi::{self, Status};
use coevo_core::json::Json;
use coevo_core::scratch::ScratchFolder;
use coevo_core::service::Finding;
use coevo_core::service::sandbox::Outcome;
use coevo_core::{Error, Harness, Result, hash};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

pub use clock::FUEL_PER_CLOCK_SECOND;
use engine::{CodeOrigin, GuestEngine, PoolSize};
use guest::{Compiled, Guest, RunAs};
pub use inspect::{Inspection, describe_abi, inspect};
use limiter::{Limiter, OVERHEAD_BYTES};
use state::Setup;

use crate::budget::{Budget, Profile};
use crate::cache::Cache;
use crate::python::runner::Runner;
use crate::python::{PythonJob, tools};
use crate::recent::Recent;
use crate::task::{AbortOnDrop, blocking, guest_threads};
use crate::{JobContext, Settings};

/// How many compiled guests are kept in memory.
const ADMITTED_GUESTS: usize = 64;

/// The Python runner, ready to be instantiated.
struct LoadedRunner {
    engine: Arc<GuestEngine>,
    guest: Arc<Guest>,
    sha256: String,
}

impl LoadedRunner {
    /// Builds and compiles the runner first, if the cache lacks it.
    fn load(settings: &Settings, cache: &Cache, pool: PoolSize) -> Result<Self> {
        let runner = Runner::obtain(settings, cache)?;
        let engine = GuestEngine::new(CodeOrigin::Runner, pool)?;
        let compiled = Compiled::Component(engine.load(&runner, cache)?);
        let guest = compiled
            .admit(&engine, RunAs::Harness)
            .map_err(engine::outage)?;
        tracing::info!(sha256 = runner.sha256, "Python runner loaded");
        Ok(Self {
            engine: Arc::new(engine),
            guest: Arc::new(guest),
            sha256: runner.sha256,
        })
    }
}

/// A guest, or why it was refused.
type Admission = Result<Arc<Guest>, String>;

pub struct Wasm {
    settings: Settings,
    cache: Cache,
    pool: PoolSize,
    budget: Arc<Budget>,
    python: OnceCell<Result<LoadedRunner>>,
    /// The engine of all other code.
    foreign: OnceCell<Result<Arc<GuestEngine>>>,
    /// By the hash of the code, and what it is run as.
    admitted: Recent<(String, RunAs), Admission>,
}

impl Wasm {
    pub fn new(settings: Settings, cache: Cache, workers: usize, budget: Arc<Budget>) -> Self {
        Self {
            settings,
            cache,
            pool: PoolSize {
                workers,
                budget: budget.memory(),
            },
            budget,
            python: OnceCell::new(),
            foreign: OnceCell::new(),
            admitted: Recent::new(ADMITTED_GUESTS),
        }
    }

    /// What a run's receipt says of this back end, if it was used.
    pub fn receipt(&self) -> Option<Value> {
        let runner_sha256 = match self.python.get() {
            Some(Ok(runner)) => Some(&runner.sha256),
            _ => None,
        };
        let was_used = runner_sha256.is_some() || self.foreign.initialized();
        was_used.then(|| json!({ "abi": abi::PACKAGE, "runner_sha256": runner_sha256 }))
    }

    pub async fn doctor(&self) -> Finding {
        let settings = self.settings.clone();
        let cache = self.cache.clone();
        let found = blocking(move || check_readiness(&settings, &cache)).await;
        Finding::new("WebAssembly sandbox", found)
    }

    /// Runs a Python harness, solver, scorer or tool. The runner takes the job as its item.
    pub async fn python(&self, job: PythonJob, context: JobContext) -> Result<Outcome> {
        let load = || {
            let settings = self.settings.clone();
            let cache = self.cache.clone();
            let pool = self.pool;
            blocking(move || LoadedRunner::load(&settings, &cache, pool))
        };
        let runner = self.python.get_or_init(load).await;
        let runner = runner.as_ref().map_err(Error::clone)?;
        let corpus = context.corpus.as_ref();
        let item = job.message_with_files(corpus.map_or(&[], |copy| &copy.names));
        let must_return = job.must_return();
        let setup = Setup::new(context, job.stdin, must_return);
        self.run(
            runner.engine.clone(),
            runner.guest.clone(),
            Some(item),
            setup,
        )
        .await
    }

    /// Loads a compiled harness, and gives it the `item` if there is one.
    pub async fn harness(
        &self,
        component: Vec<u8>,
        item: Option<Json>,
        context: JobContext,
    ) -> Result<Outcome> {
        let setup = Setup::new(context, String::new(), true);
        self.run_foreign(component, RunAs::Harness, item, setup)
            .await
    }

    /// Runs a WASI command.
    pub async fn command(
        &self,
        command: Vec<u8>,
        stdin: String,
        files: BTreeMap<String, String>,
        context: JobContext,
    ) -> Result<Outcome> {
        let mut setup = Setup::new(context, stdin, false);
        if !files.is_empty() {
            let tree = Harness {
                files,
                ..Harness::default()
            };
            let write_files = move || {
                let folder = ScratchFolder::new("")?;
                tree.write(&folder.work())?;
                Ok(Arc::new(folder))
            };
            setup.folder = Some(blocking(write_files).await?);
        }
        self.run_foreign(command, RunAs::Solver, None, setup).await
    }

    /// Compiles and admits code that is not the Python runner, unless that was done lately, and
    /// runs it.
    async fn run_foreign(
        &self,
        wasm: Vec<u8>,
        run_as: RunAs,
        item: Option<Json>,
        setup: Setup,
    ) -> Result<Outcome> {
        let pool = self.pool;
        let start = || blocking(move || GuestEngine::new(CodeOrigin::Foreign, pool).map(Arc::new));
        let engine = self.foreign.get_or_init(start).await.clone()?;
        let admission = self.admitted.get((hash::sha256(&wasm), run_as));
        let compiler = engine.clone();
        let admit = move || {
            let guest = Compiled::new(&compiler, &wasm)
                .and_then(|compiled| compiled.admit(&compiler, run_as));
            tracing::debug!(
                bytes = wasm.len(),
                admitted = guest.is_ok(),
                "guest compiled"
            );
            Ok(guest
                .map(Arc::new)
                .map_err(|e| format!("the guest was refused: {e:#}")))
        };
        match admission.get_or_try_init(|| blocking(admit)).await? {
            Ok(guest) => self.run(engine, guest.clone(), item, setup).await,
            Err(reason) => Ok(Outcome::failed(Status::Error, reason)),
        }
    }

    /// Runs a fresh instance of `guest` on the guests' threads. Dropping the future ends it.
    async fn run(
        &self,
        engine: Arc<GuestEngine>,
        guest: Arc<Guest>,
        item: Option<Json>,
        setup: Setup,
    ) -> Result<Outcome> {
        let host_runtime = Handle::current();
        let budget = self.budget.clone();
        let limits = setup.context.limits;
        let work = async move {
            let _slot = engine.slots.acquire().await;
            // This outlives the store, so no memory is promised again before it has been freed.
            let share = budget.join(Profile {
                max_memory: limits.memory.saturating_add(OVERHEAD_BYTES),
                is_native: false,
                is_nested: setup.context.is_nested,
            });
            let memory = Limiter::new(share.clone(), limits, engine.origin, host_runtime.clone());
            memory.wait_for_room().await?;
            let mut store = state::store(&engine, setup, memory, host_runtime)?;
            let time = store.data().time.clone();
            let running = guest.run(&mut store, item.map(|item| item.to_string()));
            let result = time.run_within(limits.allowance().time, running).await;
            state::outcome(&store, result)
        };
        AbortOnDrop::spawn(guest_threads()?, work).join().await?
    }
}

/// Whether Python guests can run here, without building anything.
fn check_readiness(settings: &Settings, cache: &Cache) -> Result<String> {
    GuestEngine::new(CodeOrigin::Runner, PoolSize::default())?;
    if let Some(runner) = Runner::find(settings, cache)? {
        let path = runner.path.display();
        return Ok(format!("the Python runner is ready, at {path}"));
    }
    let mut python = Command::new(tools::interpreter(settings));
    if let Err(no_pip) = tools::output(python.args(["-m", "pip", "--version"]))
        && !tools::has_uv()
    {
        let hint = "install Python 3 with pip, or set `sandbox.runner` to a ready runner";
        return Err(no_pip.hint(hint));
    }
    Ok("the Python runner will be built on first use, which needs a network".into())
}
