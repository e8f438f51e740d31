//! One page for looking at runs: served by `coevo view`, and saved with its data as `report.html`.
//!
//! The page's own files are in `kernel/cli/viewer`. It reads three things, all private: a run's
//! [`overview`], a [`candidate`], and a harness's [`verdicts`]. None holds anything of a test item.

mod candidate;
mod folder;
mod head;
mod overview;
mod page;
pub mod report;
pub mod server;
mod verdicts;

use coevo_core::{Error, Result};
use serde::Serialize;
use serde_json::value::RawValue;

pub use verdicts::list_items;

/// A value that is already written as JSON, which takes a tenth of the memory of its tree.
type Json = Box<RawValue>;

fn json(value: &impl Serialize) -> Result<Json> {
    serde_json::value::to_raw_value(value)
        .map_err(|e| Error::outage(format!("cannot write JSON: {e}")))
}
