//! What the journal holds about a run itself: its task, its recipe, its budgets and its ending.

use std::collections::{BTreeMap, BTreeSet};
use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};

use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::Manifest;
use coevo_core::{Error, ErrorKind, Result, hash};
use coevo_search::{Plan, Steering};
use coevo_trainer::tinker::STATE_FILE;
use coevo_verifiers::Loaded;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Context;
use crate::loading::{LoadedTask, load_each};
use crate::moved::Move;
use crate::recipe::{Defaults, Recipe};
use crate::task::{CORPUS, Change, Snapshot, Task};
use crate::task_set::TaskSet;

/// The files of a PEFT adapter.
const ADAPTER_FILES: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Complete,
    Stopped,
    Failed,
}

/// Format 1 has neither `format` nor `recipe`. Reading supplies both, and a resume stores them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    #[serde(default = "first_format")]
    pub format: u32,
    #[serde(default = "Recipe::of_format_1")]
    pub recipe: Recipe,
    #[serde(rename = "task")]
    pub snapshot: Snapshot,
    /// The run's own folder when a process last worked on it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<PathBuf>,
    pub method: String,
    pub seed: u64,
    /// The first budget, and each extension of it.
    pub budgets: Vec<u64>,
    /// The hints and harnesses that the user has given the run.
    #[serde(default)]
    pub steering: Steering,
    /// Whether the initial or an added harness comes from a run that searched on test items.
    #[serde(default)]
    pub test_was_seen: bool,
    /// Of a training run, that of its first task.
    pub manifest: Manifest,
    /// Set in a training run. `snapshot` and `recipe` are then those of the first named task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub training: Option<TaskSet>,
    /// The hash of the PEFT adapter that each role started from.
    #[serde(default)]
    pub adapters: BTreeMap<String, String>,
    /// The name under which a server kept the trained adapter when the last process ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remote_state: Option<String>,
    /// One for each process that has worked on the run.
    #[serde(rename = "sittings")]
    pub sessions: Vec<Session>,
    /// Unset while a process works, and after one was killed.
    pub status: Option<Status>,
    pub reason: Option<String>,
}

fn first_format() -> u32 {
    1
}

/// One process's work on a run.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    /// coevo's version.
    pub coevo: String,
    pub command: Vec<String>,
    pub platform: String,
    pub device: String,
    /// The runner's hash, the native isolation, and any limit that the platform would not apply.
    pub sandbox: Value,
    /// The hashes of each local model's base weights, when it was loaded and at the end.
    pub weights: Value,
}

/// The tasks of a stored run.
pub(crate) struct RunTasks {
    /// The task that gives the run its models, sandbox and caps.
    pub lead: Task,
    /// That task again, or the tasks of a training run.
    pub searched: Vec<Task>,
}

impl Entry for Record {
    const KIND: &'static str = "run";
}

impl Record {
    pub(crate) fn new(task: &Task, seed: u64, manifest: Manifest) -> Self {
        Self {
            format: coevo_journal::FORMAT,
            recipe: task.recipe.clone(),
            snapshot: task.snapshot.clone(),
            folder: None,
            method: task.file.search.method.to_string(),
            seed,
            budgets: vec![task.file.search.budget],
            steering: Steering::default(),
            test_was_seen: false,
            manifest,
            training: None,
            adapters: adapter_hashes(task),
            remote_state: None,
            sessions: Vec::new(),
            status: None,
            reason: None,
        }
    }

    pub fn load(journal: &dyn Journal) -> Result<Self> {
        journal.get("")?.ok_or_else(|| {
            Error::input("the run ended before it stored its task")
                .hint("remove its folder, and start it again")
        })
    }

    /// The record of the run that is now in `folder`. Tasks that have moved with it are found.
    pub(crate) fn load_in(folder: &Path, journal: &dyn Journal) -> Result<Self> {
        let mut record = Self::load(journal)?;
        if let Some(from) = &record.folder
            && let Ok(to) = &folder.canonicalize()
        {
            let moved = Move { from, to };
            moved.follow(&mut record.snapshot);
            for other in record.training.iter_mut().flat_map(|set| &mut set.others) {
                moved.follow(&mut other.snapshot);
            }
        }
        Ok(record)
    }

    pub(crate) fn save(&self, journal: &dyn Journal) -> Result<()> {
        journal.put("", self)
    }

    /// The run's task under its own recipe, with `changes` applied.
    pub fn task(&self, changes: &[Change], current: &Defaults) -> Result<Task> {
        Task::restore(
            self.snapshot.clone(),
            self.recipe.completed(current),
            changes,
        )
    }

    /// Whether the run trains a policy on many tasks, and so has no best harness of its own.
    pub fn is_training(&self) -> bool {
        self.training.is_some()
    }

    /// Applies `changes` to the run's tasks, and keeps them.
    pub(crate) fn amend(&mut self, changes: &[Change], current: &Defaults) -> Result<RunTasks> {
        let lead = self.task(changes, current)?;
        self.snapshot = lead.snapshot.clone();
        // The run may now use a prompt that was added after it began, and must then keep that too.
        self.recipe = lead.recipe.clone();
        let searched = match &mut self.training {
            Some(set) => set.restore(&lead, changes, current)?,
            None => vec![lead.clone()],
        };
        Ok(RunTasks { lead, searched })
    }

    /// The run's search, of its own `task`.
    pub(crate) fn plan(&self, task: &Task) -> Plan {
        Plan {
            steering: self.steering.clone(),
            ..task.plan(self.seed, self.budgets.clone())
        }
    }

    pub fn budget(&self) -> u64 {
        self.budgets.last().copied().unwrap_or_default()
    }

    /// Calls `load` on the run's `tasks`, and refuses data that is not what the run began with.
    pub(crate) fn load_data(
        &self,
        tasks: Vec<Task>,
        context: &Context,
        load: impl Fn(&Task, &Context) -> Result<Loaded>,
    ) -> Result<Vec<LoadedTask>> {
        let Some(set) = &self.training else {
            let load_alone = |task| {
                let loaded = load(&task, context).map_err(suggest_data_flag)?;
                check_data(&self.manifest, loaded.manifest())?;
                Ok(LoadedTask { task, loaded })
            };
            return tasks.into_iter().map(load_alone).collect();
        };
        let tasks = load_each(tasks, context, load)?;
        for (member, task) in set.members.iter().zip(&tasks) {
            if let Err(mut error) = check_data(&member.manifest, task.loaded.manifest()) {
                if !set.others.is_empty() {
                    error = error.hint(
                        "put the original back, or start a new run; `--data PATH` gives every \
                         task that one file",
                    );
                }
                return Err(error.context(&member.name));
            }
        }
        Ok(tasks)
    }

    /// Refuses an adapter that is not the one whose replies the journal holds.
    pub(crate) fn check_adapters(&self, task: &Task) -> Result<()> {
        let now = adapter_hashes(task);
        for (role, hash) in &self.adapters {
            if now.get(role) != Some(hash) {
                return Err(Error::input(format!(
                    "`models.{role}.adapter` has changed since this run began"
                ))
                .hint("restore that adapter, or start a new run"));
            }
        }
        Ok(())
    }

    pub(crate) fn begin_session(&mut self, folder: &Path, manifest: Manifest, context: &Context) {
        // JSON cannot hold a path that is not UTF-8.
        self.folder = folder
            .canonicalize()
            .ok()
            .filter(|path| path.to_str().is_some());
        self.format = coevo_journal::FORMAT;
        self.manifest = manifest;
        self.status = None;
        self.reason = None;
        self.remote_state = None;
        self.sessions.push(Session {
            coevo: env!("CARGO_PKG_VERSION").into(),
            command: context.command.clone(),
            platform: format!("{ARCH}-{OS}"),
            device: context.machine.device.clone(),
            sandbox: json!({}),
            weights: json!([]),
        });
    }

    pub(crate) fn end_session(&mut self, sandbox: Value, weights: impl Serialize) {
        if let Some(session) = self.sessions.last_mut() {
            session.sandbox = sandbox;
            session.weights = json!(weights);
        }
    }

    /// Sets the status. `stopped` is why the search itself ended early.
    pub(crate) fn end(&mut self, error: Option<&Error>, stopped: Option<String>) {
        self.status = Some(match error.map(|error| error.kind) {
            None if stopped.is_none() => Status::Complete,
            None | Some(ErrorKind::Stopped | ErrorKind::Interrupted) => Status::Stopped,
            Some(_) => Status::Failed,
        });
        self.reason = error.map(|error| error.cause.clone()).or(stopped);
    }
}

/// The hash of the adapters of each role that has any.
fn adapter_hashes(task: &Task) -> BTreeMap<String, String> {
    let mut by_role = BTreeMap::new();
    for role in task.file.models.roles() {
        let mut hashes = Vec::new();
        for folder in task
            .models(role)
            .into_iter()
            .filter_map(|model| model.adapter)
        {
            for name in ADAPTER_FILES {
                // A file that cannot be read counts as empty. Loading it will say what is wrong.
                hashes.push(hash::sha256(
                    std::fs::read(folder.join(name)).unwrap_or_default(),
                ));
            }
            hashes.extend(std::fs::read(folder.join(STATE_FILE)).map(hash::sha256));
        }
        if !hashes.is_empty() {
            by_role.insert(role.to_owned(), hash::of(&hashes));
        }
    }
    by_role
}

/// Adds to the hint of an error in loading a stored run's data.
fn suggest_data_flag(error: Error) -> Error {
    let moved = "if the run's data has moved, say where with `--data PATH`";
    match error.hint.clone() {
        _ if error.kind != ErrorKind::Input => error,
        Some(hint) => error.hint(format!("{hint}; {moved}")),
        None => error.hint(moved),
    }
}

fn check_data(before: &Manifest, now: &Manifest) -> Result<()> {
    if now.files.get(CORPUS) != before.files.get(CORPUS) {
        return Err(
            Error::input("the task's `files` are not what this run began with")
                .hint("put them back as they were, or start a new run"),
        );
    }
    if now.splits == before.splits && file_hashes(now) == file_hashes(before) {
        return Ok(());
    }
    Err(
        Error::input("the task's data is not what this run began with").hint(
            "pass the original with `--data PATH`, or \
             a split's with `--set data.test=PATH`; or start a new run",
        ),
    )
}

/// The hashes of a task's files, whatever they are now called.
fn file_hashes(manifest: &Manifest) -> BTreeSet<&String> {
    manifest.files.values().collect()
}
