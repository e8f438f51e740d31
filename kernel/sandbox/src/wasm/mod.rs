//! The WebAssembly back end: a fresh instance for each job, on threads that run nothing else.

mod calls;
mod engine;
mod guest;
mod inspect;
mod preview1;
mod state;
mod wasi;
mod wit;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use coevo_core::abi::{self, Status};
use coevo_core::service::Finding;
use coevo_core::service::sandbox::Outcome;
use coevo_core::{Error, Harness, Result, hash};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use engine::{Code, Machine};
use guest::{Compiled, Guest, Role};
pub use inspect::{Inspection, describe_abi, inspect};
use state::Setup;

use crate::cache::Cache;
use crate::python::runner::Runner;
use crate::python::{Order, tools};
use crate::recent::Recent;
use crate::task::{Owned, blocking, guest_threads};
use crate::{Settings, Terms};

struct Python {
    machine: Arc<Machine>,
    runner: Arc<Guest>,
    sha256: String,
}

pub struct Wasm {
    settings: Settings,
    cache: Cache,
    workers: usize,
    python: OnceCell<Result<Python>>,
    foreign: OnceCell<Result<Arc<Machine>>>,
    /// By hash and role: a guest, or why it was refused.
    admitted: Recent<(String, Role), Result<Arc<Guest>, String>>,
}

impl Wasm {
    pub fn new(settings: Settings, cache: Cache, workers: usize) -> Self {
        Self {
            settings,
            cache,
            workers,
            python: OnceCell::new(),
            foreign: OnceCell::new(),
            admitted: Recent::new(),
        }
    }

    pub fn receipt(&self) -> Option<Value> {
        let runner = self
            .python
            .get()
            .and_then(|python| python.as_ref().ok())
            .map(|python| &python.sha256);
        (runner.is_some() || self.foreign.initialized())
            .then(|| json!({ "abi": abi::PACKAGE, "runner_sha256": runner }))
    }

    pub async fn doctor(&self) -> Finding {
        let (settings, cache) = (self.settings.clone(), self.cache.clone());
        let found = blocking(move || {
            Machine::new(Code::Runner, 0)?;
            if let Some(runner) = Runner::find(&settings, &cache)? {
                return Ok(format!(
                    "the Python runner is ready, at {}",
                    runner.path.display()
                ));
            }
            tools::output(Command::new(tools::interpreter(&settings)).args([
                "-m",
                "pip",
                "--version",
            ]))
            .or_else(|no_pip| {
                tools::output(Command::new("uv").arg("--version")).map_err(|_| no_pip)
            })
            .map(|_| "the Python runner will be built on first use, which needs a network".into())
            .map_err(|e| {
                e.hint("install Python 3 with pip, or set `sandbox.runner` to a ready runner")
            })
        });
        Finding::new("WebAssembly sandbox", found.await)
    }

    pub async fn python(&self, order: Order, terms: Terms) -> Result<Outcome> {
        let start = || {
            let (settings, cache, workers) =
                (self.settings.clone(), self.cache.clone(), self.workers);
            blocking(move || {
                let runner = Runner::obtain(&settings, &cache)?;
                let machine = Machine::new(Code::Runner, workers)?;
                let component = Compiled::Component(machine.load(&runner, &cache)?);
                let guest = component
                    .admit(&machine, Role::Harness)
                    .map_err(engine::outage)?;
                Ok(Python {
                    machine: Arc::new(machine),
                    runner: Arc::new(guest),
                    sha256: runner.sha256,
                })
            })
        };
        let python = self
            .python
            .get_or_init(start)
            .await
            .as_ref()
            .map_err(Error::clone)?;
        let (job, must_return) = (order.message_with_files(), order.must_return());
        let setup = Setup {
            terms,
            stdin: order.stdin,
            folder: None,
            must_return,
        };
        run(&python.machine, python.runner.clone(), Some(job), setup).await
    }

    /// Loads a compiled harness, and gives it the `item` if there is one.
    pub async fn harness(
        &self,
        component: Vec<u8>,
        item: Option<Value>,
        terms: Terms,
    ) -> Result<Outcome> {
        let setup = Setup {
            terms,
            stdin: String::new(),
            folder: None,
            must_return: true,
        };
        self.foreign(component, Role::Harness, item, setup).await
    }

    /// Runs a WASI command.
    pub async fn command(
        &self,
        command: Vec<u8>,
        stdin: String,
        files: BTreeMap<String, String>,
        terms: Terms,
    ) -> Result<Outcome> {
        let mut setup = Setup {
            terms,
            stdin,
            folder: None,
            must_return: false,
        };
        if !files.is_empty() {
            let folder =
                tempfile::tempdir().map_err(|e| Error::unwritable(&std::env::temp_dir(), e))?;
            let tree = Harness {
                files,
                ..Harness::default()
            };
            setup.folder =
                Some(blocking(move || tree.write(folder.path()).map(|()| folder)).await?);
        }
        self.foreign(command, Role::Solver, None, setup).await
    }

    async fn foreign(
        &self,
        wasm: Vec<u8>,
        role: Role,
        item: Option<Value>,
        setup: Setup,
    ) -> Result<Outcome> {
        let workers = self.workers;
        let start = || blocking(move || Machine::new(Code::Foreign, workers).map(Arc::new));
        let machine = self.foreign.get_or_init(start).await.clone()?;
        let place = self.admitted.cell((hash::sha256(&wasm), role));
        let compiler = machine.clone();
        let admit = move || {
            let guest = Compiled::new(&compiler, &wasm)
                .and_then(|compiled| compiled.admit(&compiler, role));
            Ok(guest
                .map(Arc::new)
                .map_err(|e| format!("the guest was refused: {e:#}")))
        };
        match place.get_or_try_init(|| blocking(admit)).await? {
            Ok(guest) => run(&machine, guest.clone(), item, setup).await,
            Err(reason) => Ok(Outcome::failed(Status::Error, reason)),
        }
    }
}

async fn run(
    machine: &Arc<Machine>,
    guest: Arc<Guest>,
    item: Option<Value>,
    setup: Setup,
) -> Result<Outcome> {
    let (machine, kernel, limit) = (
        machine.clone(),
        Handle::current(),
        setup.terms.limits.allowance().time,
    );
    let work = async move {
        let _slot = machine.slots.acquire().await;
        let mut store = state::store(&machine, setup, kernel)?;
        let time = store.data().time.clone();
        let watched = state::watch(
            &time,
            limit,
            guest.run(&mut store, item.map(|item| item.to_string())),
        )
        .await;
        state::outcome(&store, watched)
    };
    Owned::spawn(guest_threads()?, work).join().await?
}
