//! The importer's steps, from a project's options to the end of its run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};
use coevo_journal::Store;
use coevo_run::{Context, Ending, Run, Task};

use crate::config::Config;
use crate::defaults::History;
use crate::models::Ensemble;
use crate::task::Import;
use crate::{Options, checkpoint};

/// The name of the run's folder, unless the options give one.
const DEFAULT_OUTPUT: &str = "openevolve_output";

/// A project whose configuration has been read and checked.
pub struct Importer {
    pub(crate) options: Options,
    pub(crate) config: Config,
    pub(crate) defaults: History,
    ensemble: Ensemble,
}

impl Importer {
    pub fn new(options: Options) -> Result<Self> {
        Self::with_defaults(options, History::built_in())
    }

    pub(crate) fn with_defaults(options: Options, defaults: History) -> Result<Self> {
        let config = match &options.config {
            Some(path) => Config::read(path)?,
            None => Config::default(),
        };
        let ensemble = Ensemble::new(&options, &config, &defaults.newest.config)?;
        Ok(Self {
            options,
            config,
            defaults,
            ensemble,
        })
    }

    /// The environment variables that the process must have before [`run`](Self::run). They hold
    /// keys, which are never stored.
    pub fn variables(&self) -> &BTreeMap<String, String> {
        self.ensemble.variables()
    }

    /// A line for each reason why keys of the configuration have no effect.
    pub fn warnings(&self) -> Vec<String> {
        self.config.warnings()
    }

    /// The seed of a new run.
    pub fn seed(&self) -> u64 {
        self.import().seed()
    }

    /// The task for a dry run. A model that could not be reached is only a warning.
    pub fn dry_run_task(&self, context: &Context) -> Result<Task> {
        let task = self.task(&self.options.initial_program, context)?;
        if let Err(fault) = self.check_models(&*context.progress) {
            context
                .progress
                .warn(&format!("a real run would stop here: {}", fault.cause));
        }
        Ok(task)
    }

    /// Continues the run that the checkpoint names, or else starts a new one.
    pub async fn run(&self, context: &Context) -> Result<Ending> {
        let progress = &*context.progress;
        let mut task = self.task(&self.options.initial_program, context)?;
        let context = &with_evaluation_limit(context, &task);

        let stored_run = self
            .options
            .checkpoint
            .as_deref()
            .and_then(checkpoint::run_folder);
        if self.gives_settings() || stored_run.is_none() {
            self.check_models(progress)?;
        }
        if let Some(folder) = &stored_run
            && let Some(run) = checkpoint::reopen(self, folder, &task, context)?
        {
            if let Some(output) = &self.options.output
                && output.canonicalize().ok() != folder.canonicalize().ok()
            {
                progress.warn("`--output` is not used: a run goes on in its own folder");
            }
            return run.resume(context).await;
        }

        if let Some(path) = &self.options.checkpoint {
            let program = checkpoint::best_program(path, &self.options.initial_program)?;
            let why = match stored_run {
                Some(_) => "the settings or the evaluator differ from that run's",
                None => "that is OpenEvolve's own checkpoint",
            };
            progress.warn(&format!(
                "{why}, so a new run starts from `{}`, without its population",
                program.display()
            ));
            task = self.task(&program, context)?;
        }
        let output = self.output_folder(progress)?;
        Run::start(task, self.seed(), Some(&output), context)
            .await
            .map_err(with_remedy)
    }

    /// Whether the options say how to search. Without that, a checkpoint keeps its own settings.
    pub(crate) fn gives_settings(&self) -> bool {
        self.options.config.is_some()
            || self.options.policy.is_some()
            || !self.ensemble.members.is_empty()
    }

    fn import(&self) -> Import<'_> {
        Import {
            options: &self.options,
            config: &self.config,
            defaults: &self.defaults.newest,
        }
    }

    /// The task of evolving `program` in a new run.
    pub(crate) fn task(&self, program: &Path, context: &Context) -> Result<Task> {
        self.import()
            .task(program, &context.defaults, &*context.progress)
    }

    /// Checks the configuration's models, unless `--policy` replaces them.
    fn check_models(&self, progress: &dyn Progress) -> Result<()> {
        match self.options.policy {
            Some(_) => Ok(()),
            None => self.ensemble.check(progress),
        }
    }

    /// A folder for a new run, which does not exist yet. Earlier results are never overwritten.
    fn output_folder(&self, progress: &dyn Progress) -> Result<PathBuf> {
        let path = match &self.options.output {
            Some(path) => path.clone(),
            None => self.options.initial_program.with_file_name(DEFAULT_OUTPUT),
        };
        // This removes only an empty folder. Any other stays, and is dealt with below.
        let _ = std::fs::remove_dir(&path);
        if !path.exists() {
            return Ok(path);
        }

        let shown = path.display();
        let exists = Error::input(format!("`{shown}` already exists"));
        if Store::exists(&path) && self.options.checkpoint.is_none() {
            return Err(exists.hint(format!(
                "continue that run with `--checkpoint {shown}` or `coevo resume {shown}`, or \
                 choose another `--output`"
            )));
        }
        if self.options.output.is_some() {
            return Err(exists.hint("choose another `--output`"));
        }
        let free = (2..u32::MAX)
            .map(|number| path.with_file_name(format!("{DEFAULT_OUTPUT}_{number}")))
            .find(|path| !path.exists())
            .unwrap_or_default();
        progress.warn(&format!(
            "`{shown}` holds earlier results, so this run goes to `{}`",
            free.display()
        ));
        Ok(free)
    }
}

/// `context` with no more workers than `parallel_evaluations`. An evaluator that times its
/// candidates counts on having the machine to itself that far.
fn with_evaluation_limit(context: &Context, task: &Task) -> Context {
    let limit = task.file.search.batch.try_into().unwrap_or(u16::MAX);
    let mut context = context.clone();
    context.machine.workers = context.machine.workers.min(limit);
    context
}

/// Gives a fault of the evaluator or the initial program a remedy in terms of the options.
fn with_remedy(error: Error) -> Error {
    let access = "the evaluator has a copy of its folder and no network; `--python`, `--read`, \
                  `--env` and `--evaluator-model` give it more";
    if error.cause.contains("reported the error") {
        let scoring =
            "`--score-errors` lets a program start from such an error, with its score of 0";
        error.hint(format!("{access}\n      {scoring}"))
    } else if error.cause.starts_with("the initial harness")
        || error.cause.contains("cannot be loaded")
    {
        error.hint(format!("mend it, or note that {access}"))
    } else {
        error
    }
}
