//! `coevo replay`: recompute a run from its journal, and check it.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::Result;

use super::resume::Moved;
use crate::args::Machine;
use crate::console::Console;
use crate::output::{self, count};
use crate::run::{self, RunResult};

/// The most differences to print; the JSON has them all.
const SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The run's folder
    run: PathBuf,
    #[command(flatten)]
    moved: Moved,
    /// The most items in flight at once
    #[arg(long, value_name = "N", default_value_t = Machine::WORKERS, value_parser = clap::value_parser!(u16).range(1..=4096))]
    workers: u16,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, console: Arc<Console>) -> Result<ExitCode> {
    let changes = args.moved.changes(&args.run)?;
    let (store, mut result) = RunResult::open(&args.run)?;
    let machine = Machine {
        workers: args.workers,
        ..Machine::default()
    };
    let audit = run::replay(
        Arc::new(store),
        &result.record,
        &changes,
        &machine,
        &console,
    )
    .await?;
    console.clear();
    result.replay = Some(audit.clone());
    result.print(args.json)?;

    let same = audit.differences.is_empty();
    if !args.json {
        let recomputed = count(audit.recomputed, "recomputed verdict");
        let mut lines = vec![match audit.differences.len() {
            0 => format!("every verdict is the same: {recomputed}"),
            different => format!("{} in {recomputed}", count(different as u64, "difference")),
        }];
        if audit.reused > 0 {
            lines.push(format!(
                "{} taken from the journal unchecked",
                count(audit.reused, "native or timed verdict")
            ));
        }
        lines.extend(audit.differences.into_iter().take(SHOWN));
        output::print(&format!("Replay    {}", lines.join("\n          ")))?;
    }
    Ok(super::success(same))
}
