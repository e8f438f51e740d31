//! `coevo abi`: the host ABI, or what a compiled guest asks of it.

use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::{Error, Harness, Result};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A compiled guest, whose imports to list
    file: Option<PathBuf>,
    /// Print the guest's imports as JSON
    #[arg(long, requires = "file")]
    json: bool,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    let Some(path) = &args.file else {
        return output::print(coevo_sandbox::describe_abi().trim_end()).map(|()| ExitCode::SUCCESS);
    };
    let guest = Harness::read(path)?;
    let inspection = coevo_sandbox::inspect(&guest.bytes(&guest.entry).unwrap_or_default())
        .map_err(|e| Error::context(e, format!("`{}`", path.display())))?;
    if args.json {
        output::print_json(&inspection)?;
    } else {
        let imports: String = inspection
            .imports
            .iter()
            .map(|import| format!("import {import}\n"))
            .collect();
        let verdict = if inspection.admitted {
            "admitted"
        } else {
            "refused"
        };
        let reason = inspection
            .reason
            .as_ref()
            .map(|reason| format!(": {reason}"))
            .unwrap_or_default();
        output::print(&format!("{imports}{verdict}{reason}"))?;
    }
    Ok(super::success(inspection.admitted))
}
