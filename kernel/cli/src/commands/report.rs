//! `coevo report`: the results of a run, finished or not, and its exports.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use coevo_core::{Error, Result};

use crate::run::RunResult;
use crate::{export, viewer};

#[derive(clap::Args)]
pub struct Args {
    /// The run's folder
    run: PathBuf,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Write every candidate to a new CSV file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    /// Write prompts, replies and rewards to a new JSON Lines file that TRL reads
    #[arg(long, value_name = "FILE")]
    trajectories: Option<PathBuf>,
    /// Write the run's page to a new HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let (store, result) = RunResult::open(&args.run)?;
    let mut asked = [&args.csv, &args.trajectories, &args.html]
        .into_iter()
        .flatten();
    if let Some(path) = asked.find(|path| path.symlink_metadata().is_ok()) {
        return Err(Error::input(format!("`{}` already exists", path.display()))
            .hint("name a new file, or remove it"));
    }
    let mut made = Vec::new();
    let mut create = |path: &Option<PathBuf>, write: &dyn Fn(File, &Path) -> Result<()>| {
        let Some(path) = path else { return Ok(()) };
        let file = File::create_new(path).map_err(|e| {
            Error::input(format!("cannot create `{}`: {e}", path.display()))
                .hint("name a new file in a folder that exists")
        })?;
        made.push(path.clone());
        write(file, path)
    };
    let written = create(&args.csv, &|file, path| {
        export::candidates(&store, file, path)
    })
    .and_then(|()| {
        create(&args.trajectories, &|file, path| {
            export::trajectories(&store, file, path)
        })
    })
    .and_then(|()| {
        create(&args.html, &|file, path| {
            viewer::report::write(&args.run, &store, file, path)
        })
    });
    // A file that stayed would refuse the corrected command.
    written.inspect_err(|_| made.iter().for_each(|path| drop(fs::remove_file(path))))?;
    result.print(args.json).map(|()| ExitCode::SUCCESS)
}
