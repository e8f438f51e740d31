//! The `coevo` binary: arguments, the console and signals, over the library in `kernel/run`.
//!
//! Its commands, flags and JSON are public. None of its Rust is.

mod app;
mod args;
mod commands;
mod comparison;
mod console;
mod estimate;
mod log;
#[cfg(test)]
mod manual;
mod output;
mod summary;
mod system;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use coevo_core::{Error, ErrorKind, Result, text};

use crate::app::App;
use crate::args::Args;
use crate::console::Console;

/// The exit code of a process that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    let args = Args::try_parse().unwrap_or_else(|error| exit_with_usage(&error));
    system::raise_open_file_limit();
    let console = Console::new();
    let result = App::new(console.clone(), args.verbose).and_then(|app| run(args.command, &app));
    console.clear();
    result.unwrap_or_else(|error| {
        let label = if error.kind == ErrorKind::Interrupted {
            ""
        } else {
            "error: "
        };
        console.line(&format!("{label}{}", text::printable(&error.to_string())));
        output::print_json_error(&error);
        ExitCode::from(match error.kind {
            ErrorKind::Input | ErrorKind::Diverged => 2,
            ErrorKind::Interrupted => INTERRUPTED,
            ErrorKind::Outage | ErrorKind::Refused | ErrorKind::Stopped => 1,
        })
    })
}

/// Prints a fault in the arguments, or the help that they ask for, and exits.
fn exit_with_usage(error: &clap::Error) -> ! {
    if error.use_stderr() {
        let text = error.to_string();
        let (cause, usage) = text.split_once("\n\n").unwrap_or((&text, ""));
        let cause = cause.trim_start_matches("error: ");
        output::print_json_error(&Error::input(cause).hint(usage.trim()));
    }
    error.exit()
}

fn run(command: args::Command, app: &App) -> Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|e| Error::outage(format!("cannot start threads: {e}")))?;
    let result = runtime.block_on(commands::dispatch(command, app));
    // Everything is stored by now, so nothing that still runs is worth waiting for.
    runtime.shutdown_timeout(Duration::from_millis(500));
    result
}
