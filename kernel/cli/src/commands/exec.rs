//! `coevo exec`: run one guest once.

use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::abi::Status;
use coevo_core::limits::parse_size;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::Backend;
use coevo_core::{Error, Limits, Result};
use coevo_run::{DEFAULT_SEED, ExecOptions, Executed};
use serde_json::json;

use crate::app::App;
use crate::args::MachineArgs;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A Python file, a harness folder, or a compiled .wasm component
    file: PathBuf,
    /// The item to pass to `solve`
    #[arg(long, value_name = "JSON", default_value = "{}")]
    input: String,
    /// The most fuel to burn [default: 50000000000]
    #[arg(long, value_name = "N")]
    fuel: Option<u64>,
    /// The most memory to use [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory: Option<u64>,
    /// The most time to take, without waits for a model [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<f64>,
    /// Where the guest runs
    #[arg(long, default_value = "wasm", value_parser = ["wasm", "native"])]
    sandbox: String,
    /// Fixes a WebAssembly guest's random numbers
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SEED)]
    seed: u64,
    /// The model that the guest calls
    #[arg(long, value_name = "MODEL")]
    executor: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|seconds: &f64| seconds.is_finite() && *seconds > 0.0)
        .ok_or("give a number of seconds above 0")
}

pub async fn main(args: Args, app: &App) -> Result<ExitCode> {
    let item = serde_json::from_str(&args.input).map_err(|e| {
        Error::input(format!("`--input` is not JSON: {e}"))
            .hint(r#"write it as in `--input '{"question": "2 + 2?"}'`"#)
    })?;
    let usual = Limits::default();
    let options = ExecOptions {
        harness: args.file,
        item,
        limits: Limits {
            fuel: args.fuel.unwrap_or(usual.fuel),
            memory: args.memory.unwrap_or(usual.memory),
            seconds: args.timeout.unwrap_or(usual.seconds),
            ..usual
        },
        backend: if args.sandbox == "native" {
            Backend::Native
        } else {
            Backend::Wasm
        },
        executor: args.executor,
        seed: args.seed,
    };
    let context = app.context(&MachineArgs {
        workers: 1,
        ..MachineArgs::default()
    });
    let Executed { outcome, trace } = coevo_run::execute(options, &context).await?;
    app.console.clear();

    let is_ok = outcome.status == Status::Ok;
    if args.json {
        output::print_json(&json!({
            "status": outcome.status,
            "output": outcome.output,
            "stdout": outcome.stdout,
            "stderr": outcome.stderr,
            "fuel": outcome.used.fuel,
            "reason": outcome.reason,
            "trace": trace,
        }))?;
        return Ok(super::success(is_ok));
    }
    for printed in [&outcome.stdout, &outcome.stderr] {
        if !printed.is_empty() {
            app.console.say(printed.trim_end());
        }
    }
    if is_ok {
        output::print_json(&outcome.output)?;
    } else {
        let reason = outcome.reason.unwrap_or_default();
        app.console
            .say(&format!("{}: {}", outcome.status, reason.trim_end()));
    }
    Ok(super::success(is_ok))
}
