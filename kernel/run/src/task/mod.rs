//! A task: its settings, harness and scripts, under the recipe that a run of it follows.

mod changes;
mod corpus;
mod draft;
mod file;
mod guess;
mod local;
mod models;
mod open;
mod secrecy;
pub mod starter;
pub mod templates;
mod variants;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::corpus::Corpus;
use coevo_core::service::model::ModelSettings;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::Backend;
use coevo_core::{Harness, Result};
use coevo_verifiers::Loaded;
use serde::{Deserialize, Serialize};
use toml::Table;

pub use changes::{Change, Overrides, absolute};
pub use draft::{Draft, Given};
pub use file::{TaskFile, explain};
pub(crate) use models::DEFAULT_EXECUTOR;
pub use models::{Models, is_local, is_tinker, is_trainable};
pub use open::read_text;
pub(crate) use secrecy::{keep_answers_out, keep_answers_out_of_readable};
pub use variants::Variant;

use crate::recipe::{Defaults, Recipe};

/// What errors call settings that come from no file.
const STORED_SETTINGS: &str = "the run's settings";
/// What a run's receipt calls the task's `files`, among the hashes of its data.
pub(crate) const CORPUS: &str = "[files]";

#[derive(Clone)]
pub struct Task {
    pub snapshot: Snapshot,
    pub recipe: Recipe,
    /// The snapshot's settings over the recipe's defaults.
    pub file: TaskFile,
}

/// All that a run keeps of its task, so that later edits to the task's folder change nothing.
/// Data outside a template is kept by path, and checked by hash.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: String,
    /// What relative paths in the settings start from.
    pub folder: PathBuf,
    /// Where `folder` was when the run began, if it has moved since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_folder: Option<PathBuf>,
    /// The settings that the user wrote, as TOML.
    pub settings: String,
    pub harness: Harness,
    /// The task's `files`, by the path at which guests find each. They are checked by hash.
    #[serde(default, skip_serializing_if = "Corpus::is_empty")]
    pub corpus: Corpus,
    /// The folder's Python files other than the harness.
    pub scripts: BTreeMap<String, String>,
    /// The files of a built-in template or of an imported project.
    pub template: Option<Harness>,
}

impl Snapshot {
    /// The settings that the user wrote.
    pub fn table(&self) -> Table {
        self.settings.parse().unwrap_or_default()
    }

    /// Puts the template's files on this machine, applies `changes`, and resolves the settings.
    fn settle(&mut self, changes: &[Change], defaults: &Defaults) -> Result<TaskFile> {
        if let Some(files) = &self.template {
            self.folder = templates::unpack(files)?;
        }
        let written = file::read(
            &self.settings,
            Path::new(STORED_SETTINGS),
            changes,
            &defaults.executor,
        )?;
        let listed = self.table().remove("files").map(toml::Value::try_into);
        let listed: Vec<PathBuf> = listed.and_then(Result::ok).unwrap_or_default();
        self.settings = written.to_string();
        let file = TaskFile::resolve(&written, defaults)?;
        if file.files != listed {
            corpus::follow_move(&mut self.corpus, &listed, &file.files)?;
        }
        Ok(file)
    }
}

/// How a task's records become items.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct DataOptions {
    pub seed: u64,
    /// Makes every record a validation item, whatever the settings say of splits.
    pub whole: bool,
}

impl DataOptions {
    /// The three splits of a run.
    pub fn split(seed: u64) -> Self {
        Self { seed, whole: false }
    }
}

impl Task {
    /// A new task that is in no folder, with `changes` applied.
    pub fn new(mut snapshot: Snapshot, changes: &[Change], defaults: &Defaults) -> Result<Self> {
        let file = snapshot.settle(changes, defaults)?;
        let recipe = Recipe::new(defaults, &file);
        Ok(Self {
            snapshot,
            recipe,
            file,
        })
    }

    /// A task that was stored or sent with its recipe, with `changes` applied.
    pub fn restore(mut snapshot: Snapshot, recipe: Recipe, changes: &[Change]) -> Result<Self> {
        let mut file = snapshot.settle(changes, &recipe.defaults)?;
        recipe.check_revisions(&file)?;
        file.sandbox.tools_move_clock = recipe.revisions.seeding == 1;
        Ok(Self {
            snapshot,
            recipe,
            file,
        })
    }

    /// Reads, checks and splits the data.
    pub fn load(&self, data: DataOptions, progress: &dyn Progress) -> Result<Loaded> {
        let mut loaded = coevo_verifiers::load(self.for_verifier(data), progress)?;
        let corpus = self.corpus();
        if !corpus.is_empty() {
            secrecy::keep_answers_out_of_corpus(self)?;
            loaded.add_file_hash(CORPUS, corpus.sha256()?);
        }
        if !self.file.sandbox.packages.is_empty() && !self.has_native_guests(&loaded) {
            progress.warn(
                "only native guests get `sandbox.packages`; set `sandbox.kind = \"native\"` to use \
                 them",
            );
        }
        Ok(loaded)
    }

    /// The task's `files`, where they are on this machine.
    pub(crate) fn corpus(&self) -> Corpus {
        self.snapshot.corpus.starting_from(&self.snapshot.folder)
    }

    pub(crate) fn for_verifier(&self, data: DataOptions) -> coevo_verifiers::Task {
        coevo_verifiers::Task {
            folder: self.snapshot.folder.clone(),
            data: self.file.data.clone(),
            verifier: self.file.verifier.clone(),
            scripts: self.snapshot.scripts.clone(),
            grants: self.file.grants.clone(),
            limits: self.file.limits,
            feedback: self.file.search.feedback,
            seed: data.seed,
            whole: data.whole,
            prompts: self.recipe.defaults.prompts.clone(),
            scorer_revision: self.recipe.revisions.scorer,
            seeding_revision: self.recipe.revisions.seeding,
            reading_revision: self.recipe.revisions.reading,
        }
    }

    fn has_native_guests(&self, loaded: &Loaded) -> bool {
        let TaskFile {
            sandbox, verifier, ..
        } = &self.file;
        let backends = [Some(sandbox.kind), sandbox.solvers, verifier.sandbox];
        // Benchmarks whose tests share a process run their own programs, which are always native.
        backends.contains(&Some(Backend::Native)) || loaded.manifest().shared_process
    }

    /// The search of a run that has had `budgets`. With none, the task's own is the only one.
    pub(crate) fn plan(&self, seed: u64, budgets: Vec<u64>) -> coevo_search::Plan {
        coevo_search::Plan {
            goal: self.file.goal.clone(),
            initial: self.snapshot.harness.clone(),
            settings: self.file.search.clone(),
            seed,
            budgets,
            prompts: self.recipe.defaults.prompts.clone(),
            local_sampling: self.recipe.defaults.local_sampling.clone(),
            revisions: self.recipe.revisions,
            environment: self.recipe.environment.clone(),
            limits: self.file.limits,
            steering: Default::default(),
        }
    }

    /// Where the initial harness was read from.
    pub(crate) fn harness_path(&self) -> PathBuf {
        self.snapshot.folder.join(&self.file.harness)
    }

    /// The models of `role`.
    pub fn models(&self, role: &str) -> Vec<ModelSettings> {
        self.file.models.of(role, &self.snapshot.folder)
    }

    /// The policy's settings, when it is one model that can be trained.
    pub(crate) fn trainable_policy(&self) -> Option<ModelSettings> {
        match self.models("policy").as_slice() {
            [policy] if is_trainable(policy) => Some(policy.clone()),
            _ => None,
        }
    }

    /// The roles that scoring may call.
    pub(crate) fn scoring_roles(&self, loaded: &Loaded) -> Vec<&str> {
        let granted = self.file.grants.models.iter().map(String::as_str);
        granted.chain(loaded.roles()).collect()
    }

    /// Each role that a run may call.
    pub(crate) fn roles(&self, loaded: &Loaded) -> Vec<&str> {
        let mut roles = self.scoring_roles(loaded);
        roles.extend(self.file.search.roles());
        roles.sort_unstable();
        roles.dedup();
        roles
    }
}
