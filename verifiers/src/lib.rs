//! Data, splits, task tools and scorers: the only holder of answers.
//!
//! Internal to coevo. `read` turns files into rows, `data` turns rows into records and splits, and
//! the [`TaskVerifier`] runs a harness on a record and hands what it returned to one of the `kinds`.

mod benchmarks;
mod data;
mod kinds;
mod openevolve;
mod read;
mod recipe;
mod resident;
mod scripts;
mod settings;
mod survey;
mod task_verifier;
#[cfg(test)]
mod tests;
mod value;

pub use openevolve::Project;
pub use recipe::{SEEDING_REVISION, prompts, scorer_revision};
pub use settings::{DataSettings, ScorerLimits, SplitSource, Task, VerifierSettings};
pub use survey::{Survey, survey};
pub use task_verifier::{Loaded, TaskVerifier, load};
