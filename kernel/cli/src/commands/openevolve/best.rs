//! `best/` as OpenEvolve writes it.

use std::path::Path;
use std::time::SystemTime;

use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Harness, Result};
use coevo_search::record::Candidate;
use serde_json::json;

use crate::output;

/// What OpenEvolve calls the best version of the program `entry`.
pub fn name(entry: &str) -> String {
    format!(
        "best_program.{}",
        Path::new(entry)
            .extension()
            .map_or("py".into(), |suffix| suffix.to_string_lossy())
    )
}

/// The files for `best`, which is the candidate `id`.
pub fn files(best: &Harness, id: u64, journal: &dyn Journal) -> Result<Harness> {
    let candidate = |id: u64| {
        journal
            .get::<Candidate>(&id.to_string())
            .map(Option::unwrap_or_default)
    };
    let Candidate {
        parent, metrics, ..
    } = candidate(id)?;
    let (mut generation, mut ancestor) = (0, parent);
    while let Some(id) = ancestor {
        (generation, ancestor) = (
            generation + 1,
            candidate(id)?.parent.filter(|parent| *parent < id),
        );
    }
    // Its first verdict is the one that selected it, and has the metrics that are no numbers too.
    let sha256 = best.sha256();
    let key = journal
        .keys(Verdict::KIND)?
        .into_iter()
        .find(|key| key.starts_with(&sha256))
        .unwrap_or_default();
    let reported = journal
        .get::<Verdict>(&key)?
        .and_then(|verdict| verdict.output.get("metrics").cloned());

    let name = name(&best.entry);
    let now = SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs_f64();
    let info = json!({
        "id": id.to_string(),
        "generation": generation,
        "iteration": id,
        "timestamp": now,
        "parent_id": parent.map(|id| id.to_string()),
        "metrics": reported.unwrap_or(json!(metrics)),
        "language": language(&name),
        "saved_at": now,
    });
    let mut files = Harness::single(&name, best.source());
    files
        .files
        .insert("best_program_info.json".into(), output::json(&info)? + "\n");
    Ok(files)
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
