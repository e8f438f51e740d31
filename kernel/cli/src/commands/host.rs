//! `coevo host`: the kernel behind `coevo.live`. It is private, and speaks one line of JSON each
//! way.

use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use coevo_core::abi::{Call, HostError};
use coevo_core::dispatch::{Caller, GuestGrants, Kernel};
use coevo_core::markers::Markers;
use coevo_core::service::sandbox::Halt;
use coevo_core::{Error, Grants, Limits, Result, lock};
use coevo_run::services::Wiring;
use coevo_run::task::{self, Draft, Models};
use coevo_run::{Context, Deployment};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::app::App;
use crate::args::MachineArgs;
use crate::output;

#[derive(Deserialize)]
struct Line {
    id: u64,
    request: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Request {
    Setup {
        executor: Option<String>,
        settings: Box<Settings>,
    },
    Call(Box<Call>),
    Deploy(Box<Draft>),
    /// An item for the deployed harness.
    Solve(Value),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    models: Models,
    grants: Grants,
    limits: Limits,
    sandbox: coevo_sandbox::Settings,
}

struct Connection {
    settings: Settings,
    kernel: Mutex<Kernel>,
    context: Context,
}

pub async fn main(app: &App) -> Result<ExitCode> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let mut connection: Option<Arc<Connection>> = None;
    let mut deployment: Option<Arc<Deployment>> = None;
    while let Ok(Some(line)) = lines.next_line().await {
        let Line { id, request } =
            serde_json::from_str(&line).map_err(|e| Error::input(format!("not a call: {e}")))?;
        match serde_json::from_value(request) {
            Err(error) => reply(id, Err(task::explain(&error.to_string()))),
            Ok(Request::Setup { executor, settings }) => {
                let context = app.context(&MachineArgs::default());
                match Connection::open(executor.as_deref(), *settings, context) {
                    Ok(opened) => {
                        connection = Some(Arc::new(opened));
                        reply(id, Ok(Value::Null));
                    }
                    Err(error) => reply(id, Err(error)),
                }
            }
            Ok(Request::Call(call)) => {
                let Some(connection) = connection.clone() else {
                    reply(id, Err(Error::input("a call came before the set-up")));
                    continue;
                };
                tokio::spawn(async move { reply(id, connection.answer(id, *call).await) });
            }
            Ok(Request::Deploy(draft)) => {
                let opened = Deployment::open(&draft, app.context(&MachineArgs::default()));
                reply(id, opened.map(|it| describe(deployment.insert(it.into()))));
            }
            Ok(Request::Solve(item)) => {
                let deployment = deployment.clone();
                tokio::spawn(async move { reply(id, solve(deployment, id, item).await) });
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// The deployed harness's files, and the text of its entry point. A prompt loses its markers there.
fn describe(deployment: &Deployment) -> Value {
    let harness = deployment.harness();
    let markers = Markers::of(harness);
    let text = markers.remove_from(harness.source());
    let text = if harness.is_prompt() {
        text.trim()
    } else {
        harness.source()
    };
    json!({"text": text, "files": harness.files})
}

async fn solve(deployment: Option<Arc<Deployment>>, id: u64, item: Value) -> Result<Value> {
    let deployment = deployment.ok_or_else(|| Error::input("an item came before the harness"))?;
    let outcome = deployment.solve(item, id.to_string()).await?;
    Ok(json!({"status": outcome.status, "output": outcome.output, "reason": outcome.reason}))
}

fn reply(id: u64, answer: Result<Value>) {
    let line = match answer {
        Ok(answer) => json!({"id": id, "answer": answer}),
        Err(error) => json!({"id": id, "error": output::error_json(&error)}),
    };
    // With the pipe gone, the next read ends the process.
    let _ = output::print_raw(&line.to_string());
}

impl Connection {
    fn open(executor: Option<&str>, mut settings: Settings, context: Context) -> Result<Self> {
        settings.models.name_executor(executor)?;
        settings.models.validate(&settings.grants)?;
        Ok(Self {
            kernel: wire(&settings, &context)?.into(),
            settings,
            context,
        })
    }

    /// Each call has the whole of the limits to itself.
    async fn answer(&self, id: u64, call: Call) -> Result<Value> {
        let Settings { grants, limits, .. } = &self.settings;
        let grants = GuestGrants {
            caller: Caller::Harness,
            grants: grants.clone(),
            limits: *limits,
            tools: None,
            label: id.to_string(),
        };
        let host = lock(&self.kernel).host(grants);
        match host.call(call, limits.allowance()).await {
            Ok(answered) => Ok(json!(answered.answer)),
            Err(Halt::OverBudget(reason)) => Ok(json!({"Err": HostError::Invalid(reason)})),
            Err(Halt::Error(error)) => {
                // An outage closes a gateway for good, and the program may try again later.
                *lock(&self.kernel) = wire(&self.settings, &self.context)?;
                Err(error)
            }
        }
    }
}

fn wire(settings: &Settings, context: &Context) -> Result<Kernel> {
    let wiring = Wiring::without_task(&settings.models, &settings.sandbox, rand::random());
    coevo_run::live_kernel(&wiring, &settings.grants, context)
}
