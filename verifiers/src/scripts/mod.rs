//! The task's own Python: `verifier.py` and `tools.py`. Each call runs in a sandbox, behind a driver.

mod prepare;
mod tools;

use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::dispatch::Kernel;
use coevo_core::service::sandbox::{Job, NoHost, Program};
use coevo_core::{Error, Harness, Limits, Result};
use serde_json::{Value, json};

pub use prepare::{Preparer, prepares};
pub use tools::{Toolbox, check_grants, check_tools};

use crate::Task;
use crate::kinds::reason;

pub const VERIFIER: &str = "verifier.py";
const DRIVER: &str = "_coevo_driver.py";

/// The task's scripts, and a driver whose `main(options, ...)` calls them.
pub struct Scripts {
    code: Arc<Harness>,
    options: Value,
}

impl Scripts {
    pub fn new(task: &Task, driver: &str) -> Self {
        let mut code = Harness::single(DRIVER, driver);
        code.files.extend(task.scripts.clone());
        code.files.insert(
            "_coevo_hooks.py".into(),
            include_str!("_coevo_hooks.py").into(),
        );
        Self {
            code: code.into(),
            options: task.verifier.options.clone().into(),
        }
    }

    pub fn call(&self, mut args: Vec<Value>) -> Program {
        args.insert(0, self.options.clone());
        Program::Call {
            code: self.code.clone(),
            function: "main".into(),
            args,
        }
    }

    /// Fails unless `file` loads and has `function`. With `positional` arguments, that must also take
    /// so many, and need no keyword beyond those `offered`.
    pub async fn check(
        &self,
        kernel: &Kernel,
        file: &str,
        function: &str,
        positional: usize,
        offered: &[&str],
        limits: Limits,
    ) -> Result<()> {
        let mut code = Harness::clone(&self.code);
        code.files
            .insert(DRIVER.into(), include_str!("check.py").into());
        let args = vec![
            json!(file.trim_end_matches(".py")),
            json!(function),
            json!(positional),
            json!(offered),
        ];
        let program = Program::Call {
            code: code.into(),
            function: "main".into(),
            args,
        };
        let outcome = kernel
            .sandbox
            .run(
                Job {
                    program,
                    limits,
                    seed: 0,
                    backend: None,
                },
                Arc::new(NoHost),
            )
            .await?;
        match (outcome.status, outcome.output.as_str()) {
            (Status::Ok, None) => Ok(()),
            (Status::Ok, Some(fault)) => Err(Error::input(format!("`{file}` {fault}"))
                .hint("docs/verifiers.md lists the functions of a task's scripts, and their parameters")),
            _ => Err(Error::input(format!("`{file}` cannot be loaded: {}", reason(&outcome))).hint(
                "mend it; if it needs packages, list them in `sandbox.packages` and set `verifier.sandbox = \"native\"`",
            )),
        }
    }
}
