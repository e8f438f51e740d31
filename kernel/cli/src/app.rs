//! What every command shares: the console, the log, and the signals that cancel its work.

use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::{Error, ErrorKind, Result};
use coevo_run::recipe::Defaults;
use coevo_run::{Cancel, Cluster, Context, Ending, Machine, RunResult};

use crate::args::{CacheArgs, MachineArgs};
use crate::console::Console;
use crate::log::RunLog;
use crate::output;
use crate::summary::Summary;
use crate::system::Interruptions;

pub struct App {
    pub console: Arc<Console>,
    run_log: Arc<RunLog>,
    cancel: Cancel,
}

impl App {
    /// `verbosity` counts the `-v` flags.
    pub fn new(console: Arc<Console>, verbosity: u8) -> Result<Self> {
        let run_log = crate::log::install(console.clone(), verbosity)?;
        Ok(Self {
            console,
            run_log,
            cancel: Cancel::default(),
        })
    }

    /// The library's view of this process.
    pub fn context(&self, machine: &MachineArgs) -> Context {
        let ray = |address: &String| {
            Arc::new(coevo_ray::Ray {
                address: address.clone(),
            }) as Arc<dyn Cluster>
        };
        let words = std::env::args_os();
        Context {
            machine: Machine {
                workers: machine.workers,
                device: machine.device.clone(),
            },
            progress: self.console.clone(),
            cancel: self.cancel.clone(),
            command: words.map(|word| word.to_string_lossy().into()).collect(),
            cluster: machine.ray.as_ref().map(ray),
            cache: None,
            score_function: None,
            hooks: vec![
                self.run_log.clone(),
                Arc::new(coevo_openevolve::BestProgram),
                Arc::new(coevo_viewer::Report),
            ],
            defaults: Defaults::current(),
        }
    }

    /// Like [`context`](Self::context), with the cache that the flags name.
    pub fn context_with_cache(&self, machine: &MachineArgs, cache: &CacheArgs) -> Context {
        Context {
            cache: cache.cache.clone(),
            ..self.context(machine)
        }
    }

    /// From now on, an interruption cancels the library's work.
    pub fn cancel_on_interruption(&self) {
        let Some(mut interruptions) = Interruptions::listen() else {
            return;
        };
        let cancel = self.cancel.clone();
        let console = self.console.clone();
        tokio::spawn(async move {
            loop {
                interruptions.next().await;
                // Reading a large data file cannot be cancelled, and leaves nothing to store.
                if !cancel.work_has_begun() {
                    console.clear();
                    output::print_json_error(&Error::new(ErrorKind::Interrupted, "interrupted"));
                    std::process::exit(crate::INTERRUPTED.into());
                }
                cancel.cancel();
            }
        });
    }

    /// Prints a run's results, as JSON or for a person.
    pub fn print_result(&self, result: &RunResult, json: bool) -> Result<()> {
        self.console.clear();
        if json {
            output::print_json(result)
        } else {
            output::print(Summary(result).to_string().trim_end())
        }
    }

    /// Prints a run's results, and gives the error that cut it short with the way to go on.
    pub fn report(&self, ending: Ending, json: bool) -> Result<ExitCode> {
        let Ending { result, error } = ending;
        let summary = &result.summary;
        let has_scores = summary.initial.validation.is_some() || summary.proposals > 0;
        if json || has_scores || error.is_none() {
            self.print_result(&result, json)?;
        }
        let Some(error) = error else {
            return Ok(ExitCode::SUCCESS);
        };
        // A run keeps its initial harness and its models, so a resume would meet their fault again.
        let is_faulty_from_start = error.kind == ErrorKind::Input && !has_scores;
        if result.is_wasted() || is_faulty_from_start {
            return Err(error);
        }
        let resume = format!(
            "`coevo resume {}` continues the run",
            result.folder.display()
        );
        Err(add_hint(error, &resume))
    }
}

/// `error` with `hint` on a line below any that it has.
pub fn add_hint(error: Error, hint: &str) -> Error {
    let hints = match &error.hint {
        Some(first) => format!("{first}\n      {hint}"),
        None => hint.into(),
    };
    error.hint(hints)
}
