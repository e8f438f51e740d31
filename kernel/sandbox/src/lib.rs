//! The sandboxes: WebAssembly by default, and native processes where a guest needs packages.
//!
//! Internal to coevo. This file picks a back end for each job; `docs/security.md` says what each
//! back end guarantees.

mod cache;
mod ending;
mod native;
mod python;
mod recent;
mod rust;
mod settings;
mod task;
mod wasm;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use coevo_core::abi::Status;
use coevo_core::service::Finding;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::{Backend, Host, Job, Outcome, Program, Sandbox};
use coevo_core::{Harness, Limits, Result};
use serde_json::{Value, json};

use cache::Cache;
pub use cache::user_cache;
use native::Native;
use python::Order;
use rust::Compiler;
pub use rust::rust_sdk_files;
pub use settings::{Isolation, Settings};
use wasm::Wasm;
pub use wasm::{Inspection, describe_abi, inspect};

/// What a guest runs under.
#[derive(Clone)]
struct Terms {
    limits: Limits,
    seed: u64,
    host: Arc<dyn Host>,
}

/// Every back end. Each is set up when a job first needs it.
pub struct Sandboxes {
    settings: Settings,
    wasm: Wasm,
    native: Native,
    rust: Compiler,
}

impl Sandboxes {
    /// Sandboxes for `workers` items in flight, which keep what they build under `cache`.
    pub fn new(
        settings: Settings,
        cache: PathBuf,
        workers: usize,
        progress: Arc<dyn Progress>,
    ) -> Arc<Self> {
        let cache = Cache::new(cache, progress);
        let (native, rust) = (
            Native::new(settings.clone(), cache.clone()),
            Compiler::new(cache.clone()),
        );
        Arc::new(Self {
            wasm: Wasm::new(settings.clone(), cache, workers),
            native,
            rust,
            settings,
        })
    }

    /// What a run's receipt says of the back ends used so far.
    pub fn receipt(&self) -> Value {
        json!({ "wasm": self.wasm.receipt(), "native": self.native.receipt(), "rustc": self.rust.receipt() })
    }

    /// What this machine can run.
    pub async fn doctor(&self) -> Vec<Finding> {
        [
            vec![self.wasm.doctor().await],
            self.native.doctor().await,
            vec![Compiler::doctor().await],
        ]
        .concat()
    }

    async fn python(&self, order: Order, backend: Backend, terms: Terms) -> Result<Outcome> {
        match backend {
            Backend::Wasm => self.wasm.python(order, terms).await,
            Backend::Native => self.native.python(order, terms).await,
        }
    }

    /// Loads `code`, and calls its `function` if there are `args`.
    async fn call(
        &self,
        code: Arc<Harness>,
        function: String,
        args: Option<Vec<Value>>,
        backend: Backend,
        terms: Terms,
    ) -> Result<Outcome> {
        if !is_compiled(&code) {
            return self
                .python(Order::call(code, function, args), backend, terms)
                .await;
        }
        if function != "solve" || args.as_ref().is_some_and(|args| args.len() != 1) {
            let reason = format!(
                "a compiled guest has only `solve(item)`; it cannot be called as `{function}`"
            );
            return Ok(Outcome::failed(Status::Error, reason));
        }
        let component = match code.entry.as_str() {
            "Cargo.toml" => match self.rust.compile(&code, &self.native).await? {
                Ok(component) => component,
                Err(reason) => return Ok(Outcome::failed(Status::Error, reason)),
            },
            entry => code.bytes(entry).unwrap_or_default(),
        };
        self.wasm
            .harness(component, args.and_then(|mut args| args.pop()), terms)
            .await
    }
}

fn is_compiled(code: &Harness) -> bool {
    code.entry.ends_with(".wasm") || code.entry == "Cargo.toml"
}

#[async_trait]
impl Sandbox for Sandboxes {
    async fn run(&self, job: Job, host: Arc<dyn Host>) -> Result<Outcome> {
        let backend = job.backend.unwrap_or_else(|| self.backend(&job.program));
        let terms = Terms {
            limits: job.limits,
            seed: job.seed,
            host,
        };
        match job.program {
            Program::Load { code, function } => {
                self.call(code, function, None, backend, terms).await
            }
            Program::Call {
                code,
                function,
                args,
            } => self.call(code, function, Some(args), backend, terms).await,
            Program::Solver {
                source,
                language,
                stdin,
                files,
            } => match language.as_str() {
                "python" => {
                    self.python(Order::script(source, stdin, files), backend, terms)
                        .await
                }
                "wasi" => match BASE64_STANDARD.decode(source.trim()) {
                    Ok(command) => self.wasm.command(command, stdin, files, terms).await,
                    Err(_) => Ok(Outcome::failed(
                        Status::Error,
                        "a `wasi` solver's source is its bytes in base64",
                    )),
                },
                _ => Ok(Outcome::failed(
                    Status::Error,
                    "a solver's language is `python` or `wasi`",
                )),
            },
            Program::Command(command) => self.native.command(command, terms).await,
        }
    }

    fn backend(&self, program: &Program) -> Backend {
        match program {
            Program::Load { code, .. } | Program::Call { code, .. } if is_compiled(code) => {
                Backend::Wasm
            }
            Program::Load { .. } | Program::Call { .. } => self.settings.kind,
            Program::Solver { language, .. } if language == "wasi" => Backend::Wasm,
            Program::Solver { .. } => self.settings.solvers.unwrap_or(self.settings.kind),
            Program::Command(_) => Backend::Native,
        }
    }
}
