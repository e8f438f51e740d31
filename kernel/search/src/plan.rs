//! What a search is given: a plan that fixes its course, and the services that it works with.

use std::path::PathBuf;
use std::sync::Arc;

use coevo_core::dispatch::Kernel;
use coevo_core::evaluate::Evaluator;
use coevo_core::gateway::Gateway;
use coevo_core::recipe::{Prompts, Revisions};
use coevo_core::service::journal::Journal;
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::Trainer;
use coevo_core::{Error, Harness, Limits, Result};
use serde::{Deserialize, Serialize};

use crate::{EDIT_PARSER_REVISION, PROMPTING_REVISION, Settings};

#[derive(Clone)]
pub struct Services {
    pub gateway: Arc<Gateway>,
    pub evaluator: Arc<Evaluator>,
    pub journal: Arc<dyn Journal>,
    /// Set when the policy is one local model. An offline search needs it to be set as it was in
    /// the run, and never calls it.
    pub trainer: Option<Arc<dyn Trainer>>,
    /// Set where `search.proposer` is `command`, unless the search is offline.
    pub coding_agent: Option<CodingAgent>,
    pub progress: Arc<dyn Progress>,
}

/// The program of `search.command.run`, and where it runs.
#[derive(Clone)]
pub struct CodingAgent {
    /// Its sandbox is native, can read the program, and has none of the task's files.
    pub kernel: Kernel,
    pub program: PathBuf,
    /// Folders for the front of its `PATH`, such as that of its interpreter.
    pub path: Vec<PathBuf>,
}

/// Everything but the models' replies that decides the course of a search.
#[derive(Clone, Debug)]
pub struct Plan {
    pub goal: String,
    pub initial: Harness,
    pub settings: Settings,
    pub seed: u64,
    /// Every budget that the run has had, oldest first. Empty stands for `settings.budget` alone.
    pub budgets: Vec<u64>,
    /// The texts that the run began with. A new run takes them from [`prompts`](crate::prompts).
    pub prompts: Prompts,
    pub revisions: Revisions,
    pub local_sampling: LocalSampling,
    /// What a harness of this task can use, in words for a policy.
    pub environment: String,
    /// The limits of one item.
    pub limits: Limits,
    pub steering: Steering,
}

/// What the user gave a run when resuming it, oldest first. The search notes in its journal where
/// each took effect, so the lists may only grow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steering {
    /// Advice for later proposals.
    pub hints: Vec<String>,
    /// Harnesses to score as candidates.
    pub added: Vec<Harness>,
}

impl Plan {
    /// Refuses settings that cannot work, and revisions that this release does not have.
    pub(crate) fn validate(&self) -> Result<()> {
        self.settings.validate(&self.initial)?;
        require_revision(
            &format!("the method `{}`", self.settings.method),
            self.revisions.method,
            self.settings.method_revision(),
        )?;
        require_revision("prompting", self.revisions.prompting, PROMPTING_REVISION)?;
        require_revision(
            "the edit parser",
            self.revisions.edit_parser,
            EDIT_PARSER_REVISION,
        )
    }
}

fn require_revision(part: &str, wanted: u32, newest: u32) -> Result<()> {
    if (1..=newest).contains(&wanted) {
        return Ok(());
    }
    Err(Error::input(format!(
        "the run needs revision {wanted} of {part}, and the newest in this coevo is {newest}"
    ))
    .hint("use the version of coevo that began the run, or a later one"))
}

/// How a local model samples where its own settings are silent. Left to itself it would be greedy,
/// and every sample of a group would be the same.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LocalSampling {
    pub temperature: f64,
    pub top_p: f64,
    pub max_tokens: u32,
}

impl Default for LocalSampling {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            top_p: 0.95,
            max_tokens: 1536,
        }
    }
}
