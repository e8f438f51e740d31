//! `coevo openevolve`: an OpenEvolve project, as it is, becomes a task and a run.

pub mod best;
mod checkpoint;
mod config;
mod keys;
mod models;
mod prompt;
mod task;
mod yaml;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::builder::TypedValueParser;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::Backend;
use coevo_core::{Error, Result};
use coevo_journal::Store;

use self::config::Config;
use self::models::Ensemble;
pub use self::models::forget_absent_key;
use crate::args::{Machine, SEED};
use crate::console::Console;
use crate::run::Run;

const OUTPUT: &str = "openevolve_output";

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
    #[arg(long, short, value_name = "LEVEL", ignore_case = true, value_parser = ["DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL"])]
    log_level: Option<String>,
    /// An output folder to continue, or a checkpoint of OpenEvolve's whose best program to start from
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

    /// Where the evaluator runs: natively with your packages, or in WebAssembly with the standard library
    #[arg(long, default_value = "native", value_parser = clap::builder::PossibleValuesParser::new(["native", "wasm"]).map(backend))]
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
    /// Take a score of 0 with an `error` text as a score, and not as a failure
    #[arg(long)]
    score_errors: bool,
    /// Any model of coevo's, local ones too, in place of the configuration's
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["primary_model", "secondary_model", "api_base"])]
    policy: Option<String>,
    /// Change one setting of the task that the project becomes; may be repeated
    #[arg(long, value_name = "SECTION.KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    machine: Machine,
    /// Check the configuration and print the plan, with no network, model or sandbox
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

fn backend(name: String) -> Backend {
    if name == "wasm" {
        Backend::Wasm
    } else {
        Backend::Native
    }
}

pub async fn main(args: Args, console: Arc<Console>) -> Result<ExitCode> {
    let config = args
        .config
        .as_deref()
        .map(Config::read)
        .transpose()?
        .unwrap_or_default();
    let models = Ensemble::new(&args, &config)?;
    models.supply_variables()?;
    config.warnings().for_each(|warning| console.warn(&warning));
    if args
        .log_level
        .as_ref()
        .is_some_and(|level| !level.eq_ignore_ascii_case("INFO"))
    {
        console.warn(
            "coevo does not act on `--log-level`: every step is stored in run.db as it happens",
        );
    }

    let build = |program: &Path| task::build(&args, program, &config, &models.members, &*console);
    let (mut task, seed) = (
        build(&args.initial_program)?,
        config.count("random_seed").unwrap_or(SEED),
    );
    if args.dry_run {
        if let Some(fault) = args
            .policy
            .is_none()
            .then(|| models.check(&*console).err())
            .flatten()
        {
            console.warn(&format!("a real run would stop here: {}", fault.cause));
        }
        return super::run::plan(&task, seed, args.json, &console).map(|()| ExitCode::SUCCESS);
    }
    // An evaluator that times its candidates counts on no more company than `parallel_evaluations`.
    let workers = args
        .machine
        .workers
        .min(task.file.search.batch.try_into().unwrap_or(u16::MAX));
    let machine = Machine {
        workers,
        ..args.machine.clone()
    };
    let past = args.checkpoint.as_deref().and_then(checkpoint::run_folder);
    let has_settings = args.config.is_some() || !models.members.is_empty() || args.policy.is_some();
    if args.policy.is_none() && (has_settings || past.is_none()) {
        models.check(&*console)?;
    }

    if let Some(path) = &args.checkpoint {
        let reopen =
            |folder| checkpoint::reopen(folder, &task, has_settings, seed, &args, &*console);
        if let Some(run) = past.as_deref().map(reopen).transpose()?.flatten() {
            if args.output.as_ref().is_some_and(|output| {
                output.canonicalize().ok() != run.folder.0.canonicalize().ok()
            }) {
                console.warn("`--output` is not used: a run goes on in its own folder");
            }
            return run.resume(&machine, &console).await?.report(args.json);
        }
        let program = checkpoint::best_program(path, &args.initial_program)?;
        let why = if past.is_some() {
            "the settings or the evaluator differ from that run's"
        } else {
            "that is OpenEvolve's own checkpoint"
        };
        console.warn(&format!(
            "{why}, so a new run starts from `{}`, without its population",
            program.display()
        ));
        task = build(&program)?;
    }
    let output = output(&args, &*console)?;
    let ending = Run::start(task, seed, Some(&output), &machine, &console).await;
    ending.map_err(advise)?.report(args.json)
}

/// A folder for the run that does not exist yet. Earlier results are never overwritten.
fn output(args: &Args, progress: &dyn Progress) -> Result<PathBuf> {
    let path = args
        .output
        .clone()
        .unwrap_or_else(|| args.initial_program.with_file_name(OUTPUT));
    // Only an empty folder can be removed so.
    if !path.exists() || std::fs::remove_dir(&path).is_ok() {
        return Ok(path);
    }
    let holds_unrelated_run = Store::exists(&path) && args.checkpoint.is_none();
    if args.output.is_some() || holds_unrelated_run {
        let resume = if holds_unrelated_run {
            format!(
                "continue that run with `--checkpoint {0}` or `coevo resume {0}`, or ",
                path.display()
            )
        } else {
            String::new()
        };
        return Err(Error::input(format!("`{}` already exists", path.display()))
            .hint(format!("{resume}choose another `--output`")));
    }
    let free = (2..u32::MAX)
        .map(|number| path.with_file_name(format!("{OUTPUT}_{number}")))
        .find(|path| !path.exists());
    let free = free.unwrap_or_default();
    progress.warn(&format!(
        "`{}` holds earlier results, so this run goes to `{}`",
        path.display(),
        free.display()
    ));
    Ok(free)
}

/// Gives a fault of the evaluator or the initial program a remedy in this command's terms.
fn advise(error: Error) -> Error {
    let reach = "the evaluator has a copy of its folder and no network; `--python`, `--read` and `--env` give it more";
    if error.cause.contains("reported the error") {
        error.hint(format!(
            "{reach}\n      `--score-errors` lets a program start from such an error, with its score of 0"
        ))
    } else if error.cause.starts_with("the initial harness")
        || error.cause.contains("cannot be loaded")
    {
        error.hint(format!("mend it, or note that {reach}"))
    } else {
        error
    }
}
