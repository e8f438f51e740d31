//! The `command` proposer: a coding agent's program edits real files in the native sandbox.
//!
//! `driver.py` is the guest. It lays out the agent's files, serves the bridge, starts the program,
//! and returns the files that changed. Nothing in that sandbox is trusted: its requests go through
//! the dispatcher, and its files through the [`Editor`].
//!
//! A program cannot be relied on to do the same twice. So its result is stored as a
//! [`CommandSession`], and a resume or a replay takes that.

mod trials;

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::dispatch::{Caller, GuestGrants, GuestRun};
use coevo_core::service::sandbox::Program;
use coevo_core::{Error, Grants, Harness, Limits, Result};
use serde::Deserialize;
use serde_json::json;

use self::trials::Trials;
use super::files::PROGRAM;
use super::tools::{self, Tools};
use crate::CodingAgent;
use crate::edit::Editor;
use crate::record::{CommandSession, Outcome};
use crate::search::{Child, EditRequest, Search};

/// The room for the files of `history/`.
const HISTORY_BYTES: usize = 32 << 20;
/// Calls beyond the turns and the trials, for uses of `try` that are refused and spend no trial.
const SPARE_CALLS: u64 = 64;
/// Tokens beyond the limit, for the turn that begins below it.
const SPARE_TOKENS: u64 = 1 << 20;

/// What `driver.py` returns.
#[derive(Deserialize)]
struct Report {
    files: BTreeMap<String, String>,
    summary: String,
    fault: Option<String>,
}

pub async fn draft(
    search: &Search,
    edit: &EditRequest,
    editor: Editor,
    mut child: Child,
) -> Result<Child> {
    let parent = &edit.view.node.harness;
    let key = format!("{}/{}", edit.id, parent.sha256());
    let session = match search.journal().get::<CommandSession>(&key)? {
        Some(stored) => stored,
        None => {
            let session = run(search, edit, editor.clone()).await?;
            search.journal().put(&key, &session)?;
            session
        }
    };
    child.set_detail("proposer", "command");
    child.set_detail("turns", session.exchanges.len());
    child.set_detail("trials", session.trials);
    child.set_detail("submitted", session.fault.is_none());
    child.set_note(&session.summary);
    child.record.exchanges = session.exchanges;

    match (editor.overwrite(parent, &session.files), session.fault) {
        (Ok(program), _) => {
            let checking = search.load_and_check(edit, &mut child, Arc::new(program));
            if let Some(fault) = checking.await? {
                child.reject(fault.outcome, &fault.reason);
            }
        }
        (Err(unchanged), Some(fault)) if unchanged.outcome == Outcome::Unchanged => {
            let reason = format!("the coding agent handed in no change: {fault}");
            child.reject(Outcome::Malformed, &reason);
        }
        (Err(fault), _) => child.reject(fault.outcome, &fault.reason),
    }
    Ok(child)
}

/// Runs the coding agent to its end, and its trials meanwhile.
async fn run(search: &Search, edit: &EditRequest, editor: Editor) -> Result<CommandSession> {
    let Some(agent) = &search.services.coding_agent else {
        return Err(Error::stopped("the journal holds no more edits"));
    };
    search.services.gateway.admit()?;
    let mut tools = Tools::new(search, edit, editor)?;
    let program = driver(search, edit, agent, &tools).await?;
    let (requests, mut trials) = Trials::open();
    let grants = GuestGrants {
        caller: Caller::Proposer,
        grants: Grants {
            models: vec![edit.role.into()],
            tools: vec![trials::TOOL.into()],
        },
        limits: hard_limits(search),
        tools: Some(requests),
        label: search.whole_label(&format!("command/{}", edit.id)),
    };
    let ran = tokio::select! {
        ran = agent.kernel.run(program, grants) => ran?,
        error = trials.serve(&mut tools) => return Err(error),
    };
    conclude(ran, tools.trials)
}

/// The driver ends the program at the limits of the settings, so that its work is kept. These lie
/// beyond them, and hold whatever happens to the driver.
fn hard_limits(search: &Search) -> Limits {
    let settings = &search.settings.command;
    let calls = settings.turns.saturating_add(settings.trials);
    Limits {
        fuel: u64::MAX,
        memory: settings.memory,
        seconds: settings.seconds,
        calls: calls.saturating_add(SPARE_CALLS),
        tokens: settings.tokens.saturating_add(SPARE_TOKENS),
        output: coevo_core::harness::MAX_BYTES,
    }
}

/// The guest, with all that it is given.
async fn driver(
    search: &Search,
    edit: &EditRequest,
    agent: &CodingAgent,
    tools: &Tools<'_>,
) -> Result<Program> {
    let settings = &search.settings.command;
    let mut files = tools.files.texts(PROGRAM, usize::MAX).await?;
    files.extend(tools.files.texts("history", HISTORY_BYTES).await?);
    let path: Vec<_> = agent.path.iter().map(|it| it.to_string_lossy()).collect();
    let job = json!({
        "program": agent.program.to_string_lossy(),
        "arguments": settings.run.get(1..),
        "path": path,
        "env": settings.env,
        "prompt": prompt(search, edit)?,
        "files": files,
        "role": edit.role,
        "max_tokens": edit.request.max_tokens,
        "turns": settings.turns,
        "tokens": settings.tokens,
    });
    let mut code = Harness::single("driver.py", include_str!("driver.py"));
    let client = include_str!("trial.py");
    code.files.insert("trial.py".into(), client.into());
    Ok(Program::Call {
        code: code.into(),
        function: "main".into(),
        args: vec![job.into()],
    })
}

/// The method's request for an edit as one text, with the instructions for the files.
fn prompt(search: &Search, edit: &EditRequest) -> Result<String> {
    let mut variables = edit.view.clone();
    variables.set("id", edit.view.node.id);
    variables.set("agent", search.settings.agent_limits());
    variables.set("seconds", search.settings.command.seconds.floor() as u64);
    variables.set("most_items", tools::most_items(search));
    let instructions = search.templates.render("agent/command", &variables)?;
    let messages = edit.request.messages.iter();
    let mut parts: Vec<_> = messages.map(|message| message.content.trim()).collect();
    parts.push(instructions.trim());
    Ok(parts.join("\n\n"))
}

fn conclude(ran: GuestRun, trials: u64) -> Result<CommandSession> {
    let report = match ran.outcome.output.get::<Report>() {
        Some(report) if ran.outcome.status == Status::Ok => report,
        _ => Report {
            files: BTreeMap::new(),
            summary: String::new(),
            fault: Some(
                ran.outcome
                    .reason
                    .unwrap_or_default()
                    .replace("`limits.", "`search.command."),
            ),
        },
    };
    // Every proposal would fail in the same way, and none of them through the policy's fault.
    if let Some(fault) = &report.fault
        && ran.usage.host_calls == 0
    {
        let cause = format!("the coding agent never asked the policy: {fault}");
        return Err(Error::input(cause).hint(
            "check `run`, `env` and `readable` under `[search.command]`; docs/agent.md has the \
             lines for three agents",
        ));
    }
    Ok(CommandSession {
        files: report.files,
        summary: report.summary,
        fault: report.fault,
        trials,
        exchanges: ran.exchanges,
    })
}
