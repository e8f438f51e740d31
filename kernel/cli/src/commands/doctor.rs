//! `coevo doctor`: check the machine and a task's models, and say how to mend each fault.

use std::process::ExitCode;

use coevo_core::Result;
use coevo_core::service::Finding;
use coevo_run::task::Models;
use coevo_run::{Diagnosis, Task};
use serde_json::json;

use crate::app::App;
use crate::args::{ChangeArgs, MachineArgs};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A task whose data and models to check too
    task: Option<String>,
    #[command(flatten)]
    changes: ChangeArgs,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, app: &App) -> Result<ExitCode> {
    let context = app.context(&MachineArgs::default());
    let changes = args.changes.changes()?;
    let diagnoses = match &args.task {
        Some(name) => {
            let task = Task::open(name, &changes, &context.defaults)?;
            coevo_run::doctor(Some(&task), &task.file.models, &context).await?
        }
        None => coevo_run::doctor(None, &Models::from_changes(&changes)?, &context).await?,
    };
    app.console.clear();

    let ok = diagnoses
        .iter()
        .all(|diagnosis| diagnosis.finding.ok || !diagnosis.is_needed);
    if args.json {
        let findings: Vec<_> = diagnoses
            .iter()
            .map(|diagnosis| &diagnosis.finding)
            .collect();
        output::print_json(&json!({"ok": ok, "findings": findings}))?;
    } else {
        let lines: Vec<_> = diagnoses.iter().map(describe).collect();
        output::print(&lines.join("\n"))?;
    }
    Ok(super::success(ok))
}

fn describe(diagnosis: &Diagnosis) -> String {
    let Finding {
        subject,
        ok,
        detail,
        remedy,
    } = &diagnosis.finding;
    let mark = match (ok, diagnosis.is_needed) {
        (true, _) => "ok  ",
        (false, true) => "FAIL",
        (false, false) => "note",
    };
    match remedy {
        Some(remedy) => format!("{mark}  {subject}: {detail}\n      hint: {remedy}"),
        None => format!("{mark}  {subject}: {detail}"),
    }
}
