//! `best/` as OpenEvolve writes it: the best program, and a JSON file about it.

use std::path::Path;
use std::time::SystemTime;

use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Harness, Result};
use coevo_run::{Hook, RunResult};
use coevo_search::record::Candidate;
use serde_json::{Value, json};

/// Gives `best/` OpenEvolve's files, in the runs that an OpenEvolve evaluator scores.
pub struct BestProgram;

impl Hook for BestProgram {
    fn best_files(
        &self,
        best: &Harness,
        result: &RunResult,
        journal: &dyn Journal,
    ) -> Result<Option<Harness>> {
        if result.record.manifest.kind != "openevolve" {
            return Ok(None);
        }
        let info = program_info(best, result.summary.best.id, journal)?;
        let info = coevo_run::json::pretty(&info)? + "\n";
        let mut files = Harness::single(&program_name(&best.entry), best.source());
        files.files.insert("best_program_info.json".into(), info);
        Ok(Some(files))
    }
}

/// What OpenEvolve calls the best version of the program `entry`.
pub fn program_name(entry: &str) -> String {
    match Path::new(entry).extension() {
        Some(suffix) => format!("best_program.{}", suffix.to_string_lossy()),
        None => "best_program.py".into(),
    }
}

/// The language of the file `name`, as a code fence names it.
pub fn language(name: &str) -> &str {
    match name.rsplit_once('.') {
        Some((_, "py")) | None => "python",
        Some((_, "rs")) => "rust",
        Some((_, "js")) => "javascript",
        Some((_, "txt")) => "text",
        Some((_, suffix)) => suffix,
    }
}

/// The content of `best_program_info.json` for `best`, which is the candidate `id`.
fn program_info(best: &Harness, id: u64, journal: &dyn Journal) -> Result<Value> {
    let candidate = read_candidate(journal, id)?;
    let metrics = reported_metrics(best, journal)?.unwrap_or(json!(candidate.metrics));
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64();
    Ok(json!({
        "id": id.to_string(),
        "generation": count_ancestors(&candidate, journal)?,
        "iteration": id,
        "timestamp": now,
        "parent_id": candidate.parent.map(|id| id.to_string()),
        "metrics": metrics,
        "language": language(&program_name(&best.entry)),
        "saved_at": now,
    }))
}

fn read_candidate(journal: &dyn Journal, id: u64) -> Result<Candidate> {
    Ok(journal.get(&id.to_string())?.unwrap_or_default())
}

fn count_ancestors(candidate: &Candidate, journal: &dyn Journal) -> Result<u64> {
    let mut count = 0;
    let mut ancestor = candidate.parent;
    while let Some(id) = ancestor {
        count += 1;
        // A parent comes before its child. Checking that ends the walk even in a damaged journal.
        ancestor = read_candidate(journal, id)?
            .parent
            .filter(|parent| *parent < id);
    }
    Ok(count)
}

/// The metrics in the first verdict of `best`, which is the one that selected it. Unlike a
/// candidate's own, they include those that are not numbers.
fn reported_metrics(best: &Harness, journal: &dyn Journal) -> Result<Option<Value>> {
    let sha256 = best.sha256();
    let keys = journal.keys(Verdict::KIND)?;
    let Some(key) = keys.iter().find(|key| key.starts_with(&sha256)) else {
        return Ok(None);
    };
    let verdict = journal.get::<Verdict>(key)?;
    Ok(verdict.and_then(|verdict| verdict.output.to_value().get("metrics").cloned()))
}
