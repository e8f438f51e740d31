//! `coevo exec`: run one guest once.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::dispatch::GuestGrants;
use coevo_core::limits::parse_size;
use coevo_core::service::journal::Scratch;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::{Backend, Outcome, Program};
use coevo_core::spend::Caps;
use coevo_core::{Error, Grants, Harness, Limits, Result};
use serde_json::json;

use crate::args::{Machine, SEED};
use crate::console::Console;
use crate::output;
use crate::run::watch;
use crate::services::{Blueprint, Reach, Services};
use crate::task::Models;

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
    #[arg(long, value_name = "N", default_value_t = SEED)]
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

pub async fn main(args: Args, console: Arc<Console>) -> Result<ExitCode> {
    let item = serde_json::from_str(&args.input).map_err(|e| {
        Error::input(format!("`--input` is not JSON: {e}"))
            .hint(r#"write it as in `--input '{"question": "2 + 2?"}'`"#)
    })?;
    if args.file.join("task.toml").is_file() {
        return Err(Error::input(format!(
            "`{}` is a task, not a harness",
            args.file.display()
        ))
        .hint("name its harness, or use `coevo eval` to run it with the task's settings"));
    }
    let code = Arc::new(Harness::read(&args.file)?);
    let mut models = Models::default();
    models.name_executor(args.executor.as_deref())?;
    let kind = if args.sandbox == "native" {
        Backend::Native
    } else {
        Backend::Wasm
    };
    let blueprint = Blueprint {
        models: &models,
        sandbox: &coevo_sandbox::Settings {
            kind,
            ..Default::default()
        },
        folder: Path::new(""),
        caps: Caps::default(),
        seed: args.seed,
        reach: Reach::All,
    };
    let machine = Machine {
        workers: 1,
        ..Machine::default()
    };
    let Services { kernel, .. } = Services::wire(
        &blueprint,
        &machine,
        Arc::new(Scratch::default()),
        console.clone(),
    )?;

    let usual = Limits::default();
    let limits = Limits {
        fuel: args.fuel.unwrap_or(usual.fuel),
        memory: args.memory.unwrap_or(usual.memory),
        seconds: args.timeout.unwrap_or(usual.seconds),
        ..usual
    };
    let charter = GuestGrants {
        grants: Grants::default(),
        limits,
        tools: None,
        label: "exec".into(),
    };
    let program = Program::Call {
        code,
        function: "solve".into(),
        args: vec![item],
    };
    let (outcome, trace) = watch(kernel.run(program, charter), &kernel.gateway, &console).await?;
    console.clear();

    let Outcome {
        status,
        output,
        stdout,
        stderr,
        reason,
        used,
    } = outcome;
    if args.json {
        output::print_json(&json!({
            "status": status, "output": output, "stdout": stdout, "stderr": stderr, "fuel": used.fuel,
            "reason": reason, "trace": trace,
        }))?;
    } else {
        [&stdout, &stderr]
            .into_iter()
            .filter(|text| !text.is_empty())
            .for_each(|text| console.say(text.trim_end()));
        match status {
            Status::Ok => output::print_json(&output)?,
            _ => console.say(&format!(
                "{status}: {}",
                reason.unwrap_or_default().trim_end()
            )),
        }
    }
    Ok(super::success(status == Status::Ok))
}
