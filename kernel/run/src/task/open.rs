//! Reading a task from its folder, or from a built-in template.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use coevo_core::{Error, Harness, Result, text};
use toml::{Table, Value};

use super::secrecy::keep_answers_out;
use super::{Change, Snapshot, Task, TaskFile, absolute, corpus, file, local, templates};
use crate::recipe::{Defaults, Recipe};
use crate::warm_start::read_harness;

pub(super) const TASK_FILE: &str = "task.toml";
/// The largest `task.toml` or script.
const MAX_TEXT_BYTES: u64 = 16 << 20;

impl Task {
    /// Reads the task that `name` names, which is a folder or a template, and applies `changes`.
    pub fn open(name: &str, changes: &[Change], defaults: &Defaults) -> Result<Self> {
        let Location {
            name,
            folder,
            shown_path,
            template,
        } = Location::find(name)?;
        let source = read_text(&folder.join(TASK_FILE))?;
        let written = file::read(&source, &shown_path, changes, &defaults.executor)?;
        let file = TaskFile::resolve(&written, defaults)?;

        let harness_path = folder.join(&file.harness);
        keep_answers_out(&harness_path, &folder, &file.data)?;
        let unchanged: Table = source.parse().unwrap_or_default();
        let own_harness = unchanged.get("harness").and_then(Value::as_str);
        // A harness that takes the place of the task's own finds the files where that one does.
        let own_path = own_harness.map_or(harness_path.clone(), |path| folder.join(path));
        let corpus = corpus::locate(&file.files, &folder, &own_path)?;
        let harness = read_harness(&harness_path, &corpus.starting_from(&folder))?;
        local::check_values(&source, &shown_path, &harness)?;

        let mut scripts = read_scripts(&folder, &harness_path)?;
        // The task's own harness is no script, also when a change puts another in its place.
        if let Some(own_harness) = own_harness {
            scripts.remove(own_harness);
        }
        let snapshot = Snapshot {
            name,
            folder,
            first_folder: None,
            settings: written.to_string(),
            harness,
            corpus,
            scripts,
            template,
        };
        let recipe = Recipe::new(defaults, &file);
        Ok(Self {
            snapshot,
            recipe,
            file,
        })
    }

    /// Like [`open`](Self::open), for training: with Evo2 as the method, and with the settings of
    /// `train.set` under `changes`.
    pub fn open_for_training(name: &str, changes: &[Change], defaults: &Defaults) -> Result<Self> {
        let mut all = Self::open(name, changes, defaults)?.file.train.changes();
        all.extend_from_slice(changes);
        all.push(Change::new("search.method", "evo2"));
        // The task has opened with `changes` alone, so a new fault comes from its table.
        Self::open(name, &all, defaults).map_err(|e| e.context(format!("{name}: `train.set`")))
    }
}

/// Where a task is.
struct Location {
    name: String,
    folder: PathBuf,
    /// What errors call its `task.toml`.
    shown_path: PathBuf,
    template: Option<Harness>,
}

impl Location {
    fn find(name: &str) -> Result<Self> {
        let path = Path::new(name);
        if path.join(TASK_FILE).is_file() {
            return Self::in_folder(path, path.join(TASK_FILE));
        }
        if path.is_file() && path.ends_with(TASK_FILE) {
            return Self::in_folder(&path.with_file_name("."), path.into());
        }
        let files = templates::files(name).ok_or_else(|| not_a_task(path))?;
        Ok(Self {
            name: name.into(),
            folder: templates::unpack(&files)?,
            shown_path: path.join(TASK_FILE),
            template: Some(files),
        })
    }

    fn in_folder(folder: &Path, shown_path: PathBuf) -> Result<Self> {
        let folder = absolute(folder)?;
        let name = folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        Ok(Self {
            name,
            folder,
            shown_path,
            template: None,
        })
    }
}

fn not_a_task(path: &Path) -> Error {
    let name = path.display();
    if path.exists() {
        return Error::input(format!("`{name}` is not a folder with a `task.toml`"))
            .hint("start a task with `coevo new FOLDER`, or with `coevo new FOLDER --data FILE`");
    }
    let mut known = Vec::new();
    for entry in fs::read_dir(".").into_iter().flatten().flatten() {
        if entry.path().join(TASK_FILE).is_file() {
            known.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    known.extend(templates::names().map(String::from));
    Error::input(format!(
        "`{name}` is neither a folder nor a built-in template"
    ))
    .hint(text::suggest(
        &name.to_string(),
        known.iter().map(String::as_str),
    ))
}

/// Reads a small text file that a person wrote, in UTF-8 or, after a byte-order mark, UTF-16.
pub fn read_text(path: &Path) -> Result<String> {
    let shown = path.display();
    let size = fs::metadata(path)
        .map_err(|e| Error::unreadable(path, e))?
        .len();
    if size > MAX_TEXT_BYTES {
        return Err(Error::input(format!(
            "`{shown}` is over the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        ))
        .hint("keep data in a file of its own, and name it in `data.path`"));
    }
    let bytes = fs::read(path).map_err(|e| Error::unreadable(path, e))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        return Err(Error::input(format!("`{shown}` is not UTF-8 text")).hint("save it as UTF-8"));
    }
    Ok(text.into_owned())
}

/// Reads the Python files at the top of `folder`, other than `harness`.
fn read_scripts(folder: &Path, harness: &Path) -> Result<BTreeMap<String, String>> {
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
