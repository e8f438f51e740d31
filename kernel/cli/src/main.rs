//! The `coevo` binary: reads a task, wires the services, and reports.
//!
//! Its commands, flags and JSON are public. None of its Rust is.

mod args;
mod commands;
mod comparison;
mod console;
mod export;
#[cfg(test)]
mod manual;
mod output;
mod ray;
mod run;
mod services;
mod task;
mod viewer;

use std::process::ExitCode;

use clap::Parser;
use coevo_core::{Error, ErrorKind, text};

fn main() -> ExitCode {
    let args = args::Args::parse();
    let console = console::Console::new();
    let result = tokio::runtime::Runtime::new()
        .map_err(|e| Error::outage(format!("cannot start threads: {e}")))
        .and_then(|runtime| {
            let result = runtime.block_on(commands::dispatch(args.command, console.clone()));
            // Everything is stored by now, so nothing that still runs is worth waiting for.
            runtime.shutdown_timeout(std::time::Duration::from_millis(500));
            result
        });
    console.clear();
    result.unwrap_or_else(|error| {
        let label = if error.kind == ErrorKind::Interrupted {
            ""
        } else {
            "error: "
        };
        console.line(&format!("{label}{}", text::printable(&error.to_string())));
        ExitCode::from(match error.kind {
            ErrorKind::Input => 2,
            ErrorKind::Interrupted => 130,
            ErrorKind::Outage | ErrorKind::Refused | ErrorKind::Stopped => 1,
        })
    })
}
