//! One item's tools: those of the verifier's kind, and the functions of `tools.py`.
//!
//! A tool sees the whole record, and what it returns or raises reaches the harness. A task opens
//! that channel on purpose when it grants the tool. The tool's fuel and time are charged to the
//! harness. They depend on the record, so the sandbox keeps them off a WebAssembly guest's clock.

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::{Answer, HostError};
use coevo_core::dispatch::{Caller, GuestGrants, Kernel, Tools};
use coevo_core::json::Json;
use coevo_core::service::sandbox::{Answered, Halt, Host, Job, Program};
use coevo_core::{Error, Grants, Limits, Result, hash, text};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Scripts, Signature, TOOLS};
use crate::Task;
use crate::kinds::{About, Case, Kind, reason};
use crate::resident::{Resident, less};
use crate::task_verifier::scorer_kernel;
use crate::value::{self, ToolArguments};

/// The granted tools that are not `built_in`, and that `tools.py` must therefore define.
fn scripted<'a>(task: &'a Task, built_in: &'a [&str]) -> impl Iterator<Item = &'a String> {
    let granted = task.grants.tools.iter();
    granted.filter(|name| !built_in.contains(&name.as_str()))
}

/// Fails if a granted tool needs a `tools.py`, and the task has none. It needs no sandbox.
pub fn check_grants(task: &Task, built_in: &[&str]) -> Result<()> {
    if task.scripts.contains_key(TOOLS) {
        return Ok(());
    }
    let Some(name) = scripted(task, built_in).next() else {
        return Ok(());
    };
    let hint = match text::nearest(name, built_in.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("define `{name}` in a `{TOOLS}` beside `task.toml`, or remove the grant"),
    };
    let cause = format!("`grants.tools` lists `{name}`, and the task has no such tool");
    Err(Error::input(cause).hint(hint))
}

/// Fails unless `tools.py` loads and defines every granted tool that is not `built_in`.
pub async fn check_tools(task: &Task, built_in: &[&str], kernel: &Kernel) -> Result<()> {
    let scripts = Scripts::new(task, "");
    for function in scripted(task, built_in) {
        let signature = Signature {
            file: TOOLS,
            function,
            positional: 0,
            keywords: &[],
        };
        scripts.check(kernel, signature, task.limits).await?;
    }
    Ok(())
}

pub struct Toolbox {
    built_in_names: &'static [&'static str],
    /// The tools of the verifier's kind.
    built_in: Option<Box<dyn Tools>>,
    scripted: ScriptedTools,
}

impl Toolbox {
    /// The tools for one item, or none where the task grants none.
    pub async fn open(task: &Task, kind: &dyn Kind, case: &Case) -> Result<Option<Arc<dyn Tools>>> {
        if task.grants.tools.is_empty() {
            return Ok(None);
        }
        let record = Json::of(&case.record.fields);
        let labels = Labels {
            seed: &case.scorer_label,
            services: case.service_label("tools"),
        };
        Ok(Some(Arc::new(Self {
            built_in_names: kind.about().tools,
            built_in: kind.tools(case).await?,
            scripted: ScriptedTools::new(task, case.kernel.clone(), record, labels),
        })))
    }
}

#[async_trait]
impl Tools for Toolbox {
    async fn call(
        &self,
        name: &str,
        args: ToolArguments,
        limits: Limits,
    ) -> Result<Answered, Halt> {
        if let Some(built_in) = &self.built_in
            && self.built_in_names.contains(&name)
        {
            return built_in.call(name, args, limits).await;
        }
        self.scripted.call(name, args, limits).await
    }
}

/// The functions of `tools.py` for a `record` that is in no data, as in a deployed harness.
pub fn tools_for(task: &Task, kernel: &Kernel, record: Json, label: &str) -> Arc<dyn Tools> {
    let labels = Labels {
        seed: &format!("{label}/tools"),
        services: label.into(),
    };
    let kernel = scorer_kernel(task, kernel);
    Arc::new(ScriptedTools::new(task, kernel, record, labels))
}

/// What names the random numbers of `tools.py`, and its requests to services.
struct Labels<'a> {
    seed: &'a str,
    services: String,
}

/// The functions of `tools.py`, for one item.
struct ScriptedTools {
    kernel: Kernel,
    program: Program,
    seed: u64,
    /// Answers their requests to the task's services.
    services: Arc<dyn Host>,
    /// The guest that runs them, from their first call to the end of the item.
    resident: Mutex<Option<Resident>>,
}

impl ScriptedTools {
    fn new(task: &Task, kernel: Kernel, record: Json, labels: Labels<'_>) -> Self {
        let services = kernel.host(GuestGrants {
            caller: Caller::Script {
                service_label: labels.services,
            },
            grants: Grants {
                models: Vec::new(),
                tools: Vec::new(),
            },
            limits: task.verifier.limits.over(About::default().limits),
            tools: None,
            label: labels.seed.into(),
        });
        Self {
            program: Scripts::new(task, include_str!("serve.py")).call(vec![record]),
            seed: hash::seed(kernel.seed, labels.seed),
            kernel,
            services,
            resident: Mutex::default(),
        }
    }

    /// Starts `tools.py`, within what the harness has left of its own limits.
    fn start(&self, limits: Limits) -> Resident {
        let job = Job {
            program: self.program.clone(),
            limits,
            seed: self.seed,
            backend: None,
        };
        Resident::with_services(self.kernel.sandbox.clone(), job, self.services.clone())
    }
}

#[async_trait]
impl Tools for ScriptedTools {
    async fn call(
        &self,
        name: &str,
        args: ToolArguments,
        limits: Limits,
    ) -> Result<Answered, Halt> {
        let mut resident = self.resident.lock().await;
        let resident = resident.get_or_insert_with(|| self.start(limits));
        let used_before = resident.used();
        let answer = match resident.ask(json!([name, args])).await? {
            Ok(reply) => read_reply(reply),
            Err(outcome) => Err(HostError::Failed(format!(
                "`{TOOLS}` has stopped: {}",
                reason(&outcome)
            ))),
        };
        Ok(Answered {
            answer,
            used: less(resident.used(), used_before),
        })
    }
}

/// Reads a reply of `serve.py`, which holds a `result` or an `error`.
fn read_reply(mut reply: Value) -> Result<Answer, HostError> {
    match reply.get_mut("result") {
        Some(result) => Ok(Answer::Tool(result.take())),
        None => Err(HostError::Failed(value::text(&reply["error"]).into())),
    }
}
