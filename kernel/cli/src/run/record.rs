//! What the journal holds about a run itself: its task, its budgets, and how it last ended.

use std::collections::{BTreeMap, BTreeSet};

use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::Manifest;
use coevo_core::{Error, ErrorKind, Result, hash};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::args::Machine;
use crate::task::{Models, Snapshot, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Complete,
    Stopped,
    Failed,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub task: Snapshot,
    pub method: String,
    pub seed: u64,
    /// The first budget, and each extension of it.
    pub budgets: Vec<u64>,
    pub manifest: Manifest,
    /// The hash of the PEFT adapter that each role started from.
    #[serde(default)]
    pub adapters: BTreeMap<String, String>,
    /// Each process that has worked on the run.
    pub sittings: Vec<Sitting>,
    /// Unset while a process works, and after one was killed.
    pub status: Option<Status>,
    pub reason: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sitting {
    pub coevo: String,
    pub command: Vec<String>,
    pub platform: String,
    pub device: String,
    /// The runner's hash, the native isolation, and any limit that the platform would not apply.
    pub sandbox: Value,
    /// The hashes of each local model's base weights, when it was loaded and at the end.
    pub weights: Value,
}

impl Entry for Record {
    const KIND: &'static str = "run";
}

impl Record {
    pub fn new(task: &Task, seed: u64, manifest: Manifest) -> Self {
        Self {
            task: task.snapshot.clone(),
            method: task.file.search.method.to_string(),
            seed,
            budgets: vec![task.file.search.budget],
            manifest,
            adapters: adapters(task),
            sittings: Vec::new(),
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

    pub fn save(&self, journal: &dyn Journal) -> Result<()> {
        journal.put("", self)
    }

    pub fn budget(&self) -> u64 {
        self.budgets.last().copied().unwrap_or_default()
    }

    /// Refuses data that is not what the run began with.
    pub fn check_data(&self, now: &Manifest) -> Result<()> {
        if now.splits == self.manifest.splits && hashes(now) == hashes(&self.manifest) {
            return Ok(());
        }
        Err(
            Error::input("the task's data is not what this run began with")
                .hint("pass the original with `--data PATH`, or start a new run"),
        )
    }

    /// Refuses an adapter that is not the one whose replies the journal holds.
    pub fn check_adapters(&self, task: &Task) -> Result<()> {
        let now = adapters(task);
        match self
            .adapters
            .iter()
            .find(|(role, hash)| now.get(*role) != Some(hash))
        {
            None => Ok(()),
            Some((role, _)) => Err(Error::input(format!(
                "`models.{role}.adapter` has changed since this run began"
            ))
            .hint("restore that adapter, or start a new run")),
        }
    }

    pub(super) fn begin(&mut self, manifest: Manifest, machine: &Machine) {
        (self.manifest, self.status, self.reason) = (manifest, None, None);
        self.sittings.push(Sitting {
            coevo: env!("CARGO_PKG_VERSION").into(),
            command: std::env::args_os()
                .map(|word| word.to_string_lossy().into())
                .collect(),
            platform: format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS),
            device: machine.device.clone(),
            sandbox: Value::Object(Map::new()),
            weights: json!([]),
        });
    }

    pub(super) fn observe(&mut self, sandbox: Value, weights: impl Serialize) {
        if let Some(sitting) = self.sittings.last_mut() {
            (sitting.sandbox, sitting.weights) = (sandbox, json!(weights));
        }
    }

    /// `stopped` is why the search itself ended early.
    pub(super) fn end(&mut self, error: Option<&Error>, stopped: Option<String>) {
        self.status = Some(match error.map(|error| error.kind) {
            None if stopped.is_none() => Status::Complete,
            None | Some(ErrorKind::Stopped | ErrorKind::Interrupted) => Status::Stopped,
            Some(_) => Status::Failed,
        });
        self.reason = error.map(|error| error.cause.clone()).or(stopped);
    }
}

/// A folder that cannot be read has a hash too; loading it says what is wrong.
fn adapters(task: &Task) -> BTreeMap<String, String> {
    let of_role = |role: &str| {
        let folders = task
            .file
            .models
            .of(role, &task.snapshot.folder)
            .into_iter()
            .filter_map(|model| model.adapter);
        let files = folders.flat_map(|folder| {
            ["adapter_config.json", "adapter_model.safetensors"].map(|f| folder.join(f))
        });
        let hashes: Vec<_> = files
            .map(|file| hash::sha256(std::fs::read(file).unwrap_or_default()))
            .collect();
        (!hashes.is_empty()).then(|| (role.to_owned(), hash::of(&hashes)))
    };
    Models::ROLES.into_iter().filter_map(of_role).collect()
}

/// The hashes of a task's files, whatever they are now called.
fn hashes(manifest: &Manifest) -> BTreeSet<&String> {
    manifest.files.values().collect()
}
