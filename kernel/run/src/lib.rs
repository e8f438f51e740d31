//! Tasks and their runs, as a library. Internal to coevo.
//!
//! It reads no arguments, installs no signal handler and prints nothing. A front end describes
//! itself in a [`Context`], and calls one of these:
//!
//! | To | Call |
//! |---|---|
//! | Read a task | [`Task::open`] |
//! | Search for a better harness | [`Run::start`] |
//! | Do so on a task that is given as values | [`optimize`] |
//! | Train a policy on many tasks | [`Task::open_for_training`], then [`Run::train`] |
//! | Continue a run | [`Run::reopen`], then [`Run::resume`] |
//! | Steer a run | [`Run::hint`] and [`Run::add`], before it resumes |
//! | Compute a run again, and check it | [`replay`] |
//! | Read a run's results | [`RunResult::open`], [`UsageComparison`], [`Difference`] and [`export`] |
//! | See what a run would do | [`dry_run`], [`check`] and [`doctor`] |
//! | Score one harness, or run it once | [`evaluate`] and [`execute`] |
//! | Call a harness on new items | [`Deployment`] |

pub mod amend;
mod best_folder;
mod cache;
mod cancel;
mod check;
mod coding_agent;
mod context;
mod deploy;
mod difference;
mod doctor;
mod dry_run;
mod environment;
mod estimate;
mod evaluate;
mod execute;
pub mod export;
mod folder;
pub mod items;
mod job;
pub mod json;
mod loading;
mod moved;
mod offline;
mod openings;
mod optimize;
pub mod recipe;
mod record;
mod result;
mod run;
pub mod services;
mod steering;
pub mod task;
mod task_set;
mod tinker;
mod unanswered;
mod usage;
mod warm_start;

pub use cancel::Cancel;
pub use check::check;
pub use context::{Cluster, Context, Hook, Machine, Scoring};
pub use deploy::{Deployment, live_kernel};
pub use difference::{Difference, Moves};
pub use doctor::{Diagnosis, doctor};
pub use dry_run::{DryRun, RoleModel, dry_run};
pub use estimate::{Bill, Counts, Estimate};
pub use evaluate::{
    EvalOptions, EvalRequest, Evaluated, Mistake, Rival, Subject, Unfinished, evaluate,
};
pub use execute::{ExecOptions, Executed, execute};
pub use folder::replace_file;
pub use offline::replay;
pub use openings::OPENINGS_FILE;
pub use optimize::optimize;
pub use record::{Record, Status};
pub use result::RunResult;
pub use run::{Ending, Run};
pub use task::Task;
pub use unanswered::{Tally, UnansweredItems};
pub use usage::{UsageChange, UsageComparison};
pub use warm_start::frozen_adapter;

/// The seed of work that is given none.
pub const DEFAULT_SEED: u64 = 42;
