//! Data, splits, task tools and scorers: the only holder of answers.
//!
//! Internal to coevo. `read` turns files into rows, `data` turns rows into records and splits, and
//! the [`TaskVerifier`] runs a harness on a record and hands what it returned to one of the `kinds`.

mod benchmarks;
mod data;
mod examiner;
mod kinds;
mod openevolve;
mod read;
mod resident;
mod scripts;
mod settings;
mod survey;
#[cfg(test)]
mod tests;
mod value;

pub use examiner::{Loaded, TaskVerifier, load};
pub use openevolve::Project;
pub use settings::{DataSettings, ScorerLimits, SplitSource, Task, VerifierSettings};
pub use survey::{Survey, survey};
