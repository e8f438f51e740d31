//! Runs an OpenEvolve project as it is, by turning it into a task. Internal to coevo.
//!
//! A front end fills in [`Options`], makes an [`Importer`] of them, gives the process the
//! [`variables`](Importer::variables) that the models need, and calls [`run`](Importer::run).
//!
//! | Module | Job |
//! |---|---|
//! | `yaml`, `keys`, `config` | Read and check `config.yaml` |
//! | `models` | Decide which models are asked, and which key goes to which server |
//! | `task`, `evaluator`, `prompt` | Turn the project into a task's settings |
//! | `places`, `editable` | Keep the paths around the evaluator, and find its own packages |
//! | `inspection` | Warn of what the evaluator's code needs and will not have |
//! | `defaults` | Supply what the project leaves out |
//! | `checkpoint` | Continue a run, or start from its best program |
//! | `best` | Write `best/` as OpenEvolve does |

mod best;
mod checkpoint;
mod config;
mod defaults;
mod editable;
mod evaluator;
mod importer;
mod inspection;
mod keys;
mod models;
mod places;
mod prompt;
mod task;
mod yaml;

use std::path::PathBuf;

use coevo_core::service::sandbox::Backend;
use serde_json::{Map, Value};

pub use best::BestProgram;
pub use importer::Importer;

/// A project, and how to run it. Each field is the flag of that name of `coevo openevolve`.
#[derive(Clone)]
pub struct Options {
    pub initial_program: PathBuf,
    /// The Python file that defines `evaluate(program_path)`.
    pub evaluation_file: PathBuf,
    /// OpenEvolve's YAML configuration.
    pub config: Option<PathBuf>,
    /// The run's folder, new or empty.
    pub output: Option<PathBuf>,
    /// The budget, in place of the configuration's `max_iterations`.
    pub iterations: Option<u32>,
    pub target_score: Option<f64>,
    /// A run to continue, or a checkpoint of OpenEvolve's whose best program to start from.
    pub checkpoint: Option<PathBuf>,
    /// The base URL of every model. `OPENAI_API_KEY` is sent to it.
    pub api_base: Option<String>,
    pub primary_model: Option<String>,
    pub secondary_model: Option<String>,
    /// The keyword arguments of `evaluate`, in place of the configuration's.
    pub evaluator_args: Option<Map<String, Value>>,
    /// The model that the evaluator may ask, by its name at the configuration's server.
    pub evaluator_model: Option<String>,
    /// Whether the evaluator can use the machine's GPUs.
    pub gpu: bool,
    /// Where the evaluator runs.
    pub sandbox: Backend,
    /// The evaluator's interpreter, if not the active one.
    pub python: Option<PathBuf>,
    /// The files and folders that the evaluator, and so any candidate, may read.
    pub read: Vec<PathBuf>,
    /// The names of the environment variables that they may read.
    pub env: Vec<String>,
    /// Whether a score of 0 with an `error` text is a score, and not a failure.
    pub score_errors: bool,
    /// Any model of coevo's, in place of the configuration's.
    pub policy: Option<String>,
    /// Changes to the task's settings, each of the form `section.key=value`.
    pub set: Vec<String>,
}
