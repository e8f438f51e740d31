//! One module for each command.

pub mod abi;
pub mod compare;
pub mod doctor;
pub mod eval;
pub mod exec;
mod host;
pub mod new;
pub mod openevolve;
pub mod replay;
pub mod report;
pub mod resume;
pub mod run;
pub mod view;

use std::process::ExitCode;
use std::sync::Arc;

use clap::CommandFactory;
use coevo_core::Result;

use crate::args::{Args, Command};
use crate::console::Console;
use crate::output;

pub async fn dispatch(command: Command, console: Arc<Console>) -> Result<ExitCode> {
    // A file-size limit then fails a write, as a full disk does, instead of ending the process.
    let _file_size =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::from_raw(libc::SIGXFSZ));
    match command {
        Command::Run(args) => run::main(args, console).await,
        Command::Eval(args) => eval::main(args, console).await,
        Command::Exec(args) => exec::main(args, console).await,
        Command::Resume(args) => resume::main(args, console).await,
        Command::Replay(args) => replay::main(args, console).await,
        Command::Report(args) => report::main(&args),
        Command::View(args) => view::main(args).await,
        Command::Compare(args) => compare::main(args, console).await,
        Command::Openevolve(args) => openevolve::main(*args, console).await,
        Command::New(args) => new::main(&args),
        Command::Abi(args) => abi::main(&args),
        Command::Doctor(args) => doctor::main(args, console).await,
        Command::Host => host::main(console).await,
        Command::Job => crate::ray::job::main().await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Args::command(), "coevo", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end()).map(|()| ExitCode::SUCCESS)
        }
    }
}

/// Exit code 0 for `true`, and 1 for `false`.
fn success(ok: bool) -> ExitCode {
    if ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
