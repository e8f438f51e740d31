//! A task that a program describes in values, written out as an ordinary task's folder.
//!
//! What the draft leaves out is guessed from its data, as `coevo new` does.

use std::fs;
use std::path::{Path, PathBuf};

use coevo_core::service::progress::Silent;
use coevo_core::{Error, Result};
use coevo_journal::Store;
use coevo_verifiers::FUNCTION_KIND;
use serde::Deserialize;
use toml::{Table, Value};

use super::guess::guess_fields;
use super::open::TASK_FILE;
use super::starter::SplitSizes;
use super::{Change, DataOptions, Task, corpus, read_text};
use crate::{Context, DEFAULT_SEED, Record};

#[derive(Deserialize)]
pub struct Draft {
    /// The start of the name of its run's folder.
    pub name: String,
    pub harness: Given,
    /// A deployed harness has none.
    pub data: Option<Given>,
    /// The file to take as `tools.py`.
    pub tools: Option<PathBuf>,
    /// Keys of `task.toml`. Their paths start from the current folder.
    pub settings: Table,
}

/// Something that is on the disk already, or that is to be a file of the task.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Given {
    Path(PathBuf),
    File { name: String, text: String },
}

impl Given {
    /// The change that makes this the setting `key` of the task in `folder`.
    fn place(&self, key: &str, folder: &Path) -> Result<Change> {
        match self {
            Self::Path(path) => Change::path(key, path),
            Self::File { name, text } => {
                write(&folder.join(name), text)?;
                Ok(Change::new(key, name.as_str()))
            }
        }
    }
}

impl Draft {
    /// The changes that lay its settings over `earlier`, with their paths starting from the root.
    pub(crate) fn changes_to(&self, earlier: &Table) -> Vec<Change> {
        let mut settings = self.settings.clone();
        Change::anchor_all(&mut settings, "", Path::new(""));
        Change::between(earlier, &settings)
    }

    /// Writes the task into `folder`, and opens it.
    pub fn write(&self, folder: &Path, context: &Context) -> Result<Task> {
        self.write_over(Table::new(), folder, context)
    }

    /// Like [`write`](Self::write), with `settings` for whatever the draft leaves out.
    pub(crate) fn write_over(
        &self,
        mut settings: Table,
        folder: &Path,
        context: &Context,
    ) -> Result<Task> {
        fs::create_dir_all(folder).map_err(|e| Error::unwritable(folder, e))?;
        let earlier_run = self.earlier_run(context)?;
        if let Some(run) = earlier_run.as_ref().filter(|_| settings.is_empty()) {
            settings = surroundings(run);
        }
        for change in self.changes_to(&settings) {
            change.apply(&mut settings)?;
        }
        if let Some(run) = &earlier_run {
            keep_names_of_files(run, &mut settings);
            for (name, text) in &run.snapshot.scripts {
                write(&folder.join(name), text)?;
            }
        }
        self.harness
            .place("harness", folder)?
            .apply(&mut settings)?;
        if let Some(tools) = &self.tools {
            write(&folder.join("tools.py"), &read_text(tools)?)?;
        }
        if let Some(data) = &self.data {
            data.place("data.path", folder)?.apply(&mut settings)?;
            guess_fields(&mut settings, folder, context)?;
            // Without the right answers of training items, a policy can only guess why an output
            // was wrong.
            set_unless_given(&mut settings, "search.feedback", "answers")?;
        }
        set_unless_given(&mut settings, "goal", "Get the best score on each item.")?;
        set_unless_given(&mut settings, "verifier.kind", FUNCTION_KIND)?;

        let task = self.open(&settings, folder, context)?;
        // A program's own code uses that program's packages.
        if task.snapshot.harness.entry.ends_with(".py") && earlier_run.is_none() {
            set_unless_given(&mut settings, "sandbox.kind", "native")?;
        }
        if self.data.is_some() {
            bound_splits(&mut settings, &task)?;
        }
        self.open(&settings, folder, context)
    }

    /// The task of the run that is given as the harness, if one is.
    fn earlier_run(&self, context: &Context) -> Result<Option<Task>> {
        match &self.harness {
            Given::Path(run) if Store::exists(run) => {
                let record = Record::load_in(run, &Store::read_only(run)?)?;
                record.task(&[], &context.defaults).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn open(&self, settings: &Table, folder: &Path, context: &Context) -> Result<Task> {
        // The user wrote no file, so a fault in a setting must not be reported by its line.
        super::file::check_table(settings)?;
        write(&folder.join(TASK_FILE), &settings.to_string())?;
        let mut task = Task::open(&folder.to_string_lossy(), &[], &context.defaults)?;
        task.snapshot.name = self.name.clone();
        Ok(task)
    }
}

/// The settings of `run` that its harness needs in order to work.
fn surroundings(run: &Task) -> Table {
    let mut settings = run.snapshot.table();
    let needed = ["grants", "limits", "models", "sandbox", "services"];
    settings.retain(|key, _| needed.contains(&key));
    if let Some(Value::Table(models)) = settings.get_mut("models") {
        models.retain(|role, _| run.file.grants.models.iter().any(|it| it == role));
    }
    Change::anchor_all(&mut settings, "", &run.snapshot.folder);
    let paths = run.corpus().0.into_values();
    let paths: Vec<String> = paths.map(|it| it.to_string_lossy().into()).collect();
    if !paths.is_empty() {
        settings.insert("files".into(), paths.into());
    }
    settings
}

/// Gives each of the `files` that `run` had too the name by which its harness knows it.
fn keep_names_of_files(run: &Task, settings: &mut Table) {
    let Some(Value::Array(listed)) = settings.get_mut("files") else {
        return;
    };
    for (name, path) in run.corpus().0 {
        let real_path = path.canonicalize().ok();
        let is_same =
            |it: &&mut Value| it.as_str().map(fs::canonicalize).and_then(Result::ok) == real_path;
        if let Some(entry) = listed.iter_mut().find(is_same) {
            *entry = corpus::named(&path, &name).into();
        }
    }
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).map_err(|e| Error::unwritable(path, e))
}

/// The value of the dotted `key`.
pub(super) fn given<'a>(settings: &'a Table, key: &str) -> Option<&'a Value> {
    match key.split_once('.') {
        Some((section, rest)) => given(settings.get(section)?.as_table()?, rest),
        None => settings.get(key),
    }
}

pub(super) fn set_unless_given(
    settings: &mut Table,
    key: &str,
    value: impl Into<Value>,
) -> Result<()> {
    if given(settings, key).is_some() {
        return Ok(());
    }
    Change::new(key, value).apply(settings)
}

/// Gives the splits of large data sizes that keep a run cheap, unless the settings have their own.
fn bound_splits(settings: &mut Table, task: &Task) -> Result<()> {
    let data = &task.file.data;
    if data.train.is_some() || data.validation.is_some() || data.test.is_some() {
        return Ok(());
    }
    // Data that is too small to split can still be scored whole.
    let Ok(loaded) = task.load(DataOptions::split(DEFAULT_SEED), &Silent) else {
        return Ok(());
    };
    let splits = loaded.manifest().splits.values();
    let Some(sizes) = SplitSizes::bounded(splits.map(|split| split.records()).sum()) else {
        return Ok(());
    };
    set_unless_given(settings, "data.train", sizes.train as i64)?;
    set_unless_given(settings, "data.validation", sizes.validation as i64)?;
    set_unless_given(settings, "data.test", sizes.test as i64)
}
