//! `coevo host`: the kernel behind `coevo.live`. It is private, and speaks one line of JSON each
//! way.

use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use coevo_core::abi::{Call, HostError};
use coevo_core::dispatch::{GuestGrants, Kernel};
use coevo_core::service::journal::Journal;
use coevo_core::service::sandbox::Halt;
use coevo_core::{Error, Grants, Limits, Result, lock};
use coevo_run::Context;
use coevo_run::services::{Services, Wiring};
use coevo_run::task::{self, Models};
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
    Call(Call),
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

/// Stores nothing, so a long-lived program gets fresh replies and does not grow.
struct NoJournal;

impl Journal for NoJournal {
    fn read(&self, _: &str, _: &str) -> Result<Option<Value>> {
        Ok(None)
    }

    fn write(&self, _: &str, _: &str, _: Value) -> Result<()> {
        Ok(())
    }

    fn keys(&self, _: &str) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

pub async fn main(app: &App) -> Result<ExitCode> {
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let mut connection: Option<Arc<Connection>> = None;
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
                tokio::spawn(async move { reply(id, connection.answer(id, call).await) });
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn reply(id: u64, answer: Result<Value>) {
    let line = match answer {
        Ok(answer) => json!({"id": id, "answer": answer}),
        Err(error) => json!({"id": id, "error": error.to_string()}),
    };
    // With the pipe gone, the next read ends the process.
    let _ = output::print_raw(&line.to_string());
}

impl Connection {
    fn open(executor: Option<&str>, mut settings: Settings, context: Context) -> Result<Self> {
        settings.models.name_executor(executor)?;
        settings.models.validate()?;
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
    let services = Services::wire(&wiring, Arc::new(NoJournal), context)?;
    let roles: Vec<_> = settings.grants.models.iter().map(String::as_str).collect();
    services.check_keys(&roles)?;
    Ok(services.kernel)
}
