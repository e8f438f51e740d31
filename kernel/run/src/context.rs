//! What a front end gives the library: the machine, a progress sink, a cancel token and hooks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::gateway::Gateway;
use coevo_core::service::journal::Journal;
use coevo_core::service::progress::{Progress, Silent};
use coevo_core::service::verifier::Verifier;
use coevo_core::service::web::WebService;
use coevo_core::{Harness, Result};

use crate::recipe::Defaults;
use crate::task::{DataOptions, Task};
use crate::{Cancel, RunResult};

/// The surroundings of a call. The default is silent, and works on this machine's CPU.
#[derive(Clone)]
pub struct Context {
    pub machine: Machine,
    pub progress: Arc<dyn Progress>,
    pub cancel: Cancel,
    /// The words of the command that started this process, for the receipt.
    pub command: Vec<String>,
    /// Where items are scored, if not on this machine.
    pub cluster: Option<Arc<dyn Cluster>>,
    /// The folder through which guests' and verifiers' replies are shared with other commands.
    /// A cluster's nodes do not use it.
    pub cache: Option<PathBuf>,
    /// The scorer of a task whose `verifier.kind` is `function`.
    pub score_function: Option<Arc<dyn WebService>>,
    pub hooks: Vec<Arc<dyn Hook>>,
    /// The default settings and prompts of new runs. A stored run has its own.
    pub defaults: Defaults,
}

impl Default for Context {
    fn default() -> Self {
        Self {
            machine: Machine::default(),
            progress: Arc::new(Silent),
            cancel: Cancel::default(),
            command: Vec::new(),
            cluster: None,
            cache: None,
            score_function: None,
            hooks: Vec::new(),
            defaults: Defaults::current(),
        }
    }
}

impl Context {
    /// Moves the verifier of `scoring` to the cluster, where there is one.
    pub(crate) async fn spread(&self, scoring: Scoring<'_>) -> Result<Arc<dyn Verifier>> {
        match &self.cluster {
            Some(cluster) => cluster.spread(scoring).await,
            None => Ok(scoring.verifier),
        }
    }
}

/// How this machine does the work. Nothing here changes what a run asks of its models.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The most items in flight at once.
    pub workers: u16,
    /// Where local models run: `cpu`, `cuda[:N]` or `metal`.
    pub device: String,
}

impl Machine {
    pub const DEFAULT_WORKERS: u16 = 64;
}

impl Default for Machine {
    fn default() -> Self {
        Self {
            workers: Self::DEFAULT_WORKERS,
            device: "cpu".into(),
        }
    }
}

/// Other machines that score items. They use keys of their own.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// A verifier that scores on the cluster as `scoring.verifier` does here.
    async fn spread(&self, scoring: Scoring<'_>) -> Result<Arc<dyn Verifier>>;
}

/// What a cluster needs to score a task's items, and to store the replies that it pays for.
pub struct Scoring<'a> {
    pub verifier: Arc<dyn Verifier>,
    pub task: &'a Task,
    pub data: DataOptions,
    pub gateway: Arc<Gateway>,
    pub journal: Arc<dyn Journal>,
}

/// Lets a front end add files of its own to a run's folder.
pub trait Hook: Send + Sync {
    /// This process is about to work on the run in `folder`.
    fn began(&self, _folder: &Path) {}

    /// The files that `best/` should hold in place of the harness `best`, if they differ.
    fn best_files(
        &self,
        _best: &Harness,
        _result: &RunResult,
        _journal: &dyn Journal,
    ) -> Result<Option<Harness>> {
        Ok(None)
    }

    /// The search has stopped, and `best/` and `result.json` are written.
    fn ended(&self, _result: &RunResult, _journal: &dyn Journal) -> Result<()> {
        Ok(())
    }
}
