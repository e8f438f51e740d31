//! What coevo's tests share: scripted servers, real benchmark records, and a way to skip.
//!
//! Internal to coevo.

mod answer;
mod server;
pub mod stored_runs;
mod vendors;
mod web;

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};

pub use answer::Answer;
pub use server::{Request, Server};
pub use vendors::Vendor;
pub use web::{WebRequest, WebServer};

/// The variable that names the folder of real benchmark records. See `docs/testing.md`.
const DATA_VARIABLE: &str = "COEVO_TEST_DATA";

/// Returns the file or folder `relative` under `$COEVO_TEST_DATA`. If the variable is not set or
/// the path does not exist, reports the current test as skipped and returns `None`.
pub fn real_data(relative: &str) -> Option<PathBuf> {
    let Some(folder) = std::env::var_os(DATA_VARIABLE).filter(|folder| !folder.is_empty()) else {
        skip(format_args!("{DATA_VARIABLE} is not set"));
        return None;
    };
    // Cargo runs each crate's tests in the crate's own folder, so a relative value is taken from
    // the root of the checkout.
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let found = checkout.join(folder).join(relative).canonicalize().ok();
    if found.is_none() {
        skip(format_args!("`${DATA_VARIABLE}/{relative}` is absent"));
    }
    found
}

/// Reports that the current test, or a part of it, was skipped.
///
/// Rust counts a test that returns early as passed. `tests/run` collects these lines and lists them
/// at its end, and the macOS workflow looks for one, so their form must stay.
pub fn skip(reason: impl Display) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("unnamed");
    let reason = reason.to_string().replace('\n', " ");
    // The test harness would capture `eprintln!`. One write also keeps the line in one piece.
    let _ = std::io::stderr().write_all(format!("SKIPPED {test}: {reason}\n").as_bytes());
}
