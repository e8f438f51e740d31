//! An OpenEvolve project as a task. The run keeps a copy of the project, as it does of a template.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::service::model::ModelSettings;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::Backend;
use coevo_core::{Error, Harness, Result};
use coevo_verifiers::Project;
use serde::Serialize;
use serde_json::{Value, json};

use super::config::Config;
use super::keys::SETTINGS;
use super::prompt::Prompts;
use super::{Args, best};
use crate::args::Changes;
use crate::task::{Change, Snapshot, Task, absolute, read_text};

/// Where OpenEvolve's defaults differ from a task's.
const DEFAULTS: &str = include_str!("defaults.toml");
/// A case's trace, which holds the artifacts, gets 3/8 of `search.prompt.bytes`.
const TRACE_SHARE: (u64, u64) = (3, 8);

#[derive(Default)]
struct Settings(Vec<Change>);

impl Settings {
    /// Sets `key`, unless `value` is none.
    fn set(&mut self, key: &str, value: impl Serialize) {
        self.0.extend(
            toml::Value::try_from(value)
                .ok()
                .map(|value| Change::new(key, value)),
        );
    }

    /// Sets `key` to a value from the configuration.
    fn copy(&mut self, key: &str, value: Option<&Value>) {
        self.set(
            key,
            value.and_then(|value| serde_json::from_value::<toml::Value>(value.clone()).ok()),
        );
    }
}

/// The task of evolving `program`.
pub fn build(
    args: &Args,
    program: &Path,
    config: &Config,
    models: &[ModelSettings],
    progress: &dyn Progress,
) -> Result<Task> {
    let harness = Harness::single(&file_name(&args.initial_program), read_text(program)?);
    let evaluator = absolute(&args.evaluation_file)?;
    read_text(&args.evaluation_file)?;
    let folder = absolute(&evaluator.with_file_name("."))?;
    let mut project = Project::read(&folder, &file_name(&evaluator))?;
    for secret in config.secrets() {
        project
            .files
            .files
            .values_mut()
            .for_each(|text| *text = text.replace(secret, "removed"));
    }

    let mut settings = Settings::default();
    settings.set("harness", &harness.entry);
    settings.set(
        "models.policy",
        Some(models).filter(|models| !models.is_empty()),
    );
    SETTINGS
        .iter()
        .for_each(|(key, _, setting)| settings.copy(setting, config.get(key)));
    search(&mut settings, config, &harness, progress)?;
    evaluation(&mut settings, args, config, &project, &folder, progress)?;
    settings.set("search.budget", args.iterations);
    settings.set("search.target", args.target_score);
    let flags = Change::all(&Changes {
        policy: args.policy.clone(),
        set: args.set.clone(),
        ..Changes::default()
    })?;

    let snapshot = Snapshot {
        name: file_name(&folder),
        folder,
        settings: DEFAULTS.into(),
        harness,
        scripts: BTreeMap::new(),
        template: Some(project.files),
    };
    let task = Task::restore(snapshot, &[settings.0, flags].concat());
    let checked = task.and_then(|task| {
        task.file
            .search
            .validate(&task.snapshot.harness)
            .map(|()| task)
    });
    checked.map_err(|error| config.blame(error))
}

fn search(
    settings: &mut Settings,
    config: &Config,
    harness: &Harness,
    progress: &dyn Progress,
) -> Result<()> {
    settings.set(
        "search.edit",
        if config.is_on("diff_based_evolution") {
            "diff"
        } else {
            "rewrite"
        },
    );
    let longest = config.count("max_code_length").unwrap_or(10_000);
    if harness.source().len() as u64 > longest {
        progress.warn(&format!(
            "the program is already over the `max_code_length` of {longest}, so no edit may lengthen it"
        ));
        settings.set("search.max_file_bytes", harness.source().len());
    }

    let features = config
        .get("database.feature_dimensions")
        .cloned()
        .unwrap_or(json!(["complexity", "diversity"]));
    let features: Vec<String> = serde_json::from_value(features).unwrap_or_default();
    settings.set("verifier.options.features", &features);
    let bins = config.get("database.feature_bins");
    let key = if bins.is_some_and(Value::is_object) {
        "feature_bins"
    } else {
        "bins"
    };
    settings.copy(&format!("search.openevolve.{key}"), bins);

    if let Some(patience) = config.number("early_stopping_patience") {
        let threshold = config.number("convergence_threshold").unwrap_or(0.001);
        if patience > 0.0 {
            settings.set("search.openevolve.patience", patience as u64);
            settings.set("search.openevolve.min_gain", threshold);
        } else {
            settings.set("search.openevolve.stop_at", threshold);
        }
        settings.set(
            "search.openevolve.stop_metric",
            config
                .text("early_stopping_metric")
                .filter(|name| *name != "combined_score"),
        );
    }

    let language = config
        .text("language")
        .unwrap_or(best::language(&harness.entry));
    let Prompts { system, edit } = Prompts::new(config, language, &features, progress)?;
    settings.set("search.prompt.system", system);
    settings.set("search.prompt.edit", edit);
    let bytes = config
        .count("prompt.max_artifact_bytes")
        .unwrap_or(20 << 10)
        .min(1 << 30);
    settings.set("search.prompt.bytes", bytes * TRACE_SHARE.1 / TRACE_SHARE.0);
    settings.set(
        "search.prompt.items",
        u8::from(
            config.is_on("prompt.include_artifacts") && config.is_on("evaluator.enable_artifacts"),
        ),
    );
    Ok(())
}

/// Says where the evaluator runs, and what it may reach.
fn evaluation(
    settings: &mut Settings,
    args: &Args,
    config: &Config,
    project: &Project,
    folder: &Path,
    progress: &dyn Progress,
) -> Result<()> {
    settings.set("verifier.options.evaluator", &project.files.entry);
    // OpenEvolve takes `.py` to mean the program's own suffix.
    settings.set(
        "verifier.options.suffix",
        config.text("file_suffix").filter(|suffix| *suffix != ".py"),
    );
    settings.set("verifier.options.score_errors", args.score_errors);
    settings.set("verifier.options.env", &args.env);
    if let Some(name) = args.env.iter().find(|name| std::env::var(name).is_err()) {
        let name = name.split('=').next().unwrap_or(name);
        return Err(Error::input(format!(
            "`--env` takes the name of a variable that is set, such as `{name}`"
        ))
        .hint(format!("run `export {name}=...`, and pass `--env {name}`")));
    }
    settings.set("sandbox.kind", args.sandbox);
    let memory = config
        .count("evaluator.memory_limit_mb")
        .map(|megabytes| megabytes.min(1 << 40) << 20);
    settings.set(
        "limits.memory",
        memory.unwrap_or(if args.sandbox == Backend::Native {
            8 << 30
        } else {
            1 << 30
        }),
    );

    let mut readable = Vec::new();
    for path in &args.read {
        readable.push(
            path.canonicalize()
                .map_err(|e| Error::unreadable(path, e))?,
        );
    }
    let is_readable = |name: &&String| {
        folder
            .join(name)
            .canonicalize()
            .is_ok_and(|path| readable.iter().any(|root| path.starts_with(root)))
    };
    let (linked, absent): (Vec<_>, Vec<_>) = project.left_out.iter().partition(is_readable);
    for name in absent {
        let path = folder.join(name);
        progress.warn(&format!(
            "`{name}` is too large to copy, or links out of its folder; if the evaluator needs it, add `--read {}`",
            path.display()
        ));
    }
    if args.sandbox == Backend::Wasm {
        return match readable.is_empty() && args.python.is_none() {
            true => Ok(()),
            false => Err(
                Error::input("`--read` and `--python` need the native sandbox")
                    .hint("leave out `--sandbox wasm`"),
            ),
        };
    }
    let links: BTreeMap<_, _> = linked
        .into_iter()
        .map(|name| (name, folder.join(name).canonicalize().ok()))
        .collect();
    settings.set("verifier.options.links", links);
    settings.set(
        "sandbox.readable",
        Some(readable).filter(|paths| !paths.is_empty()),
    );
    settings.set("sandbox.python", interpreter(args.python.as_deref())?);
    Ok(())
}

/// The Python that the user named, or that is active. A resume finds it by this path, from any shell.
fn interpreter(named: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = named.filter(|path| path.components().count() > 1) {
        return absolute(path);
    }
    let active = std::env::var_os("VIRTUAL_ENV").map(|folder| Path::new(&folder).join("bin"));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let name = named.unwrap_or(Path::new("python3"));
    let mut places = active
        .into_iter()
        .chain(std::env::split_paths(&path))
        .map(|folder| folder.join(name));
    absolute(&places.find(|place| place.is_file()).ok_or_else(|| {
        Error::input(format!("there is no `{}` on PATH", name.display()))
            .hint("pass `--python PATH`, or `--sandbox wasm`")
    })?)
}

fn file_name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}
