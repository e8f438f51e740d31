//! `coevo replay`: recompute a run from its journal, and check it.

use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::Result;
use coevo_core::evaluate::Audit;
use coevo_run::Machine;

use super::resume::Amendments;
use crate::app::App;
use crate::args::{MachineArgs, workers};
use crate::output::{self, count};

/// The most differences to print; the JSON has them all.
const SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The run's folder
    run: PathBuf,
    #[command(flatten)]
    amendments: Amendments,
    /// The most items in flight at once
    #[arg(long, value_name = "N", value_parser = workers())]
    #[arg(default_value_t = Machine::DEFAULT_WORKERS)]
    workers: u16,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, app: &App) -> Result<ExitCode> {
    let context = app.context(&MachineArgs {
        workers: args.workers,
        ..MachineArgs::default()
    });
    let changes = args.amendments.changes(&args.run, &context)?;
    let result = coevo_run::replay(&args.run, &changes, &context).await?;
    app.print_result(&result, args.json)?;

    let audit = result.replay.unwrap_or_default();
    if !args.json {
        output::print(&format!(
            "Replay    {}",
            describe(&audit).join("\n          ")
        ))?;
    }
    Ok(super::success(audit.differences.is_empty()))
}

fn describe(audit: &Audit) -> Vec<String> {
    let recomputed = count(audit.recomputed, "recomputed verdict");
    let mut lines = vec![match audit.differences.len() {
        0 if audit.recomputed == 0 => "no verdict was recomputed".into(),
        0 => format!("every verdict is the same: {recomputed}"),
        different => format!("{} in {recomputed}", count(different as u64, "difference")),
    }];
    if audit.reused > 0 {
        let reused = count(audit.reused, "native or timed verdict");
        lines.push(format!("{reused} taken from the journal unchecked"));
    }
    lines.extend(audit.differences.iter().take(SHOWN).cloned());
    lines
}
