//! The sandboxes: WebAssembly by default, and native processes where a guest needs packages.
//!
//! Internal to coevo. This file picks a back end for each job; `docs/security.md` says what each
//! back end guarantees.

mod budget;
mod cache;
mod corpus;
mod ending;
mod native;
mod nesting;
mod prompt;
mod python;
mod recent;
mod rust;
mod settings;
mod task;
mod wasm;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use coevo_core::abi::Status;
use coevo_core::json::Json;
use coevo_core::service::Finding;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::{Backend, Host, Job, NoHost, Outcome, Program, Sandbox};
use coevo_core::{Harness, Limits, Result};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub use budget::Budget;
use cache::Cache;
pub use cache::user_cache;
use corpus::CorpusCopy;
use native::Native;
pub use native::{find_program, host_path};
pub use prompt::names_field;
use python::PythonJob;
pub use python::helper::{HelperPackages, InstalledHelper};
pub use python::runner::{WASM_MISSING_MODULES, WASM_PYTHON_VERSION};
use rust::Compiler;
pub use rust::rust_sdk_files;
pub use settings::{Isolation, Settings};
use wasm::Wasm;
pub use wasm::{FUEL_PER_CLOCK_SECOND, Inspection, describe_abi, inspect};

/// The part of a job that is not its program: its limits, its seed and its host.
#[derive(Clone)]
struct JobContext {
    limits: Limits,
    seed: u64,
    host: Arc<dyn Host>,
    /// See [`Settings::tools_move_clock`].
    tools_move_clock: bool,
    /// Whether it is a solver or a tool, for which another guest waits.
    is_nested: bool,
    /// The task's `files`, if the job may read them.
    corpus: Option<CorpusCopy>,
}

impl JobContext {
    /// For a program that coevo runs for itself, such as the compiler. It has no host calls.
    fn without_host(limits: Limits) -> Self {
        Self {
            limits,
            seed: 0,
            host: Arc::new(NoHost),
            tools_move_clock: false,
            is_nested: false,
            corpus: None,
        }
    }
}

/// Every back end. Each is set up when a job first needs it.
pub struct Sandboxes {
    settings: Settings,
    wasm: Wasm,
    native: Native,
    rust: Compiler,
    corpus: OnceCell<Result<CorpusCopy>>,
}

impl Sandboxes {
    /// Sandboxes for `workers` items in flight, which keep what they build under `cache`. Their
    /// guests share one budget with all others of this process.
    pub fn new(
        settings: Settings,
        cache: PathBuf,
        workers: usize,
        progress: Arc<dyn Progress>,
    ) -> Result<Arc<Self>> {
        let budget = Budget::of_process()?;
        Ok(Self::with_budget(
            settings, cache, workers, progress, budget,
        ))
    }

    /// The same, with a budget of the caller's own.
    pub fn with_budget(
        settings: Settings,
        cache: PathBuf,
        workers: usize,
        progress: Arc<dyn Progress>,
        budget: Arc<Budget>,
    ) -> Arc<Self> {
        coevo_core::scratch::remove_abandoned();
        let cache = Cache::new(cache, progress);
        Arc::new(Self {
            native: Native::new(settings.clone(), cache.clone(), budget.clone()),
            rust: Compiler::new(cache.clone()),
            wasm: Wasm::new(settings.clone(), cache, workers, budget),
            corpus: OnceCell::new(),
            settings,
        })
    }

    /// What a run's receipt says of the back ends used so far.
    pub fn receipt(&self) -> Value {
        json!({
            "wasm": self.wasm.receipt(),
            "native": self.native.receipt(),
            "rustc": self.rust.receipt(),
        })
    }

    /// What this machine can run.
    pub async fn doctor(&self) -> Vec<Finding> {
        let mut findings = vec![self.wasm.doctor().await];
        findings.extend(self.native.doctor().await);
        findings.push(Compiler::doctor().await);
        findings
    }

    async fn run_program(
        &self,
        program: Program,
        backend: Backend,
        context: JobContext,
    ) -> Result<Outcome> {
        match program {
            Program::Load { code, function } => {
                self.call(code, function, None, backend, context).await
            }
            Program::Call {
                code,
                function,
                args,
            } => {
                self.call(code, function, Some(args), backend, context)
                    .await
            }
            Program::Driver {
                code,
                args,
                loading,
            } => {
                let context = JobContext {
                    corpus: self.corpus().await?,
                    ..context
                };
                let job = PythonJob::driver(code, args, loading);
                self.python(job, backend, context).await
            }
            Program::Solver {
                source,
                language,
                stdin,
                files,
            } => match language.as_str() {
                "python" => {
                    let job = PythonJob::script(source, stdin, files);
                    self.python(job, backend, context).await
                }
                "wasi" => match BASE64_STANDARD.decode(source.trim()) {
                    Ok(command) => self.wasm.command(command, stdin, files, context).await,
                    Err(_) => failed("a `wasi` solver's source is its bytes in base64"),
                },
                _ => failed("a solver's language is `python` or `wasi`"),
            },
            Program::Command(command) => self.native.command(command, context).await,
        }
    }

    async fn python(
        &self,
        job: PythonJob,
        backend: Backend,
        context: JobContext,
    ) -> Result<Outcome> {
        match backend {
            Backend::Wasm => self.wasm.python(job, context).await,
            Backend::Native => self.native.python(job, context).await,
        }
    }

    /// The copy of the task's `files`, if it has any. The first call makes it.
    async fn corpus(&self) -> Result<Option<CorpusCopy>> {
        if self.settings.corpus.is_empty() {
            return Ok(None);
        }
        let copy = || {
            let corpus = self.settings.corpus.clone();
            task::blocking(move || CorpusCopy::new(&corpus))
        };
        self.corpus.get_or_init(copy).await.clone().map(Some)
    }

    /// Loads `code`, and calls its `function` if there are `args`.
    async fn call(
        &self,
        code: Arc<Harness>,
        function: String,
        args: Option<Vec<Json>>,
        backend: Backend,
        mut context: JobContext,
    ) -> Result<Outcome> {
        if code.is_prompt() {
            let item = args.and_then(|args| args.into_iter().next());
            return prompt::run(code.source(), item, context).await;
        }
        if let Some(file) = self.settings.corpus.clash_with(&code) {
            return failed(format!("its file `{file}` is where the task's `files` are"));
        }
        context.corpus = self.corpus().await?;
        if !is_compiled(&code) {
            let job = PythonJob::call(code, function, args);
            return self.python(job, backend, context).await;
        }
        if function != "solve" || args.as_ref().is_some_and(|args| args.len() != 1) {
            let reason = format!(
                "a compiled guest has only `solve(item)`; it cannot be called as `{function}`"
            );
            return failed(reason);
        }
        let component = match code.entry.as_str() {
            "Cargo.toml" => match self.rust.compile(&code, &self.native).await? {
                Ok(component) => component,
                Err(reason) => return failed(reason),
            },
            entry => code.bytes(entry).unwrap_or_default(),
        };
        let item = args.and_then(|args| args.into_iter().next());
        self.wasm.harness(component, item, context).await
    }
}

/// Whether `code` is a component, or Rust source for one, and not Python.
fn is_compiled(code: &Harness) -> bool {
    code.entry.ends_with(".wasm") || code.entry == "Cargo.toml"
}

/// The outcome of a guest that cannot be run, through its own fault.
fn failed(reason: impl Into<String>) -> Result<Outcome> {
    Ok(Outcome::failed(Status::Error, reason))
}

/// What the log calls `program`.
fn program_kind(program: &Program) -> &'static str {
    match program {
        Program::Load { .. } => "load",
        Program::Call { .. } | Program::Driver { .. } => "call",
        Program::Solver { .. } => "solver",
        Program::Command(_) => "command",
    }
}

#[async_trait]
impl Sandbox for Sandboxes {
    async fn run(&self, job: Job, host: Arc<dyn Host>) -> Result<Outcome> {
        let backend = job.backend.unwrap_or_else(|| self.backend(&job.program));
        let program = program_kind(&job.program);
        let context = JobContext {
            limits: job.limits,
            seed: job.seed,
            is_nested: nesting::is_nested(&job.limits, &*host),
            host,
            tools_move_clock: self.settings.tools_move_clock,
            corpus: None,
        };
        let started = Instant::now();
        let result = self.run_program(job.program, backend, context).await;
        // A reason or a cause can quote what a guest wrote, so neither is logged.
        match &result {
            Ok(outcome) => tracing::debug!(
                program,
                ?backend,
                status = %outcome.status,
                fuel = outcome.used.fuel,
                seconds = started.elapsed().as_secs_f64(),
                "guest ended"
            ),
            Err(error) => tracing::debug!(program, ?backend, kind = ?error.kind, "guest abandoned"),
        }
        result
    }

    fn backend(&self, program: &Program) -> Backend {
        match program {
            Program::Load { code, .. } | Program::Call { code, .. } if is_compiled(code) => {
                Backend::Wasm
            }
            Program::Load { .. } | Program::Call { .. } | Program::Driver { .. } => {
                self.settings.kind
            }
            Program::Solver { language, .. } if language == "wasi" => Backend::Wasm,
            Program::Solver { .. } => self.settings.solvers.unwrap_or(self.settings.kind),
            Program::Command(_) => Backend::Native,
        }
    }
}
