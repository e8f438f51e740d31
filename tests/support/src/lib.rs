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

/// The file or folder `relative` under `../shared/data`, beside the checkout. Where it is absent,
/// the test is reported as skipped.
pub fn shared_data(relative: &str) -> Option<PathBuf> {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2)?;
    let found = checkout
        .join("../shared/data")
        .join(relative)
        .canonicalize()
        .ok();
    if found.is_none() {
        skip(format_args!("`../shared/data/{relative}` is absent"));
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
