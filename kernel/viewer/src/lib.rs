//! One page for looking at runs. Internal to coevo.
//!
//! [`serve`] shows it live, and [`write_report`] saves it with its data as one file. The page's
//! HTML, style and scripts are in `kernel/viewer/page`.
//!
//! The page reads four kinds of JSON, each made by one module and all private: a run's `head`, its
//! `overview`, one `candidate`, and one harness's `verdicts`. None holds anything of a test item.
//! A folder of runs also has the `comparison.json` of each `coevo compare`.

mod candidate;
mod exchanges;
mod head;
mod overview;
mod page;
mod report;
mod runs;
mod server;
mod verdicts;

use coevo_core::{Error, Result};
use serde::Serialize;
use serde_json::value::RawValue;

pub use head::check_has_page;
pub use report::{Answers, Report, write_comparison_report, write_report};
pub use server::serve;

/// A value that is already written as JSON, which takes far less memory than its tree.
type Json = Box<RawValue>;

fn to_json(value: &impl Serialize) -> Result<Json> {
    serde_json::value::to_raw_value(value)
        .map_err(|e| Error::outage(format!("cannot write JSON: {e}")))
}
