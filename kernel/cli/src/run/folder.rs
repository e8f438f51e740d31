//! A run's folder: making it, and the results that it holds beside the journal.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use coevo_core::harness::is_relative_path;
use coevo_core::service::journal::Journal;
use coevo_core::service::trainer::{Adapter, Trainer};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Harness, Result};
use coevo_journal::Store;

use super::RunResult;
use crate::output;

#[derive(Clone)]
pub struct Folder(pub PathBuf);

/// Makes the folder `out`, or else the first free one of `runs/NAME-1`, `runs/NAME-2` and so on.
pub fn claim(out: Option<&Path>, name: &str) -> Result<Folder> {
    for number in 1_u64.. {
        let path = out.map_or_else(
            || Path::new("runs").join(format!("{name}-{number}")),
            Into::into,
        );
        let parent = path.parent().unwrap_or(&path);
        fs::create_dir_all(parent).map_err(|e| Error::unwritable(parent, e))?;
        match fs::create_dir(&path) {
            Ok(()) => return Ok(Folder(path)),
            Err(e) if e.kind() != ErrorKind::AlreadyExists => {
                return Err(Error::unwritable(&path, e));
            }
            Err(_) if out.is_none() => {}
            Err(_) => break,
        }
    }
    let path = out.unwrap_or(Path::new("runs"));
    let error = Error::input(format!("`{}` already exists", path.display()));
    Err(if Store::exists(path) {
        error.hint(format!(
            "continue that run with `coevo resume {}`, or choose another `--out`",
            path.display()
        ))
    } else {
        error.hint("choose another `--out`; `coevo resume` continues a folder that holds a run")
    })
}

impl Folder {
    /// Where the trainer keeps adapters and optimiser states for a resume.
    pub fn checkpoints(&self) -> PathBuf {
        self.0.join("checkpoints")
    }

    /// Removes a folder that this process made and that holds nothing of value.
    pub(super) fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    /// Writes `best/`, `result.json` and `report.html`.
    pub fn write_results(&self, result: &RunResult, journal: &dyn Journal) -> Result<()> {
        if !result.summary.best.sha256.is_empty() {
            let mut best = coevo_search::harness(journal, &result.summary.best.sha256)?;
            if result.record.manifest.kind == "openevolve" {
                best = crate::commands::openevolve::best::files(
                    &best,
                    result.summary.best.id,
                    journal,
                )?;
            }
            best.write(&self.draft("best"))?;
            self.publish("best")?;
        }
        output::save(&self.0.join("result.json"), &(output::json(result)? + "\n"))?;
        crate::viewer::report::save(&self.0, journal)
    }

    /// Writes what the scorer attached to a verdict of the best harness, such as a drawing.
    pub(super) fn write_artifacts(&self, verdict: Verdict) -> Result<()> {
        let mut files = verdict.artifacts;
        files.retain(|name, _| is_relative_path(name) && !name.contains('/'));
        if files.is_empty() {
            let _ = fs::remove_dir_all(self.0.join("artifacts"));
            return Ok(());
        }
        Harness {
            files,
            ..Harness::default()
        }
        .write(&self.draft("artifacts"))?;
        self.publish("artifacts")
    }

    pub(super) async fn write_adapter(
        &self,
        trainer: &dyn Trainer,
        adapter: &Adapter,
    ) -> Result<()> {
        trainer.export(adapter, &self.draft("adapter")).await?;
        self.publish("adapter")
    }

    /// An unused path at which to write the folder `name` before it replaces the old one.
    fn draft(&self, name: &str) -> PathBuf {
        let draft = self.0.join(format!(".{name}.new"));
        let _ = fs::remove_dir_all(&draft);
        draft
    }

    fn publish(&self, name: &str) -> Result<()> {
        let path = self.0.join(name);
        let _ = fs::remove_dir_all(&path);
        fs::rename(self.0.join(format!(".{name}.new")), &path)
            .map_err(|e| Error::unwritable(&path, e))
    }
}
