//! The sandbox: the only place where untrusted code runs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::abi::{Answer, Call, HostError, Status};
use crate::json::Json;
use crate::{Allowance, Error, Harness, Limits, Result};

#[async_trait]
pub trait Sandbox: Send + Sync {
    /// Runs `job` in a fresh instance whose only way out is `host`. Dropping the future ends the
    /// guest.
    ///
    /// Whatever the guest does is an [`Outcome`]. An error means that the machine failed.
    async fn run(&self, job: Job, host: Arc<dyn Host>) -> Result<Outcome>;

    /// The back end that runs `program` when its job names none.
    fn backend(&self, program: &Program) -> Backend;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    #[default]
    Wasm,
    Native,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub program: Program,
    pub limits: Limits,
    /// Fixes a WebAssembly guest's random numbers.
    pub seed: u64,
    /// Overrides the task's `[sandbox]` settings.
    pub backend: Option<Backend>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Program {
    /// Loads `code` and checks that it has `function`, without calling it.
    Load {
        code: Arc<Harness>,
        function: String,
    },
    /// Loads `code` and returns `function(*args)`. A harness is called as `solve(item)`, the only
    /// function that a compiled guest has. The guest can read and import the files of `code` by
    /// their relative paths.
    Call {
        code: Arc<Harness>,
        function: String,
        args: Vec<Json>,
    },
    /// Like `Call`, for an entry point of coevo's own whose `main(*args)` loads other files of
    /// `code`. Tracebacks name files from the entry point's folder.
    Driver {
        code: Arc<Harness>,
        args: Vec<Json>,
        loading: Loading,
    },
    /// Runs a program from top to bottom on standard input and output.
    Solver {
        source: String,
        language: String,
        stdin: String,
        files: BTreeMap<String, String>,
    },
    /// Runs an installed program, always natively. Only task tools and scorers make these.
    Command(Command),
}

/// What a driver will do, so that a sandbox can import the same packages ahead of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Loading {
    /// The environment variables that it sets first.
    pub variables: BTreeMap<String, String>,
    /// The Python files that it then loads.
    pub files: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Command {
    /// The program, found on the sandbox's `PATH`, and its arguments. `python` is the
    /// task's interpreter.
    pub argv: Vec<String>,
    /// Variables beyond the sandbox's own `PATH`, `HOME` and `TMPDIR`. A `PATH` here comes first.
    pub env: BTreeMap<String, String>,
    pub stdin: String,
    /// The working folder, which is writable and keeps its path. Without it, a fresh one is used.
    pub folder: Option<PathBuf>,
    /// Folders to read beyond the system's and the packages', such as a toolchain.
    pub readable: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// `Ok` for a call that returned JSON, or a solver or command that exited with 0.
    pub status: Status,
    /// What the function returned, a command's exit code, or null.
    pub output: Json,
    pub stdout: String,
    pub stderr: String,
    /// Why the status is not `Ok`, in words that a user or the policy can act on.
    pub reason: Option<String>,
    /// Fuel and time, with what solvers and tools used. A native guest's fuel is its processor
    /// time in nanoseconds.
    pub used: Allowance,
    /// Whether a command failed after a signal or a pause, and was not run again because it has a
    /// folder of its caller's. The caller may try once more in a fresh folder.
    #[serde(skip)]
    pub was_interrupted: bool,
}

impl Outcome {
    pub fn failed(status: Status, reason: impl Into<String>) -> Self {
        Self {
            status,
            output: Json::default(),
            stdout: String::new(),
            stderr: String::new(),
            reason: Some(reason.into()),
            used: Allowance::default(),
            was_interrupted: false,
        }
    }
}

/// The other side of the host ABI.
#[async_trait]
pub trait Host: Send + Sync {
    /// Answers a guest that has `left` to spend. The guest's clock stops meanwhile.
    async fn call(&self, call: Call, left: Allowance) -> Result<Answered, Halt>;

    /// Whether `call` only passes messages on. If so, the sandbox runs it on the guest's own
    /// thread, which is quicker than waking another, and its processor time counts as the guest's.
    fn only_relays(&self) -> bool {
        false
    }

    /// The roles that the guest may ask. A native guest's bridge is told them.
    fn models(&self) -> &[String] {
        &[]
    }
}

/// A host call's result, and what the sandbox must take from the guest's allowance for it.
#[derive(Clone, Debug, PartialEq)]
pub struct Answered {
    pub answer: Result<Answer, HostError>,
    pub used: Allowance,
}

impl From<Result<Answer, HostError>> for Answered {
    fn from(answer: Result<Answer, HostError>) -> Self {
        Self {
            answer,
            used: Allowance::default(),
        }
    }
}

/// A reason to end a guest during a host call. The guest cannot catch it.
#[derive(Clone, Debug, PartialEq)]
pub enum Halt {
    /// The guest ends with the status `over-budget` and this reason.
    OverBudget(String),
    /// [`Sandbox::run`] returns this error.
    Error(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// The host of solvers and tools. It grants nothing, so they cannot nest.
pub struct NoHost;

#[async_trait]
impl Host for NoHost {
    async fn call(&self, call: Call, _: Allowance) -> Result<Answered, Halt> {
        Ok(match call {
            Call::Note(_) => Ok(Answer::Note),
            Call::Request(_) => Err(no_services()),
            _ => Err(HostError::Denied(
                "host calls are open only to a harness while it solves an item".into(),
            )),
        }
        .into())
    }
}

/// The refusal of a request to a service by a guest that may make none.
pub(crate) fn no_services() -> HostError {
    HostError::Denied(
        "services are open only to the tools of `tools.py` and to `score` of `verifier.py`; call \
         the service in a tool, and grant that in `grants.tools`"
            .into(),
    )
}
