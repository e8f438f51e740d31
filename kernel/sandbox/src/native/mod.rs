//! The native back end: a fresh process for each job, confined by the operating system.
//!
//! This file chooses an isolation, and turns each job into a [`ProcessSpec`]. Then `os` says how to
//! confine that process, `process` starts it, and `watch` follows it to its end. `supervisor`
//! drives those steps, and decides whether a failure is the guest's or the machine's. Where `warm`
//! has a template for a Python guest, its process is forked from that.

mod machine;
mod meter;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod os;
mod paths;
mod process;
mod spares;
mod spec;
mod supervisor;
mod symptom;
mod transcript;
mod warm;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::sync::{Arc, Mutex};

use coevo_core::abi::Status;
use coevo_core::scratch::ScratchFolder;
use coevo_core::service::Finding;
use coevo_core::service::sandbox::{Command, Outcome};
use coevo_core::{Error, Harness, Limits, Result};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};

pub use os::memory as machine_memory;
use paths::{absolute, guest_path, search_list};
pub use paths::{find_program, host_path};
pub use process::max_guests;
use spec::ProcessSpec;
use supervisor::{DeferredShortage, Supervisor};
use warm::{Recipe, Templates, Wanted};
use watch::GuestKind;
pub use watch::is_signal_from_outside;

use crate::budget::Budget;
use crate::cache::Cache;
use crate::corpus::CorpusCopy;
use crate::python::environment::Environment;
use crate::python::{PythonJob, imports};
use crate::task::{blocking, cores};
use crate::{Isolation, JobContext, Settings};

/// Imports the runner from the folder that is its argument, and then takes that folder off the
/// import path.
const START_RUNNER: &str = "import sys; sys.path[0] = sys.argv[1]; \
    from coevo_runner.native import main; del sys.path[0]; main()";
/// The same for a template, whose `serve` returns only in a new guest.
const START_TEMPLATE: &str = "import sys; sys.path[0] = sys.argv[1]; \
    from coevo_runner.native import main; from coevo_runner.warm.template import serve; \
    del sys.path[0]; serve(); main(is_prepared=True)";
/// Tells the host that the sandbox is up, closes the channel, and becomes the command. If the
/// command cannot start, the shell exits with 126 or 127.
const START_COMMAND: [&str; 4] = ["/bin/sh", "-c", "echo ready >&3; exec \"$@\" 3>&-", "sh"];

/// The longest argument or variable. Linux allows 128 KiB.
const MAX_WORD_BYTES: usize = 120 << 10;
/// The most bytes in all arguments and variables, each of which also costs [`WORD_OVERHEAD_BYTES`].
const MAX_COMMAND_BYTES: usize = 512 << 10;
const WORD_OVERHEAD_BYTES: usize = 16;

const GPU_WARNING: &str = "`sandbox.gpu` has never been tested on a GPU; guests can reach its \
    driver, and no limit counts its memory";
const GPU_GAP: &str = "anything that a GPU's driver allows";

const OUTAGE_PREFIX: &str = "the native sandbox failed: ";

pub struct Native {
    settings: Settings,
    cache: Cache,
    isolation: OnceCell<Result<Isolation>>,
    python: OnceCell<Result<Environment>>,
    templates: Templates,
    budget: Arc<Budget>,
    /// Limits how many guests start at once, because they contend for locks in the kernel, and each
    /// needs many descriptors.
    start_permits: Arc<Semaphore>,
    /// The latest shortage for which a solver's or a tool's caller may be to blame.
    deferred: Mutex<Option<DeferredShortage>>,
}

/// A guest that is ready to start.
struct Prepared {
    spec: ProcessSpec,
    /// The files to put in its scratch folder.
    files: Arc<Harness>,
    stdin: String,
    kind: GuestKind,
    /// Set if it may be forked from a template.
    warm: Option<Wanted>,
}

impl Prepared {
    fn command(spec: ProcessSpec, stdin: String) -> Self {
        Self {
            spec,
            files: Arc::default(),
            stdin,
            kind: GuestKind::Command,
            warm: None,
        }
    }
}

fn outage(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("{OUTAGE_PREFIX}{cause}"))
        .hint("run `coevo doctor`, or lower `--workers`")
}

/// The command line that runs `argv` through [`START_COMMAND`].
fn through_shell(argv: Vec<String>) -> Vec<OsString> {
    let mut words = Vec::from(START_COMMAND.map(OsString::from));
    words.extend(argv.into_iter().map(OsString::from));
    words
}

impl Native {
    pub fn new(settings: Settings, cache: Cache, budget: Arc<Budget>) -> Self {
        let starts = (max_guests() / 4).clamp(1, 2 * cores());
        Self {
            settings,
            cache,
            isolation: OnceCell::new(),
            python: OnceCell::new(),
            templates: Templates::new(),
            budget,
            start_permits: Arc::new(Semaphore::new(starts)),
            deferred: Mutex::default(),
        }
    }

    /// What a run's receipt says of this back end, if it was used.
    pub fn receipt(&self) -> Option<Value> {
        let isolation = *self.isolation.get()?.as_ref().ok()?;
        let python = self.python.get().and_then(|python| python.as_ref().ok());
        let mut not_enforced = os::not_enforced(isolation);
        not_enforced.extend(self.settings.gpu.then_some(GPU_GAP));
        Some(json!({
            "isolation": isolation,
            "not_enforced": not_enforced,
            "python": python.map(|python| &python.version),
            "packages": python.map_or(&[][..], |python| &python.installed),
        }))
    }

    pub async fn doctor(&self) -> Vec<Finding> {
        let isolation = self.choose_isolation().await.map(|isolation| {
            let gaps = os::not_enforced(isolation).join("; ");
            if gaps.is_empty() {
                isolation.to_string()
            } else {
                format!("{isolation}, which here does not stop {gaps}")
            }
        });
        let settings = self.settings.clone();
        let python = blocking(move || Environment::check(&settings)).await;
        vec![
            Finding::new("native sandbox", isolation),
            Finding::new("native Python", python),
        ]
    }

    /// The first isolation that can run a program here. With none, no guest runs at all.
    async fn choose_isolation(&self) -> Result<Isolation> {
        let candidates = match &self.settings.isolation {
            Some(only) => std::slice::from_ref(only),
            None => os::ISOLATIONS,
        };
        let mut faults = Vec::new();
        for &isolation in candidates {
            let Some(fault) = self.isolation_fault(isolation).await else {
                let not_enforced = os::not_enforced(isolation);
                tracing::info!(%isolation, ?not_enforced, "native isolation chosen");
                return Ok(isolation);
            };
            let fault = fault.trim_start_matches(OUTAGE_PREFIX);
            tracing::info!(%isolation, fault, "native isolation does not work here");
            faults.push(format!("{isolation}: {fault}"));
        }
        let cause = format!("this machine has no native sandbox ({})", faults.join("; "));
        Err(Error::outage(cause).hint(os::REMEDY))
    }

    /// Runs an empty command under `isolation`, and gives the reason if that fails.
    async fn isolation_fault(&self, isolation: Isolation) -> Option<String> {
        let spec = ProcessSpec {
            argv: through_shell(Vec::new()),
            env: BTreeMap::new(),
            folder: None,
            readable: Vec::new(),
            loopback_port: None,
            has_gpu: false,
        };
        let guest = Prepared::command(self.with_settings(spec), String::new());
        let context = JobContext::without_host(Limits::default());
        // Other guests wait for this one, so it must not wait for them. It gets only one attempt.
        let own_budget = Budget::new(u64::MAX);
        let mut supervisor = Supervisor::new(self, &own_budget, isolation, guest, context);
        let attempt = supervisor.attempt().await;
        match attempt.and_then(|attempt| attempt.outcome) {
            Ok(outcome) => outcome.reason,
            Err(error) => Some(error.cause),
        }
    }

    /// The isolation of every guest. The first call chooses it, and warns of what it cannot stop.
    async fn isolation(&self) -> Result<Isolation> {
        let set_up = async || {
            for path in &self.settings.readable {
                path.metadata()
                    .map_err(|e| Error::unreadable(path, e).context("`sandbox.readable`"))?;
            }
            if self.settings.gpu {
                os::check_gpu()?;
                self.cache.progress.warn(GPU_WARNING);
            }
            process::raise_own_descriptor_limit();
            if let Some(warning) = process::descriptor_warning() {
                self.cache.progress.warn(&warning);
            }
            // A full disk must not be reported as a machine with no sandbox.
            blocking(|| ScratchFolder::new("").map(drop)).await?;
            let isolation = self.choose_isolation().await?;
            for gap in os::not_enforced(isolation) {
                let warning = format!("on this machine, {isolation} does not stop {gap}");
                self.cache.progress.warn(&warning);
            }
            Ok(isolation)
        };
        self.isolation.get_or_init(set_up).await.clone()
    }

    async fn environment(&self) -> Result<&Environment> {
        let obtain = || {
            let settings = self.settings.clone();
            let cache = self.cache.clone();
            blocking(move || Environment::obtain(&settings, &cache))
        };
        let python = self.python.get_or_init(obtain).await;
        python.as_ref().map_err(Error::clone)
    }

    /// Runs a Python harness, solver, scorer or tool.
    pub async fn python(&self, job: PythonJob, context: JobContext) -> Result<Outcome> {
        let isolation = self.isolation().await?;
        let python = self.environment().await?;
        let mut readable = python.readable.clone();
        readable.extend(context.corpus.as_ref().map(CorpusCopy::folder));
        let loopback_port = self.settings.has_loopback.then(os::loopback_port);
        let spec = self.with_settings(ProcessSpec {
            argv: python_line(python, START_RUNNER),
            env: [("PATH".into(), guest_path(None, Some(python)))].into(),
            folder: None,
            readable,
            loopback_port: loopback_port.transpose().map_err(outage)?,
            has_gpu: false,
        });
        let guest = Prepared {
            warm: self.wanted_template(&job, &spec, python, &context),
            spec,
            kind: GuestKind::Python {
                job: job.message_with_packages(&python.packages, context.host.models()),
                must_return: job.must_return(),
            },
            files: job.code,
            stdin: job.stdin,
        };
        self.run(isolation, guest, context).await
    }

    /// What `job` needs of a template, if it may be forked from one.
    fn wanted_template(
        &self,
        job: &PythonJob,
        spec: &ProcessSpec,
        python: &Environment,
        context: &JobContext,
    ) -> Option<Wanted> {
        // A GPU's driver and a coding agent's sockets are set up only for a new process.
        if self.settings.warm == Some(false) || spec.has_gpu || spec.loopback_port.is_some() {
            return None;
        }
        let mut paths: BTreeSet<_> = job.code.files.keys().map(String::as_str).collect();
        let corpus = context.corpus.iter().flat_map(|corpus| &corpus.names);
        paths.extend(corpus.map(String::as_str));
        let packages = python.packages.iter();
        let loading = job.loading.clone().unwrap_or_default();
        Some(Wanted {
            recipe: Recipe {
                spec: ProcessSpec {
                    argv: python_line(python, START_TEMPLATE),
                    ..spec.clone()
                },
                packages: packages.map(|it| it.to_string_lossy().into()).collect(),
                variables: loading.variables,
                modules: imports::to_preload(job, &python.packages, &self.settings.preload),
            },
            own_modules: imports::own_modules(job, &paths),
            is_nested: context.is_nested,
        })
    }

    /// Runs an installed program.
    pub async fn command(&self, mut command: Command, context: JobContext) -> Result<Outcome> {
        let isolation = self.isolation().await?;
        if let Some(fault) = command_fault(&command) {
            return Ok(Outcome::failed(Status::Error, fault));
        }
        let needs_python = command.argv[0] == "python"
            || self.settings.python.is_some()
            || !self.settings.packages.is_empty();
        let python = match self.environment().await {
            Ok(python) => Some(python),
            Err(error) if needs_python => return Err(error),
            Err(_) => None,
        };
        let stdin = std::mem::take(&mut command.stdin);
        let spec = self.with_settings(command_spec(command, python)?);
        let guest = Prepared::command(spec, stdin);
        self.run(isolation, guest, context).await
    }

    /// Starts `guest` under `isolation`, and follows it to its end.
    async fn run(
        &self,
        isolation: Isolation,
        guest: Prepared,
        context: JobContext,
    ) -> Result<Outcome> {
        let supervisor = Supervisor::new(self, &self.budget, isolation, guest, context);
        supervisor.run().await
    }

    /// Adds what `sandbox.readable` and `sandbox.gpu` give every guest.
    fn with_settings(&self, mut spec: ProcessSpec) -> ProcessSpec {
        let readable = self.settings.readable.iter().cloned();
        spec.readable.extend(readable.map(absolute));
        spec.has_gpu = self.settings.gpu;
        spec
    }
}

/// The command line on which `python` runs `source`, with the runner's folder as its argument.
fn python_line(python: &Environment, source: &str) -> Vec<OsString> {
    let mut argv = vec![python.executable.clone().into_os_string()];
    // No `site` module, none of the user's own packages, and no bytecode written.
    argv.extend(["-S", "-s", "-B", "-c", source].map(OsString::from));
    argv.push(python.runner.clone().into());
    argv
}

/// The process for a `command` that is not empty, with `python` on its paths.
fn command_spec(command: Command, python: Option<&Environment>) -> Result<ProcessSpec> {
    let path = guest_path(command.env.get("PATH"), python);
    let program = &command.argv[0];
    // A program that is not installed says nothing of the candidate, so it must not become a score.
    if !program.contains('/') && find_program(program, std::env::split_paths(&path)).is_none() {
        let cause = format!(
            "the sandbox has no program `{program}` in {}",
            path.display()
        );
        return Err(Error::input(cause).hint("install it in one of those folders"));
    }
    let packages = python.map_or(&[][..], |python| &python.packages);
    let python_path = search_list(command.env.get("PYTHONPATH"), packages);

    let mut env = BTreeMap::new();
    for (name, value) in command.env {
        env.insert(name, OsString::from(value));
    }
    env.insert("PATH".into(), path);
    env.insert("PYTHONPATH".into(), python_path);

    let mut readable: Vec<_> = command.readable.into_iter().map(absolute).collect();
    if let Some(python) = python {
        readable.extend_from_slice(&python.readable);
    }
    Ok(ProcessSpec {
        argv: through_shell(command.argv),
        env,
        folder: command.folder.map(absolute),
        readable,
        loopback_port: None,
        has_gpu: false,
    })
}

/// Why no system could start `command`, if none could. A guest may have written its words, so such
/// a command fails with a status and is not an outage.
fn command_fault(command: &Command) -> Option<&'static str> {
    let Command { argv, env, .. } = command;
    let words = || argv.iter().chain(env.keys()).chain(env.values());
    let total_bytes: usize = words().map(|word| word.len() + WORD_OVERHEAD_BYTES).sum();
    if argv.is_empty() {
        Some("the command is empty")
    } else if words().any(|word| word.contains('\0')) {
        Some("the command holds a NUL byte")
    } else if words().any(|word| word.len() > MAX_WORD_BYTES) || total_bytes > MAX_COMMAND_BYTES {
        Some("the command is too long")
    } else {
        None
    }
}
