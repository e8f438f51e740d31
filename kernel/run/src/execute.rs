//! Running one guest once, with no task.

use std::path::PathBuf;
use std::sync::Arc;

use coevo_core::dispatch::{Caller, Event, GuestGrants};
use coevo_core::service::journal::Scratch;
use coevo_core::service::sandbox::{Backend, Outcome, Program};
use coevo_core::{Error, Grants, Harness, Limits, Result};
use serde_json::Value;

use crate::Context;
use crate::services::{Services, Wiring};
use crate::task::Models;

pub struct ExecOptions {
    /// A Python file, a harness folder, or a compiled component.
    pub harness: PathBuf,
    /// The argument of `solve`.
    pub item: Value,
    pub limits: Limits,
    pub backend: Backend,
    /// The model that the guest calls, if not the default one.
    pub executor: Option<String>,
    pub seed: u64,
}

pub struct Executed {
    pub outcome: Outcome,
    /// The guest's host calls.
    pub trace: Vec<Event>,
}

pub async fn execute(options: ExecOptions, context: &Context) -> Result<Executed> {
    if options.harness.join("task.toml").is_file() {
        let path = options.harness.display();
        return Err(Error::input(format!("`{path}` is a task, not a harness"))
            .hint("name its harness, or use `coevo eval` to run it with the task's settings"));
    }
    let code = Arc::new(Harness::read(&options.harness)?);
    let mut models = Models::default();
    models.name_executor(options.executor.as_deref())?;
    let sandbox = coevo_sandbox::Settings {
        kind: options.backend,
        ..Default::default()
    };
    let wiring = Wiring::without_task(&models, &sandbox, options.seed);
    let kernel = Services::wire(&wiring, Arc::new(Scratch::default()), context)?.kernel;

    let grants = GuestGrants {
        caller: Caller::Harness,
        grants: Grants::default(),
        limits: options.limits,
        tools: None,
        label: "exec".into(),
    };
    let program = Program::Call {
        code,
        function: "solve".into(),
        args: vec![options.item.into()],
    };
    let guest = kernel.run(program, grants);
    let ran = context
        .cancel
        .supervise(guest, &kernel.gateway, &*context.progress)
        .await?;
    Ok(Executed {
        outcome: ran.outcome,
        trace: ran.trace,
    })
}
