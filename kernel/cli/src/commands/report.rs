//! `coevo report`: the results of a run, finished or not.

use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::Result;

use crate::run::RunResult;

#[derive(clap::Args)]
pub struct Args {
    /// The run's folder
    run: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let (_, result) = RunResult::open(&args.run)?;
    result.print(args.json).map(|()| ExitCode::SUCCESS)
}
