//! The `shell` tool, with which a harness works in its own copy of the repository.

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Answer;
use coevo_core::dispatch::Tools;
use coevo_core::service::sandbox::{Answered, Halt};
use coevo_core::{Limits, Result, text};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::OnceCell;

use super::instance::Instance;
use super::workspace::{Purpose, Workspace, Workspaces};
use crate::benchmarks::arguments;
use crate::kinds::Case;
use crate::value::ToolArguments;

/// The limits of one call.
pub const MAX_SECONDS: f64 = 300.0;
const MAX_OUTPUT_BYTES: usize = 512 << 10;

/// Files last from call to call. The working folder and variables do not.
pub struct ShellTool {
    workspaces: Arc<Workspaces>,
    case: Case,
    /// Opened by the first call.
    workspace: OnceCell<Workspace>,
}

impl ShellTool {
    pub fn new(workspaces: Arc<Workspaces>, case: Case) -> Self {
        Self {
            workspaces,
            case,
            workspace: OnceCell::new(),
        }
    }

    async fn open(&self) -> Result<Workspace> {
        let instance = Instance::new(&self.case.record.fields)?;
        let workspace = self
            .workspaces
            .open(&self.case, &instance, Purpose::Shell)
            .await?;
        workspace.forget_history(self.case.limits).await?;
        Ok(workspace)
    }
}

#[async_trait]
impl Tools for ShellTool {
    async fn call(&self, _: &str, args: ToolArguments, limits: Limits) -> Result<Answered, Halt> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            command: String,
        }
        let command = match arguments::<Arguments>(args) {
            Ok(arguments) => arguments.command,
            Err(error) => return Ok(Err(error).into()),
        };
        let limits = Limits {
            seconds: limits.seconds.min(MAX_SECONDS),
            ..self.case.limits
        };
        let workspace = self.workspace.get_or_try_init(|| self.open()).await?;
        let outcome = workspace.run_long(command, limits).await?;
        let result = json!({
            "status": outcome.status,
            "output": text::cut(&outcome.stdout, MAX_OUTPUT_BYTES),
        });
        Ok(Answered {
            answer: Ok(Answer::Tool(result)),
            used: outcome.used,
        })
    }
}
