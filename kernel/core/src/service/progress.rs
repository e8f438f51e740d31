//! How services tell the user what is happening. None of them prints.

use serde_json::Value;

use crate::spend::Spend;

pub trait Progress: Send + Sync {
    /// Moves the bar named `label`, which appears on first use and goes when `done` reaches
    /// `total`.
    fn bar(&self, label: &str, done: u64, total: u64);
    /// Replaces the one-line state of the search, such as its best score.
    fn status(&self, text: &str);
    /// Prints a line.
    fn say(&self, text: &str);
    /// Prints a warning, once for each distinct text.
    fn warn(&self, text: &str);
    /// Replaces the figures of what each role has spent.
    fn spend(&self, _spend: &Spend) {}
    /// Tells of a record that the search has just added to its journal, such as a candidate.
    fn recorded(&self, _kind: &str, _record: &dyn Fn() -> Value) {}
}

/// Shows nothing.
pub struct Silent;

impl Progress for Silent {
    fn bar(&self, _: &str, _: u64, _: u64) {}
    fn status(&self, _: &str) {}
    fn say(&self, _: &str) {}
    fn warn(&self, _: &str) {}
}
