//! The settings that say where a project's evaluator runs, and what it may read.
//!
//! The evaluator runs each candidate in its own process, so a candidate can read the same.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::Backend;
use coevo_core::{Error, Result};
use coevo_run::task::absolute;
use coevo_verifiers::Project;

use crate::task::{Changes, Import};

const MEBIBYTE: u64 = 1 << 20;
/// A larger `memory_limit_mb` counts as this, so that its bytes fit an integer.
const MAX_MEMORY_MB: u64 = 1 << 40;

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
    changes.set("verifier.options.env", &options.env);
    changes.set("sandbox.kind", options.sandbox);
    changes.set("limits.memory", memory_limit_mb(import) * MEBIBYTE);

    let mut readable = Vec::new();
    for path in &options.read {
        readable.push(
            path.canonicalize()
                .map_err(|e| Error::unreadable(path, e))?,
        );
    }
    let links = links(project, folder, &readable, progress);
    if options.sandbox == Backend::Wasm {
        if !readable.is_empty() || options.python.is_some() {
            return Err(
                Error::input("`--read` and `--python` need the native sandbox")
                    .hint("leave out `--sandbox wasm`"),
            );
        }
        return Ok(());
    }
    changes.set("verifier.options.links", links);
    if !readable.is_empty() {
        changes.set("sandbox.readable", readable);
    }
    changes.set("sandbox.python", interpreter(options.python.as_deref())?);
    Ok(())
}

/// Refuses a name that is no variable of this process.
fn check_variables(names: &[String]) -> Result<()> {
    let Some(unset) = names.iter().find(|name| std::env::var(name).is_err()) else {
        return Ok(());
    };
    // Someone who wrote `NAME=VALUE` should not see the value printed.
    let name = unset.split('=').next().unwrap_or(unset);
    Err(Error::input(format!(
        "`--env` takes the name of a variable that is set, such as `{name}`"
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
