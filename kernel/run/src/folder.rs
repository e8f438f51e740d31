//! A run's folder: making it, and the results that it holds beside the journal.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use coevo_core::harness::is_relative_path;
use coevo_core::service::journal::Journal;
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::{Adapter, Trainer};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Harness, Result};
use coevo_journal::Store;

use crate::best_folder::BestFolder;
use crate::{Context, RunResult, json};

#[derive(Clone)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    /// Makes the folder `out`, or else the first free `runs/TASK-N`.
    pub fn create(out: Option<&Path>, task_name: &str) -> Result<Self> {
        if let Some(out) = out {
            return if create_new(out)? {
                Ok(Self::at(out))
            } else {
                Err(already_exists(out))
            };
        }
        let mut number = 1_u64;
        loop {
            let path = Path::new("runs").join(format!("{task_name}-{number}"));
            if create_new(&path)? {
                return Ok(Self(path));
            }
            number += 1;
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Where the trainer keeps adapters and optimiser states for a resume.
    pub fn checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints")
    }

    /// Removes a folder that this process made and that holds nothing of value.
    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    /// Writes `best/` and `result.json`, and lets the hooks of `context` add to them.
    pub fn write_results(
        &self,
        result: &RunResult,
        journal: &dyn Journal,
        context: &Context,
    ) -> Result<()> {
        let hooks = &context.hooks;
        let has_begun = !result.summary.best.sha256.is_empty();
        if has_begun {
            let best = BestFolder {
                result,
                journal,
                hooks,
            };
            self.write_best(&best, &*context.progress)?;
        }
        replace_file(&self.0.join("result.json"), &(json::pretty(result)? + "\n"))?;
        hooks
            .iter()
            .try_for_each(|hook| hook.ended(result, journal))
    }

    /// Writes `best/`. What a person has changed there stays, or is moved aside for a new winner.
    fn write_best(&self, best: &BestFolder<'_>, progress: &dyn Progress) -> Result<()> {
        let path = self.0.join("best");
        let shown = path.display();
        if best.is_edited()? {
            if best.has_same_winner() {
                progress.warn(&format!(
                    "`{shown}` has been edited, and is left as it is; the scores are those of the \
                     unedited harness, and `coevo resume --add {shown}` scores yours"
                ));
                return Ok(());
            }
            let mut names = (1..).map(|number| self.0.join(format!("best-edited-{number}")));
            let aside = names
                .find(|it| it.symlink_metadata().is_err())
                .unwrap_or_default();
            fs::rename(&path, &aside).map_err(|e| Error::unwritable(&aside, e))?;
            progress.warn(&format!(
                "the run has a new best harness, so your edited `{shown}` is now `{}`",
                aside.display()
            ));
        }
        let harness = coevo_search::harness(best.journal, &best.result.summary.best.sha256)?;
        best.files_of(&harness)?.write(&self.empty_draft("best"))?;
        self.publish("best")
    }

    /// Writes what the scorer attached to a verdict of the best harness, such as a drawing.
    pub fn write_artifacts(&self, verdict: Verdict) -> Result<()> {
        let mut files = verdict.artifacts;
        files.retain(|name, _| is_relative_path(name) && !name.contains('/'));
        if files.is_empty() {
            // An earlier best harness may have left some.
            let _ = fs::remove_dir_all(self.0.join("artifacts"));
            return Ok(());
        }
        let artifacts = Harness {
            files,
            ..Harness::default()
        };
        artifacts.write(&self.empty_draft("artifacts"))?;
        self.publish("artifacts")
    }

    pub async fn write_adapter(&self, trainer: &dyn Trainer, adapter: &Adapter) -> Result<()> {
        trainer
            .export(adapter, &self.empty_draft("adapter"))
            .await?;
        self.publish("adapter")
    }

    /// Where the folder `name` is written before it replaces the old one.
    fn draft(&self, name: &str) -> PathBuf {
        self.0.join(format!(".{name}.new"))
    }

    /// The draft of `name`, cleared of what a killed process left there.
    fn empty_draft(&self, name: &str) -> PathBuf {
        let draft = self.draft(name);
        let _ = fs::remove_dir_all(&draft);
        draft
    }

    fn publish(&self, name: &str) -> Result<()> {
        let path = self.0.join(name);
        let _ = fs::remove_dir_all(&path);
        fs::rename(self.draft(name), &path).map_err(|e| Error::unwritable(&path, e))
    }
}

/// Makes the folder `path` and those above it. The answer is `false` if it was there already.
fn create_new(path: &Path) -> Result<bool> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map_err(|e| Error::unwritable(parent, e))?;
    match fs::create_dir(path) {
        Ok(()) => Ok(true),
        Err(e) if e.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(e) => Err(Error::unwritable(path, e)),
    }
}

fn already_exists(path: &Path) -> Error {
    let shown = path.display();
    let hint = if Store::exists(path) {
        format!("continue that run with `coevo resume {shown}`, or choose another `--out`")
    } else {
        "choose another `--out`; `coevo resume` continues a folder that holds a run".into()
    };
    Error::input(format!("`{shown}` already exists")).hint(hint)
}

/// Replaces the file at `path` in one step, so that a reader never sees half of it.
pub fn replace_file(path: &Path, text: &str) -> Result<()> {
    let draft = path.with_added_extension("new");
    let replaced = fs::write(&draft, text).and_then(|()| fs::rename(&draft, path));
    if replaced.is_err() {
        let _ = fs::remove_file(&draft);
    }
    replaced.map_err(|e| Error::unwritable(path, e))
}
