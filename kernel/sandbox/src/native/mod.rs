//! The native back end: a fresh process for each job, confined by the operating system.

mod cell;
mod meter;
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod os;
mod process;
mod watch;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_core::service::Finding;
use coevo_core::service::sandbox::{Command, NoHost, Outcome};
use coevo_core::{Error, Harness, Limits, Result};
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};

use cell::Cell;
pub use cell::Scratch;
use process::Process;
use watch::{Kind, Running};

use crate::cache::Cache;
use crate::python::Order;
use crate::python::environment::Environment;
use crate::task::{blocking, guest_threads};
use crate::{Isolation, Settings, Terms};

/// Imports the runner from the folder that is its argument, and leaves no trace of that on the path.
const BOOT: &str = "import sys; sys.path[0] = sys.argv[1]; from coevo_runner.native import main; del sys.path[0]; main()";
/// Says that the sandbox is up, then becomes the command. One that cannot start exits with 126 or 127.
const SHELL: [&str; 4] = ["/bin/sh", "-c", "echo ready >&3; exec \"$@\" 3>&-", "sh"];

pub struct Native {
    settings: Settings,
    cache: Cache,
    isolation: OnceCell<Result<Isolation>>,
    python: OnceCell<Result<Environment>>,
    /// Guests that start together wait for each other in the kernel, so they take turns.
    starting: Arc<Semaphore>,
}

fn outage(cause: impl std::fmt::Display) -> Error {
    Error::outage(format!("the native sandbox failed: {cause}"))
        .hint("run `coevo doctor`, or lower `--workers`")
}

/// The command line that runs `argv`.
fn shell(argv: impl IntoIterator<Item = String>) -> Vec<OsString> {
    SHELL
        .into_iter()
        .map(OsString::from)
        .chain(argv.into_iter().map(OsString::from))
        .collect()
}

/// Where `program` is in one of `folders`.
pub fn find_program(program: &str, folders: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    folders
        .into_iter()
        .map(|folder| folder.join(program))
        .find(|path| path.is_absolute() && path.is_file())
}

/// `path` from the root and with no `..`, so that it can be compared with other mounts.
fn absolute(path: PathBuf) -> PathBuf {
    let climbs = path
        .components()
        .any(|part| part == std::path::Component::ParentDir);
    if climbs {
        path.canonicalize()
    } else {
        std::path::absolute(&path)
    }
    .unwrap_or(path)
}

/// The folders of the user's own `PATH`.
pub fn host_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

/// A list such as `PATH`: `first`, and then `folders`.
fn search_list<'a>(
    first: Option<&'a String>,
    folders: impl IntoIterator<Item = &'a Path>,
) -> OsString {
    let parts: Vec<_> = first
        .map(Path::new)
        .into_iter()
        .chain(folders)
        .map(Path::as_os_str)
        .collect();
    parts.join(":".as_ref())
}

fn guest_path(first: Option<&String>, python: Option<&Environment>) -> OsString {
    let programs = python
        .into_iter()
        .flat_map(|python| &python.programs)
        .map(PathBuf::as_path);
    search_list(first, programs.chain(os::PATH.iter().map(Path::new)))
}

impl Native {
    pub fn new(settings: Settings, cache: Cache) -> Self {
        let starting = Arc::new(Semaphore::new(
            2 * std::thread::available_parallelism().map_or(1, usize::from),
        ));
        Self {
            settings,
            cache,
            isolation: OnceCell::new(),
            python: OnceCell::new(),
            starting,
        }
    }

    pub fn receipt(&self) -> Option<Value> {
        let isolation = *self.isolation.get()?.as_ref().ok()?;
        let python = self.python.get().and_then(|python| python.as_ref().ok());
        Some(json!({
            "isolation": isolation,
            "not_enforced": os::not_enforced(isolation),
            "python": python.map(|python| &python.version),
            "packages": python.map_or(&[][..], |python| &python.installed),
        }))
    }

    pub async fn doctor(&self) -> Vec<Finding> {
        let isolation =
            self.choose()
                .await
                .map(|isolation| match os::not_enforced(isolation).join("; ") {
                    gaps if gaps.is_empty() => isolation.to_string(),
                    gaps => format!("{isolation}, which here does not stop {gaps}"),
                });
        let settings = self.settings.clone();
        let python = blocking(move || Environment::check(&settings)).await;
        vec![
            Finding::new("native sandbox", isolation),
            Finding::new("native Python", python),
        ]
    }

    /// The first isolation that can run a program here.
    async fn choose(&self) -> Result<Isolation> {
        let mut faults = Vec::new();
        for &isolation in self
            .settings
            .isolation
            .as_ref()
            .map_or(os::ISOLATIONS, std::slice::from_ref)
        {
            let cell = Cell {
                argv: shell([]),
                env: BTreeMap::new(),
                folder: None,
                readable: Vec::new(),
            };
            let terms = Terms {
                limits: Limits::default(),
                seed: 0,
                host: Arc::new(NoHost),
            };
            match self
                .start(
                    isolation,
                    cell,
                    Arc::default(),
                    String::new(),
                    Kind::Command,
                    terms,
                )
                .await
            {
                Ok(Outcome { reason: None, .. }) => return Ok(isolation),
                Ok(Outcome {
                    reason: Some(cause),
                    ..
                })
                | Err(Error { cause, .. }) => {
                    faults.push(format!(
                        "{isolation}: {}",
                        cause.trim_start_matches(&outage("").cause)
                    ));
                }
            }
        }
        Err(Error::outage(format!(
            "this machine has no native sandbox ({})",
            faults.join("; ")
        ))
        .hint(os::REMEDY))
    }

    async fn isolation(&self) -> Result<Isolation> {
        let choose = async || {
            for path in &self.settings.readable {
                path.metadata()
                    .map_err(|e| Error::unreadable(path, e).context("`sandbox.readable`"))?;
            }
            process::raise_own_descriptor_limit();
            let isolation = self.choose().await?;
            for gap in os::not_enforced(isolation) {
                self.cache
                    .progress
                    .warn(&format!("on this machine, {isolation} does not stop {gap}"));
            }
            Ok(isolation)
        };
        self.isolation.get_or_init(choose).await.clone()
    }

    async fn environment(&self) -> Result<&Environment> {
        let obtain = || {
            let (settings, cache) = (self.settings.clone(), self.cache.clone());
            blocking(move || Environment::obtain(&settings, &cache))
        };
        self.python
            .get_or_init(obtain)
            .await
            .as_ref()
            .map_err(Error::clone)
    }

    pub async fn python(&self, order: Order, terms: Terms) -> Result<Outcome> {
        let (isolation, python) = (self.isolation().await?, self.environment().await?);
        let mut argv = vec![python.executable.clone().into_os_string()];
        argv.extend(["-S", "-s", "-B", "-c", BOOT].map(OsString::from));
        argv.push(python.runner.clone().into());
        let env = [("PATH".into(), guest_path(None, Some(python)))].into();
        let cell = Cell {
            argv,
            env,
            folder: None,
            readable: python.readable.clone(),
        };
        let mut job = order.message();
        job["packages"] = python
            .packages
            .iter()
            .map(|folder| folder.to_string_lossy())
            .collect();
        let kind = Kind::Python {
            job,
            must_return: order.must_return(),
        };
        self.start(isolation, cell, order.code, order.stdin, kind, terms)
            .await
    }

    pub async fn command(&self, command: Command, terms: Terms) -> Result<Outcome> {
        let isolation = self.isolation().await?;
        let Command {
            argv,
            env,
            stdin,
            folder,
            readable,
        } = command;
        if let Some(fault) = command_fault(&argv, &env) {
            return Ok(Outcome::failed(coevo_core::abi::Status::Error, fault));
        }
        let needs_python = argv[0] == "python"
            || self.settings.python.is_some()
            || !self.settings.packages.is_empty();
        let python = match self.environment().await {
            Err(error) if needs_python => return Err(error),
            python => python.ok(),
        };
        let path = guest_path(env.get("PATH"), python);
        // A program that is not installed says nothing of the candidate, so it must not become a score.
        if !argv[0].contains('/') && find_program(&argv[0], std::env::split_paths(&path)).is_none()
        {
            return Err(Error::input(format!(
                "the sandbox has no program `{}` in {}",
                argv[0],
                path.display()
            ))
            .hint("install it in one of those folders"));
        }
        let packages = python
            .into_iter()
            .flat_map(|python| &python.packages)
            .map(PathBuf::as_path);
        let lists = [
            (
                "PYTHONPATH".into(),
                search_list(env.get("PYTHONPATH"), packages),
            ),
            ("PATH".into(), path),
        ];
        let env = env
            .into_iter()
            .map(|(name, value)| (name, value.into()))
            .chain(lists)
            .collect();
        let readable = readable
            .into_iter()
            .map(absolute)
            .chain(python.into_iter().flat_map(|p| p.readable.clone()));
        let cell = Cell {
            argv: shell(argv),
            env,
            folder: folder.map(absolute),
            readable: readable.collect(),
        };
        self.start(isolation, cell, Arc::default(), stdin, Kind::Command, terms)
            .await
    }

    async fn start(
        &self,
        isolation: Isolation,
        mut cell: Cell,
        files: Arc<Harness>,
        stdin: String,
        kind: Kind,
        terms: Terms,
    ) -> Result<Outcome> {
        cell.readable
            .extend(self.settings.readable.iter().cloned().map(absolute));
        let turn = self
            .starting
            .clone()
            .acquire_owned()
            .await
            .map_err(outage)?;
        let started = guest_threads()?.spawn_blocking(move || {
            let scratch = Scratch::new(&stdin)?;
            files.write(&scratch.work())?;
            // An earlier command may have shut this folder, and that is no fault of the machine's.
            cell::open_up(&cell.folder(&scratch));
            let launch = os::confine(isolation, &cell, &scratch).map_err(outage)?;
            let (process, streams) = Process::start(launch, scratch).map_err(outage)?;
            Ok::<_, Error>((Running(Some(process)), streams))
        });
        let (running, streams) = started.await??;
        watch::watch(running, streams, kind, terms, turn).await
    }
}

/// Why no system could start a command. A guest may have written its words, so this is no outage.
fn command_fault(argv: &[String], env: &BTreeMap<String, String>) -> Option<&'static str> {
    let words = || argv.iter().chain(env.keys()).chain(env.values());
    if argv.is_empty() {
        Some("the command is empty")
    } else if words().any(|word| word.contains('\0')) {
        Some("the command holds a NUL byte")
    } else if words().any(|word| word.len() > 120 << 10)
        || words().map(|word| word.len() + 16).sum::<usize>() > 512 << 10
    {
        Some("the command is too long")
    } else {
        None
    }
}
