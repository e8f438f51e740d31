//! An OpenEvolve project as a task. The run keeps a copy of the project, as it does of a template.

use std::collections::BTreeMap;
use std::path::Path;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Harness, Result};
use coevo_run::Task;
use coevo_run::recipe::Defaults;
use coevo_run::task::{Change, Overrides, Snapshot, absolute, read_text};
use coevo_verifiers::Project;
use serde::Serialize;
use serde_json::Value;

use crate::config::Config;
use crate::defaults::ImportDefaults;
use crate::keys::DIRECT;
use crate::models::Ensemble;
use crate::prompt::Templates;
use crate::{Options, best, evaluator};

/// An evaluator's artifacts are shown in a trace, which gets this many eighths of a prompt's bytes.
const TRACE_EIGHTHS: u64 = 3;
/// A larger `max_artifact_bytes` counts as this, so that no sum overflows.
const MAX_ARTIFACT_BYTES: u64 = 1 << 30;

/// The changes that turn the default task into the project's, in the order in which they apply.
#[derive(Default)]
pub struct Changes(Vec<Change>);

impl Changes {
    /// Sets `key`, unless `value` is `None`, which TOML cannot hold.
    pub fn set(&mut self, key: &str, value: impl Serialize) {
        if let Ok(value) = toml::Value::try_from(value) {
            self.0.push(Change::new(key, value));
        }
    }

    /// Sets `key` to a value of the configuration, if it has one.
    fn copy(&mut self, key: &str, value: Option<&Value>) {
        if let Some(value) = value
            && let Ok(value) = serde_json::from_value::<toml::Value>(value.clone())
        {
            self.0.push(Change::new(key, value));
        }
    }
}

/// What the user gave, and one revision of the defaults for the rest.
pub struct Import<'a> {
    pub options: &'a Options,
    pub config: &'a Config,
    pub defaults: &'a ImportDefaults,
}

impl Import<'_> {
    pub fn seed(&self) -> u64 {
        self.config
            .count("random_seed")
            .unwrap_or(self.defaults.config.random_seed)
    }

    /// The task of evolving `program`. `task_defaults` supply what the importer does not set.
    pub fn task(
        &self,
        program: &Path,
        task_defaults: &Defaults,
        progress: &dyn Progress,
    ) -> Result<Task> {
        let Self {
            options,
            config,
            defaults,
        } = self;
        let harness = Harness::single(&file_name(&options.initial_program), read_text(program)?);
        let evaluator_path = absolute(&options.evaluation_file)?;
        // Reading it first gives a plain error where it is missing or is no text.
        read_text(&options.evaluation_file)?;
        let folder = absolute(&evaluator_path.with_file_name("."))?;
        let mut project = Project::read(&folder, &file_name(&evaluator_path))?;
        self.remove_keys(&mut project.files);

        let mut changes = Changes::default();
        changes.set("harness", &harness.entry);
        let ensemble = Ensemble::new(options, config, &defaults.config)?;
        if !ensemble.members.is_empty() {
            changes.set("models.policy", ensemble.members);
        }
        changes.set("models.executor", ensemble.of_evaluator);
        for direct in DIRECT {
            changes.copy(direct.setting, config.get(direct.key));
        }
        self.set_edits(&mut changes, &harness, progress);
        changes.set(
            "search.openevolve.rewrite_probability",
            self.rewrite_probability()?,
        );
        self.set_island_programs(&mut changes)?;
        self.set_features(&mut changes);
        self.set_early_stopping(&mut changes);
        self.set_prompts(&mut changes, &harness, progress)?;
        evaluator::configure(&mut changes, self, &project, &folder, progress)?;
        changes.set("search.budget", options.iterations);
        changes.set("search.target", options.target_score);
        let overrides = Overrides {
            policy: options.policy.clone(),
            set: options.set.clone(),
            ..Overrides::default()
        };
        changes.0.extend(overrides.changes()?);

        let snapshot = Snapshot {
            corpus: Default::default(),
            name: file_name(&folder),
            folder,
            first_folder: None,
            settings: defaults.task.to_string(),
            harness,
            scripts: BTreeMap::new(),
            template: Some(project.files),
        };
        let task = Task::new(snapshot, &changes.0, task_defaults).map_err(|e| config.locate(e))?;
        task.file
            .search
            .validate(&task.snapshot.harness)
            .map_err(|e| config.locate(e))?;
        Ok(task)
    }

    /// Takes the configuration's keys out of the project's `copy`, which is stored, and which
    /// candidates can read.
    fn remove_keys(&self, copy: &mut Harness) {
        for key in self.config.api_keys() {
            for text in copy.files.values_mut() {
                *text = text.replace(key, "removed");
            }
        }
    }

    fn set_edits(&self, changes: &mut Changes, harness: &Harness, progress: &dyn Progress) {
        let uses_diffs = self.config.is_on("diff_based_evolution");
        changes.set("search.edit", if uses_diffs { "diff" } else { "rewrite" });

        let limit = self.config.count("max_code_length");
        let limit = limit.unwrap_or(self.defaults.config.max_code_length);
        let length = harness.source().len();
        if length as u64 > limit {
            progress.warn(&format!(
                "the program is already over the `max_code_length` of {limit}, so no edit may \
                 lengthen it"
            ));
            changes.set("search.max_file_bytes", length);
        }
    }

    /// The chance that a proposal is asked for a whole program where the others are diffs.
    fn rewrite_probability(&self) -> Result<Option<f64>> {
        const KEY: &str = "full_rewrite_probability";
        let chance = self.config.number(KEY).unwrap_or(0.0);
        if !(0.0..=1.0).contains(&chance) {
            let error = Error::input(format!("`{KEY}` must be between 0 and 1"));
            return Err(self
                .config
                .at_key(KEY, error.hint("correct it, or remove it")));
        }
        let applies = self.defaults.reads.full_rewrite_probability
            && self.config.is_on("diff_based_evolution");
        Ok((applies && chance > 0.0).then_some(chance))
    }

    /// Reads each island's own first program, from the configuration's folder.
    fn set_island_programs(&self, changes: &mut Changes) -> Result<()> {
        const KEY: &str = "database.island_initial_programs";
        let mut sources = Vec::new();
        for name in self.config.texts(KEY) {
            let source = match name {
                "" => Ok(String::new()),
                _ => read_text(&self.config.path.with_file_name(".").join(name)),
            };
            sources.push(source.map_err(|e| self.config.at_key(KEY, e))?);
        }
        if !sources.is_empty() {
            changes.set("search.openevolve.island_programs", sources);
        }
        Ok(())
    }

    /// The names of the axes of the population's grid.
    fn features(&self) -> Vec<String> {
        match self.config.get("database.feature_dimensions") {
            Some(names) => serde_json::from_value(names.clone()).unwrap_or_default(),
            None => self.defaults.config.feature_dimensions.clone(),
        }
    }

    fn set_features(&self, changes: &mut Changes) {
        changes.set("verifier.options.features", self.features());
        let bins = self.config.get("database.feature_bins");
        if bins.is_some_and(Value::is_object) {
            changes.copy("search.openevolve.feature_bins", bins);
        } else {
            changes.copy("search.openevolve.bins", bins);
        }
    }

    fn set_early_stopping(&self, changes: &mut Changes) {
        let Some(patience) = self.config.number("early_stopping_patience") else {
            return;
        };
        let threshold = self.config.number("convergence_threshold");
        let threshold = threshold.unwrap_or(self.defaults.config.convergence_threshold);
        if patience > 0.0 {
            changes.set("search.openevolve.patience", patience as u64);
            changes.set("search.openevolve.min_gain", threshold);
        } else {
            // Without patience, OpenEvolve takes the threshold as a score at which to stop.
            changes.set("search.openevolve.stop_at", threshold);
        }
        if let Some(metric) = self.config.text("early_stopping_metric")
            && metric != "combined_score"
        {
            changes.set("search.openevolve.stop_metric", metric);
        }
    }

    fn set_prompts(
        &self,
        changes: &mut Changes,
        harness: &Harness,
        progress: &dyn Progress,
    ) -> Result<()> {
        let Self {
            config, defaults, ..
        } = self;
        let language = config
            .text("language")
            .unwrap_or(best::language(&harness.entry));
        let templates = Templates::new(
            config,
            &defaults.prompts,
            language,
            &self.features(),
            self.rewrite_probability()?.is_some(),
            progress,
        )?;
        changes.set("search.prompt.system", templates.system);
        changes.set("search.prompt.edit", templates.edit);
        if !templates.island_messages.is_empty() {
            changes.set(
                "search.openevolve.island_messages",
                templates.island_messages,
            );
        }

        let artifact_bytes = config
            .count("prompt.max_artifact_bytes")
            .unwrap_or(defaults.config.max_artifact_bytes)
            .min(MAX_ARTIFACT_BYTES);
        changes.set("search.prompt.bytes", artifact_bytes * 8 / TRACE_EIGHTHS);
        // A project has one item, and showing it shows the artifacts of its evaluation.
        let shows_artifacts =
            config.is_on("prompt.include_artifacts") && config.is_on("evaluator.enable_artifacts");
        changes.set("search.prompt.items", u8::from(shows_artifacts));
        Ok(())
    }
}

/// The last part of `path`.
pub fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}
