//! A task: `task.toml`, its harness and its scripts, with the command line's changes applied.

mod changes;
mod file;
mod models;
pub mod templates;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use coevo_core::service::sandbox::Backend;
use coevo_core::{Error, Harness, Result, text};
use coevo_verifiers::{DataSettings, SplitSource};
use serde::{Deserialize, Serialize};
use toml::Table;

pub use changes::{Change, absolute};
pub use file::{TaskFile, explain};
pub use models::Models;

use crate::args::TaskArgs;

/// The largest `task.toml` or script.
const MAX_TEXT_BYTES: u64 = 16 << 20;

pub struct Task {
    pub snapshot: Snapshot,
    pub file: TaskFile,
}

/// All that a run keeps of its task, so that later edits to the task's folder change nothing.
/// Data outside a template is kept by path, and checked by hash.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub name: String,
    /// What relative paths in the settings start from.
    pub folder: PathBuf,
    /// The settings, as TOML.
    pub settings: String,
    pub harness: Harness,
    /// The folder's Python files other than the harness.
    pub scripts: BTreeMap<String, String>,
    /// The files of a built-in template.
    pub template: Option<Harness>,
}

impl Task {
    /// Reads the task that `args` names, and applies its changes and then `more`.
    pub fn open(args: &TaskArgs, more: Vec<Change>) -> Result<Self> {
        let path = Path::new(&args.task);
        let (folder, name, template) = if path.join("task.toml").is_file() {
            (absolute(path)?, None, None)
        } else if path.is_file() && path.file_name().is_some_and(|name| name == "task.toml") {
            (absolute(&path.with_file_name("."))?, None, None)
        } else if let Some(files) = templates::files(&args.task) {
            (
                templates::unpack(&files)?,
                Some(args.task.clone()),
                Some(files),
            )
        } else {
            return Err(missing(path));
        };
        let name = name.unwrap_or_else(|| {
            folder
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into()
        });
        let shown = if template.is_some() {
            Path::new(&name).join("task.toml")
        } else {
            shown_path(path)
        };

        let changes = [Change::all(&args.changes)?, more].concat();
        let source = read_text(&folder.join("task.toml"))?;
        let (table, file) = file::parse(&source, &shown, &changes)?;
        let harness_path = folder.join(&file.harness);
        if coevo_journal::Store::exists(&harness_path) {
            return Err(Error::input(format!(
                "`{}` is a run, not a harness",
                file.harness.display()
            ))
            .hint("name the `best` folder inside it"));
        }
        keep_answers_out(&harness_path, &folder, &file.data)?;
        let harness = Harness::read(&harness_path)?;
        let mut scripts = read_scripts(&folder, &harness_path)?;
        // The task's own harness is no script when another one stands in for it.
        if let Ok(written) = source.parse::<Table>() {
            written
                .get("harness")
                .and_then(toml::Value::as_str)
                .map(|own| scripts.remove(own));
        }
        Ok(Self {
            snapshot: Snapshot {
                name,
                folder,
                settings: table.to_string(),
                harness,
                scripts,
                template,
            },
            file,
        })
    }

    /// The task of a stored run, with `changes` applied.
    pub fn restore(mut snapshot: Snapshot, changes: &[Change]) -> Result<Self> {
        if let Some(files) = &snapshot.template {
            snapshot.folder = templates::unpack(files)?;
        }
        let (table, file) =
            file::parse(&snapshot.settings, Path::new("the run's settings"), changes)?;
        snapshot.settings = table.to_string();
        Ok(Self { snapshot, file })
    }

    /// The search of a run that has had no other budget.
    pub fn plan(&self, seed: u64) -> coevo_search::Plan {
        let (goal, settings) = (self.file.goal.clone(), self.file.search.clone());
        coevo_search::Plan {
            goal,
            initial: self.snapshot.harness.clone(),
            settings,
            seed,
            budgets: Vec::new(),
        }
    }

    /// Reads, checks and splits the data. With `whole`, every record is a validation item.
    pub fn load(
        &self,
        seed: u64,
        whole: bool,
        progress: &dyn coevo_core::service::progress::Progress,
    ) -> Result<coevo_verifiers::Loaded> {
        let task = coevo_verifiers::Task {
            folder: self.snapshot.folder.clone(),
            data: self.file.data.clone(),
            verifier: self.file.verifier.clone(),
            scripts: self.snapshot.scripts.clone(),
            grants: self.file.grants.clone(),
            limits: self.file.limits,
            feedback: self.file.search.feedback,
            seed,
            whole,
        };
        let loaded = coevo_verifiers::load(task, progress)?;
        let TaskFile {
            sandbox, verifier, ..
        } = &self.file;
        // Benchmarks whose tests share a process run their own programs, which are always native.
        let has_native_guests = [Some(sandbox.kind), sandbox.solvers, verifier.sandbox]
            .contains(&Some(Backend::Native))
            || loaded.manifest().shared_process;
        if !sandbox.packages.is_empty() && !has_native_guests {
            progress.warn("only native guests get `sandbox.packages`; set `sandbox.kind = \"native\"` to use them");
        }
        Ok(loaded)
    }
}

impl Snapshot {
    pub fn table(&self) -> Table {
        self.settings.parse().unwrap_or_default()
    }
}

/// Refuses a harness folder that holds the task's scripts or data, which guests and the policy could then read.
fn keep_answers_out(harness: &Path, folder: &Path, data: &DataSettings) -> Result<()> {
    let Some(harness) = harness
        .canonicalize()
        .ok()
        .filter(|harness| harness.is_dir())
    else {
        return Ok(());
    };
    let splits = [&data.train, &data.validation, &data.test]
        .into_iter()
        .filter_map(|split| match split {
            Some(SplitSource::File(path)) => Some(path.as_path()),
            _ => None,
        });
    let mut secrets = splits
        .chain(data.path.as_deref())
        .chain([Path::new("task.toml")]);
    match secrets.find(|path| {
        folder
            .join(path)
            .canonicalize()
            .is_ok_and(|path| path.starts_with(&harness))
    }) {
        None => Ok(()),
        Some(path) => Err(Error::input(format!(
            "the harness folder holds `{}`, so it could read the answers",
            path.display()
        ))
        .hint("move the harness's files to a folder of their own, and name that in `harness`")),
    }
}

fn shown_path(path: &Path) -> PathBuf {
    if path.is_dir() {
        path.join("task.toml")
    } else {
        path.into()
    }
}

fn missing(path: &Path) -> Error {
    let name = path.display();
    if path.exists() {
        return Error::input(format!("`{name}` is not a folder with a `task.toml`"))
            .hint("start a task with `coevo new FOLDER`, or with `coevo new FOLDER --data FILE`");
    }
    let here = fs::read_dir(".")
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.path().join("task.toml").is_file());
    let here: Vec<_> = here
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect();
    let known = here
        .iter()
        .map(String::as_str)
        .chain(templates::names().map(|name| -> &str { name }));
    Error::input(format!(
        "`{name}` is neither a folder nor a built-in template"
    ))
    .hint(text::suggest(&name.to_string(), known))
}

/// Reads a small text file that a person wrote, in UTF-8 or, after a byte-order mark, UTF-16.
pub fn read_text(path: &Path) -> Result<String> {
    let size = fs::metadata(path)
        .map_err(|e| Error::unreadable(path, e))?
        .len();
    if size > MAX_TEXT_BYTES {
        return Err(Error::input(format!(
            "`{}` is over the limit of {} MiB",
            path.display(),
            MAX_TEXT_BYTES >> 20
        ))
        .hint("keep data in a file of its own, and name it in `data.path`"));
    }
    let bytes = fs::read(path).map_err(|e| Error::unreadable(path, e))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(
            Error::input(format!("`{}` is not UTF-8 text", path.display()))
                .hint("save it as UTF-8"),
        ),
    }
}

/// Reads the Python files at the top of `folder`, other than `harness`.
pub fn read_scripts(folder: &Path, harness: &Path) -> Result<BTreeMap<String, String>> {
    let mut scripts = BTreeMap::new();
    for entry in fs::read_dir(folder).map_err(|e| Error::unreadable(folder, e))? {
        let path = entry.map_err(|e| Error::unreadable(folder, e))?.path();
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        if name.ends_with(".py") && !name.starts_with('.') && path.is_file() && path != harness {
            scripts.insert(name, read_text(&path)?);
        }
    }
    Ok(scripts)
}
