//! The task's own Python: `verifier.py` and `tools.py`.
//!
//! Each call runs in a sandbox behind a driver, which is one of the Python files in this folder.
//! A driver's text decides how much fuel a tool costs a harness, and its line numbers can appear in
//! feedback. So an edit to one can change a verdict. Drivers also run natively, where Python may be
//! 3.9, so a union in an annotation is in quotes.

mod prepare;
mod tools;

use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::dispatch::Kernel;
use coevo_core::json::Json;
use coevo_core::service::sandbox::{Job, NoHost, Program};
use coevo_core::{Error, Harness, Limits, Result};

pub use prepare::{Preparer, prepares};
pub use tools::{Toolbox, check_grants, check_tools, tools_for};

use crate::Task;
use crate::kinds::{call, reason};

pub const VERIFIER: &str = "verifier.py";
pub const TOOLS: &str = "tools.py";
/// The name of a driver in its sandbox.
const DRIVER: &str = "_coevo_driver.py";
/// The name of the module that drivers share.
const HOOKS: &str = "_coevo_hooks.py";

/// The texts of `verifier.py` and `tools.py`, which no harness or policy sees.
pub fn hidden_texts(task: &Task) -> [Option<&String>; 2] {
    [VERIFIER, TOOLS].map(|name| task.scripts.get(name))
}

/// Whether a line of the task's `verifier.py` starts the definition of `function`.
pub fn verifier_defines(task: &Task, function: &str) -> bool {
    let start = format!("def {function}(");
    let defines = |source: &String| source.lines().any(|line| line.starts_with(&start));
    task.scripts.get(VERIFIER).is_some_and(defines)
}

/// A function that one of the task's scripts must have.
pub struct Signature<'a> {
    pub file: &'a str,
    pub function: &'a str,
    /// How many positional arguments it is called with. With 0, its parameters are not checked.
    pub positional: usize,
    /// The keyword-only parameters that it may name.
    pub keywords: &'a [&'a str],
}

/// The task's scripts, and a driver whose `main(options, ...)` calls them.
pub struct Scripts {
    code: Arc<Harness>,
    /// `[verifier.options]`.
    options: Json,
}

impl Scripts {
    pub fn new(task: &Task, driver: &str) -> Self {
        let mut code = Harness::single(DRIVER, driver);
        code.files.extend(task.scripts.clone());
        let hooks = include_str!("_coevo_hooks.py");
        code.files.insert(HOOKS.into(), hooks.into());
        Self {
            code: code.into(),
            options: Json::of(&task.verifier.options),
        }
    }

    /// The program that calls the driver with the options and `args`.
    pub fn call(&self, mut args: Vec<Json>) -> Program {
        args.insert(0, self.options.clone());
        call(self.code.clone(), "main", args)
    }

    /// Fails unless a script loads and has a function that fits `signature`.
    pub async fn check(
        &self,
        kernel: &Kernel,
        signature: Signature<'_>,
        limits: Limits,
    ) -> Result<()> {
        let file = signature.file;
        let mut code = Harness::clone(&self.code);
        let driver = include_str!("check.py");
        code.files.insert(DRIVER.into(), driver.into());
        let program = Program::Call {
            code: code.into(),
            function: "main".into(),
            args: vec![
                file.trim_end_matches(".py").into(),
                signature.function.into(),
                signature.positional.into(),
                signature.keywords.into(),
            ],
        };
        let job = Job {
            program,
            limits,
            seed: 0,
            backend: None,
        };
        let outcome = kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        if outcome.status != Status::Ok {
            let cause = format!("`{file}` cannot be loaded: {}", reason(&outcome));
            return Err(Error::input(cause).hint(
                "mend it; if it needs packages, list them in `sandbox.packages` and set \
                 `verifier.sandbox = \"native\"`",
            ));
        }
        match outcome.output.get::<String>() {
            None => Ok(()),
            Some(fault) => Err(Error::input(format!("`{file}` {fault}")).hint(
                "docs/verifiers.md lists the functions of a task's scripts, and their parameters",
            )),
        }
    }
}
