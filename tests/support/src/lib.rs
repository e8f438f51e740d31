//! What coevo's tests share: a scripted model server, and the way to optional data.
//!
//! Internal to coevo.

mod answer;
mod server;

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};

pub use answer::Answer;
pub use server::{Request, Server};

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

/// Says that the current test was skipped, and why.
pub fn skip(reason: impl Display) {
    let line = format!(
        "SKIPPED {}: {reason}\n",
        std::thread::current().name().unwrap_or("a test")
    );
    // The test harness captures `eprintln!`, but not the handle.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
