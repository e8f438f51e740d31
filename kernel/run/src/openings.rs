//! The times that `eval` has scored a run's test items.
//!
//! They are noted beside the journal, which a running search may hold and an `eval` must not migrate.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::Path;

use coevo_core::{Error, Result};
use serde_json::{Value, json};

use crate::{json, replace_file};

/// The file in a run's folder that has a line for each.
pub const OPENINGS_FILE: &str = "test-openings.jsonl";

pub(crate) fn count(run: &Path) -> u64 {
    let text = fs::read_to_string(run.join(OPENINGS_FILE)).unwrap_or_default();
    text.lines().count() as u64
}

/// Notes that the `harnesses` with these hashes are about to meet the test items of `run`.
pub(crate) fn add(run: &Path, harnesses: &[String]) -> Result<()> {
    let path = run.join(OPENINGS_FILE);
    let line = format!("{}\n", json!({"harnesses": harnesses}));
    let file = OpenOptions::new().create(true).append(true).open(&path);
    file.and_then(|mut file| file.write_all(line.as_bytes()))
        .map_err(|e| Error::unwritable(&path, e))?;

    let path = run.join("result.json");
    let written = fs::read(&path).unwrap_or_default();
    if let Ok(mut result) = serde_json::from_slice::<Value>(&written)
        && let Some(openings) = result.pointer_mut("/receipt/test_openings")
    {
        *openings = openings.as_u64().unwrap_or(0).saturating_add(1).into();
        replace_file(&path, &(json::pretty(&result)? + "\n"))?;
    }
    Ok(())
}
