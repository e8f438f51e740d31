//! `coevo openevolve`: runs an OpenEvolve project as it is.

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::Backend;
use coevo_core::{Error, Result};
use coevo_openevolve::{Importer, Options};
use serde_json::{Map, Value};

use crate::app::App;
use crate::args::MachineArgs;

const LOG_LEVELS: [&str; 5] = ["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"];
/// OpenEvolve's flags for choosing models.
const MODEL_FLAGS: [&str; 3] = ["primary_model", "secondary_model", "api_base"];

#[derive(clap::Args)]
pub struct Args {
    /// The program to evolve
    initial_program: PathBuf,
    /// The Python file that defines `evaluate(program_path)`
    evaluation_file: PathBuf,
    /// OpenEvolve's YAML configuration
    #[arg(long, short, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The run's folder, new or empty [default: openevolve_output, beside the program]
    #[arg(long, short, value_name = "DIR")]
    output: Option<PathBuf>,
    /// How many edits to ask of a model, in place of `max_iterations`
    #[arg(long, short, value_name = "N")]
    iterations: Option<u32>,
    /// A score at which to stop
    #[arg(long, short, value_name = "SCORE", allow_negative_numbers = true)]
    target_score: Option<f64>,
    /// Accepted for OpenEvolve's sake; it changes nothing
    #[arg(long, short, value_name = "LEVEL", ignore_case = true, value_parser = LOG_LEVELS)]
    log_level: Option<String>,
    /// Accepted for OpenEvolve's sake; it changes nothing
    #[arg(long, value_name = "TEXT")]
    logger_prefix: Option<String>,
    /// An output folder to continue, or a checkpoint of OpenEvolve's whose best program to start
    /// from
    #[arg(long, value_name = "DIR")]
    checkpoint: Option<PathBuf>,
    /// The base URL of every model. OPENAI_API_KEY is sent to it
    #[arg(long, value_name = "URL")]
    api_base: Option<String>,
    /// The model, in place of the configuration's list
    #[arg(long, value_name = "NAME")]
    primary_model: Option<String>,
    /// A second model, asked less often
    #[arg(long, value_name = "NAME")]
    secondary_model: Option<String>,
    /// Keyword arguments for `evaluate`, in place of `evaluator_args`
    #[arg(long, value_name = "JSON", value_parser = json_object)]
    evaluator_args: Option<Map<String, Value>>,

    /// Where the evaluator runs: natively with your packages, or in WebAssembly with the standard
    /// library
    #[arg(long, default_value = "native", value_parser = backend())]
    sandbox: Backend,
    /// The evaluator's interpreter [default: the active one]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// A file or folder that the evaluator, and so any candidate, may read; may be repeated
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// An environment variable that the evaluator, and so any candidate, may read; may be repeated
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// A model at the configuration's server that the evaluator, and so any candidate, may ask
    #[arg(long, value_name = "NAME")]
    evaluator_model: Option<String>,
    /// Let the evaluator, and so any candidate, use this machine's GPUs (untested)
    #[arg(long)]
    gpu: bool,
    /// Take a score of 0 with an `error` text as a score, and not as a failure
    #[arg(long)]
    score_errors: bool,
    /// Any model of coevo's, local ones too, in place of the configuration's
    #[arg(long, value_name = "MODEL", conflicts_with_all = MODEL_FLAGS)]
    policy: Option<String>,
    /// Change one setting of the task that the project becomes; may be repeated
    #[arg(long, value_name = "SECTION.KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    machine: MachineArgs,
    /// Check the configuration and print the plan, with no network, model or sandbox
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

/// The parser of `--sandbox`.
fn backend() -> impl TypedValueParser<Value = Backend> {
    let names = PossibleValuesParser::new(["native", "wasm"]);
    names.map(|name| {
        if name == "wasm" {
            Backend::Wasm
        } else {
            Backend::Native
        }
    })
}

fn json_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str(text)
}

pub async fn main(args: Args, app: &App) -> Result<ExitCode> {
    let importer = Importer::new(Options {
        initial_program: args.initial_program,
        evaluation_file: args.evaluation_file,
        config: args.config,
        output: args.output,
        iterations: args.iterations,
        target_score: args.target_score,
        checkpoint: args.checkpoint,
        api_base: args.api_base,
        primary_model: args.primary_model,
        secondary_model: args.secondary_model,
        evaluator_args: args.evaluator_args,
        evaluator_model: args.evaluator_model,
        gpu: args.gpu,
        sandbox: args.sandbox,
        python: args.python,
        read: args.read,
        env: args.env,
        score_errors: args.score_errors,
        policy: args.policy,
        set: args.set,
    })?;
    restart_with(importer.variables())?;
    for warning in importer.warnings() {
        app.console.warn(&warning);
    }
    if args
        .log_level
        .is_some_and(|level| !level.eq_ignore_ascii_case("INFO"))
    {
        app.console.warn(
            "coevo does not act on `--log-level`: every step is stored in run.db as it happens",
        );
    }

    let context = app.context(&args.machine);
    if args.dry_run {
        let task = importer.dry_run_task(&context)?;
        return super::run::print_plan(&task, importer.seed(), args.json, &context);
    }
    let ending = importer.run(&context).await?;
    app.report(ending, args.json)
}

/// Starts this command again in the same process with `variables` set, unless it has them already.
/// The environment of a process with threads cannot be changed safely in any other way.
fn restart_with(variables: &BTreeMap<String, String>) -> Result<()> {
    let is_set = |(name, value): (&String, &String)| std::env::var(name).as_ref() == Ok(value);
    if variables.iter().all(is_set) {
        return Ok(());
    }
    let failure = match std::env::current_exe() {
        Ok(program) => {
            let mut words = std::env::args_os();
            let name = words.next().unwrap_or_default();
            // `exec` returns only if it fails.
            Command::new(program)
                .arg0(name)
                .args(words)
                .envs(variables)
                .exec()
        }
        Err(failure) => failure,
    };
    Err(
        Error::input(format!("cannot pass on the base URL and keys: {failure}"))
            .hint("check `--api-base` and `api_key`"),
    )
}
