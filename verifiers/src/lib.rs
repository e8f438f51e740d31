//! Data, splits, task tools and scorers. This crate is internal to coevo, and alone holds answers.
//!
//! `read` turns files into rows, and `data` turns rows into records and splits. The
//! [`TaskVerifier`] runs a harness on a record, and hands what it returned to one of the `kinds`.
//!
//! To check that answers stay secret, read these in order:
//!
//! 1. `data/records.rs`: which fields of a record are its inputs. `data/choices.rs` may add one.
//! 2. `seeding.rs`: what a guest's random numbers are made from.
//! 3. `task_verifier.rs`, and `Kind::run` in `kinds/mod.rs`: what a guest and a policy are given.
//! 4. `scripts/tools.rs` and `resident.rs`: how a guest reaches the tools, which see every field.
//!
//! [`Loaded::example`] gives an item's answer too. It is for people, and no search can call it.

// The tests' tables are long `json!` values.
#![cfg_attr(test, recursion_limit = "512")]

mod aggregate;
mod baseline;
mod benchmarks;
mod data;
mod fields;
mod interface;
mod kinds;
mod loaded;
mod openevolve;
mod read;
mod recipe;
mod references;
mod reply;
mod resident;
mod scripts;
mod seeding;
mod settings;
mod survey;
mod task_verifier;
#[cfg(test)]
mod tests;
mod value;

pub use benchmarks::is_benchmark;
pub use data::{field_values, is_conversation};
pub use interface::{Field, Interface, ToolDescription};
pub use kinds::function::KIND as FUNCTION_KIND;
pub use loaded::{Example, Loaded, load};
pub use openevolve::{Places, Project};
pub use recipe::{READING_REVISION, SEEDING_REVISION, prompts, scorer_revision};
pub use scripts::tools_for;
pub use settings::{
    AcceptedValues, AnswerFields, DataSettings, ScorerLimits, SplitSource, Task, VerifierSettings,
};
pub use survey::{Known, ReplyForm, Survey, shared_fields, survey};
pub use task_verifier::TaskVerifier;
pub use value::same_name;
