//! One module for each command.

pub mod abi;
mod api;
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
pub mod train;
pub mod view;

use std::process::ExitCode;

use clap::CommandFactory;
use coevo_core::Result;
use tokio::signal::unix::{SignalKind, signal};

use crate::app::App;
use crate::args::{Args, Command};
use crate::output;

pub async fn dispatch(command: Command, app: &App) -> Result<ExitCode> {
    // A file-size limit then fails a write, as a full disk does, instead of ending the process.
    let _file_size = signal(SignalKind::from_raw(libc::SIGXFSZ));
    if command.can_be_cancelled() {
        app.cancel_on_interruption();
    }
    match command {
        Command::Run(args) => run::main(args, app).await,
        Command::Train(args) => train::main(args, app).await,
        Command::Eval(args) => eval::main(args, app).await,
        Command::Exec(args) => exec::main(args, app).await,
        Command::Resume(args) => resume::main(args, app).await,
        Command::Replay(args) => replay::main(args, app).await,
        Command::Report(args) => report::main(&args, app),
        Command::View(args) => view::main(args, app).await,
        Command::Compare(args) => compare::main(args, app).await,
        Command::Openevolve(args) => openevolve::main(*args, app).await,
        Command::New(args) => new::main(&args, app),
        Command::Abi(args) => abi::main(&args),
        Command::Doctor(args) => doctor::main(args, app).await,
        Command::Host => host::main(app).await,
        Command::Api => api::main(app).await,
        Command::Job => job().await,
        Command::Completions { shell } => completions(shell),
    }
}

/// `coevo job`: scores one job of a Ray cluster. It is private.
async fn job() -> Result<ExitCode> {
    let answer = coevo_ray::run_job(std::io::stdin().lock()).await;
    output::print_raw(&answer)?;
    Ok(ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Args::command(), "coevo", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end())?;
    Ok(ExitCode::SUCCESS)
}

/// Exit code 0 for `true`, and 1 for `false`.
fn success(ok: bool) -> ExitCode {
    if ok {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
