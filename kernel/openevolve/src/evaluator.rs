//! The settings that say where a project's evaluator runs, and what it may read.
//!
//! The evaluator runs each candidate in its own process, so a candidate can read the same.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::Backend;
use coevo_core::{Error, Result};
use coevo_run::task::{absolute, read_text};
use coevo_verifiers::Project;
use serde_json::{Map, Value};

use crate::inspection::Code;
use crate::task::{Changes, Import};
use crate::{editable, places};

const MEBIBYTE: u64 = 1 << 20;
/// A larger `memory_limit_mb` counts as this, so that its bytes fit an integer.
const MAX_MEMORY_MB: u64 = 1 << 40;
/// What one evaluation may ask of a model. It may score a whole data set, so these are far above a
/// harness's limits.
const MAX_CALLS: u64 = 10_000;
const MAX_TOKENS: u64 = 100_000_000;
/// The variables that say which GPUs a program may use.
const GPU_VARIABLES: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];
/// How the names of secrets end.
const SECRET_ENDINGS: [&str; 4] = ["key", "password", "secret", "token"];

/// Adds the settings for the evaluator of `project`, which was read from `folder`.
pub fn configure(
    changes: &mut Changes,
    import: &Import<'_>,
    project: &Project,
    folder: &Path,
    progress: &dyn Progress,
) -> Result<()> {
    let Import {
        options, config, ..
    } = import;
    changes.set("verifier.options.evaluator", &project.files.entry);
    // OpenEvolve takes `.py` to mean the program's own suffix.
    let suffix = config.text("file_suffix").filter(|suffix| *suffix != ".py");
    changes.set("verifier.options.suffix", suffix);
    changes.set("verifier.options.score_errors", options.score_errors);
    check_variables(&options.env)?;
    let mut variables = options.env.clone();
    if options.gpu {
        changes.set("sandbox.gpu", true);
        variables.extend(GPU_VARIABLES.map(String::from));
    }
    changes.set("verifier.options.env", variables);
    let of_file = config
        .get("evaluator.evaluator_args")
        .and_then(Value::as_object);
    if let Some(arguments) = options.evaluator_args.as_ref().or(of_file) {
        warn_of_secrets(arguments, progress);
        changes.set(
            "verifier.options.arguments",
            Value::from(arguments.clone()).to_string(),
        );
    }
    if options.evaluator_model.is_some() {
        changes.set("grants.models", ["executor"]);
        changes.set("limits.calls", MAX_CALLS);
        changes.set("limits.tokens", MAX_TOKENS);
    }
    changes.set("sandbox.kind", options.sandbox);
    changes.set("limits.memory", memory_limit_mb(import) * MEBIBYTE);

    // A checkpoint's program is a model's, so it has no say in what is readable.
    let program = read_text(&options.initial_program)?;
    let code = Code::of(&project.files, &program);
    code.warn_of_needs(options, progress);
    let mut readable = Vec::new();
    for path in &options.read {
        readable.extend(places::real_and_link(path)?);
    }
    let links = links(project, folder, &readable, progress);
    if options.sandbox == Backend::Wasm {
        let has_native_flag = !readable.is_empty()
            || options.python.is_some()
            || options.evaluator_model.is_some()
            || options.gpu;
        if has_native_flag {
            let cause =
                "`--read`, `--python`, `--evaluator-model` and `--gpu` need the native sandbox";
            return Err(Error::input(cause).hint("leave out `--sandbox wasm`"));
        }
        return Ok(());
    }
    changes.set("verifier.options.links", links);
    if let Some(path) = readable.iter().find(|path| holds_key(path, import)) {
        progress.warn(&format!(
            "candidates can read `{}`, which holds the configuration and its `api_key`; write \
             `api_key: ${{NAME}}` there, and export NAME",
            path.display()
        ));
    }

    let python = interpreter(options.python.as_deref())?;
    let modules = editable::find(&python, code.imported_packages());
    for (name, path) in &modules {
        admit_module(name, path, import, folder, &mut readable, progress);
    }
    changes.set("sandbox.python", python);
    let places = places::of(project, folder, &readable, modules)?;
    // No guest's file can have a backslash in its path, so such a project goes without its places.
    if places
        .folder
        .to_str()
        .is_some_and(|folder| !folder.contains('\\'))
    {
        changes.set("verifier.options.places", places);
    }
    if !readable.is_empty() {
        changes.set("sandbox.readable", readable);
    }
    Ok(())
}

/// Whether a key is spelt out in a configuration at or below `path`.
fn holds_key(path: &Path, import: &Import<'_>) -> bool {
    let config = import.config;
    let is_below = |file: PathBuf| file.starts_with(path);
    config.api_keys().next().is_some() && config.path.canonicalize().is_ok_and(is_below)
}

/// Adds the editable package at `path` to what is `readable`, unless the evaluator has it already.
fn admit_module(
    name: &str,
    path: &Path,
    import: &Import<'_>,
    folder: &Path,
    readable: &mut Vec<PathBuf>,
    progress: &dyn Progress,
) {
    let folder = folder.canonicalize().unwrap_or_default();
    if path.starts_with(&folder) || readable.iter().any(|root| path.starts_with(root)) {
        return;
    }
    // The evaluator has a copy of its folder, from which keys and hidden files are left out.
    let mut withheld = vec![folder];
    withheld.extend(import.config.path.canonicalize());
    readable.extend(editable::readable_parts(path, &withheld));
    progress.say(&format!(
        "The evaluator and candidates can read the package `{name}`, at {}.",
        path.display()
    ));
}

fn warn_of_secrets(arguments: &Map<String, Value>, progress: &dyn Progress) {
    for (name, value) in arguments {
        let lowercase = name.to_lowercase();
        if value.is_string()
            && SECRET_ENDINGS
                .iter()
                .any(|ending| lowercase.ends_with(ending))
        {
            progress.warn(&format!(
                "the evaluator's argument `{name}` is stored in the run and its results, and \
                 candidates can read it; if it is a secret, remove it and start a new run"
            ));
        }
    }
}

/// Refuses a name that is no variable of this process.
fn check_variables(names: &[String]) -> Result<()> {
    let Some(unset) = names.iter().find(|name| std::env::var(name).is_err()) else {
        return Ok(());
    };
    // Someone who wrote `NAME=VALUE` should not see the value printed.
    let name = unset.split('=').next().unwrap_or(unset);
    Err(Error::input(format!(
        "`--env` takes only the name of a variable, and `{name}` must be set"
    ))
    .hint(format!("run `export {name}=...`, and pass `--env {name}`")))
}

fn memory_limit_mb(import: &Import<'_>) -> u64 {
    match import.config.count("evaluator.memory_limit_mb") {
        Some(megabytes) => megabytes.min(MAX_MEMORY_MB),
        None if import.options.sandbox == Backend::Native => {
            import.defaults.config.native_memory_limit_mb
        }
        None => import.defaults.config.wasm_memory_limit_mb,
    }
}

/// The real path of each file that the project's copy lacks and that lies in a `readable` place.
/// It warns of the others.
fn links<'a>(
    project: &'a Project,
    folder: &Path,
    readable: &[PathBuf],
    progress: &dyn Progress,
) -> BTreeMap<&'a String, PathBuf> {
    let mut links = BTreeMap::new();
    for name in &project.left_out {
        let path = folder.join(name);
        if let Ok(real_path) = path.canonicalize()
            && readable.iter().any(|root| real_path.starts_with(root))
        {
            links.insert(name, real_path);
        } else {
            progress.warn(&format!(
                "`{name}` is too large to copy, or links out of its folder; if the evaluator \
                 needs it, add `--read {}`",
                path.display()
            ));
        }
    }
    links
}

/// The whole path of the Python that the user named, or else of the active one. A resume finds it
/// by that path, from any shell.
fn interpreter(named: Option<&Path>) -> Result<PathBuf> {
    let name = named.unwrap_or(Path::new("python3"));
    if name.components().count() > 1 {
        return absolute(name);
    }
    let mut folders = Vec::new();
    if let Some(environment) = std::env::var_os("VIRTUAL_ENV") {
        folders.push(Path::new(&environment).join("bin"));
    }
    folders.extend(std::env::split_paths(
        &std::env::var_os("PATH").unwrap_or_default(),
    ));
    match folders
        .iter()
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
    {
        Some(path) => absolute(&path),
        None => Err(
            Error::input(format!("there is no `{}` on PATH", name.display()))
                .hint("pass `--python PATH`, or `--sandbox wasm`"),
        ),
    }
}
