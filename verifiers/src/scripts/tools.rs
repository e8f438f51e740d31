//! One item's tools: those of the verifier's kind, and the functions of `tools.py`.

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::{Answer, HostError};
use coevo_core::dispatch::{Kernel, Tools};
use coevo_core::service::sandbox::{Answered, Halt, Job};
use coevo_core::{Error, Limits, Result, text};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Scripts;
use crate::Task;
use crate::kinds::{Case, Kind, reason};
use crate::resident::{Resident, less};
use crate::value::Fields;

const TOOLS: &str = "tools.py";

/// The granted tools that are not among the kind's `own`.
fn scripted<'a>(task: &'a Task, own: &'a [&str]) -> impl Iterator<Item = &'a String> {
    task.grants
        .tools
        .iter()
        .filter(|name| !own.contains(&name.as_str()))
}

pub fn check_grants(task: &Task, own: &[&str]) -> Result<()> {
    match scripted(task, own).next() {
        Some(name) if !task.scripts.contains_key(TOOLS) => {
            let hint = match text::nearest(name, own.iter().copied()) {
                Some(nearest) => format!("did you mean `{nearest}`?"),
                None => format!(
                    "define `{name}` in a `{TOOLS}` beside `task.toml`, or remove the grant"
                ),
            };
            Err(Error::input(format!(
                "`grants.tools` lists `{name}`, and the task has no such tool"
            ))
            .hint(hint))
        }
        _ => Ok(()),
    }
}

pub async fn check_tools(task: &Task, own: &[&str], kernel: &Kernel) -> Result<()> {
    for name in scripted(task, own) {
        Scripts::new(task, "")
            .check(kernel, TOOLS, name, 0, &[], task.limits)
            .await?;
    }
    Ok(())
}

pub struct Toolbox {
    own_names: &'static [&'static str],
    own: Option<Box<dyn Tools>>,
    case: Case,
    scripts: Scripts,
    /// `tools.py`, from the first call to the end of the item.
    resident: Mutex<Option<Resident>>,
}

impl Toolbox {
    pub async fn open(task: &Task, kind: &dyn Kind, case: &Case) -> Result<Option<Arc<dyn Tools>>> {
        if task.grants.tools.is_empty() {
            return Ok(None);
        }
        Ok(Some(Arc::new(Self {
            own_names: kind.about().tools,
            own: kind.tools(case).await?,
            case: case.clone(),
            scripts: Scripts::new(task, include_str!("serve.py")),
            resident: Mutex::default(),
        })))
    }
}

#[async_trait]
impl Tools for Toolbox {
    async fn call(&self, name: &str, args: Fields, limits: Limits) -> Result<Answered, Halt> {
        if let Some(own) = self.own.as_ref().filter(|_| self.own_names.contains(&name)) {
            return own.call(name, args, limits).await;
        }
        let mut resident = self.resident.lock().await;
        let resident = resident.get_or_insert_with(|| {
            let job = self.case.job(
                self.scripts
                    .call(vec![self.case.record.fields.clone().into()]),
            );
            Resident::start(self.case.kernel.sandbox.clone(), Job { limits, ..job })
        });
        let before = resident.used();
        let answer = match resident.ask(json!([name, args])).await? {
            Ok(mut reply) => match reply.get_mut("result").map(Value::take) {
                Some(result) => Ok(Answer::Tool(result)),
                None => Err(HostError::Failed(
                    crate::value::text(&reply["error"]).into(),
                )),
            },
            Err(outcome) => Err(HostError::Failed(format!(
                "`{TOOLS}` has stopped: {}",
                reason(&outcome)
            ))),
        };
        Ok(Answered {
            answer,
            used: less(resident.used(), before),
        })
    }
}
