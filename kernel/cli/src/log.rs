//! Diagnostics: on standard error when they are asked for, and always in a run's `run.log`.
//!
//! Only coevo's own crates are heard. A library's events could hold a header, and so a key.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use coevo_core::service::journal::Journal;
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result, lock, text};
use coevo_run::{Hook, RunResult};
use tracing::{Level, Metadata};
use tracing_subscriber::filter::{FilterExt, LevelFilter, Targets, dynamic_filter_fn, filter_fn};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

use crate::console::Console;

const VARIABLE: &str = "COEVO_LOG";
const FILE: &str = "run.log";

/// Starts to listen for diagnostics. `verbosity` counts the `-v` flags.
pub fn install(console: Arc<Console>, verbosity: u8) -> Result<Arc<RunLog>> {
    let shown = shown_targets(verbosity)?;
    let is_shown = move |event: &Metadata<'_>| {
        is_ours(event) && shown.would_enable(event.target(), event.level())
    };
    let is_logged = |event: &Metadata<'_>| is_ours(event) && *event.level() <= Level::DEBUG;

    let run_log = Arc::new(RunLog {
        file: Mutex::default(),
        console: console.clone(),
    });
    // Without an open log, an event is not even formatted.
    let open_log = run_log.clone();
    let log_is_open = dynamic_filter_fn(move |_, _| lock(&open_log.file).is_some());
    let on_console = fmt::layer()
        .with_timer(fmt::time::uptime())
        .with_writer(Arc::new(ConsoleLog(console)));
    let in_file = fmt::layer()
        .with_writer(run_log.clone())
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(on_console.with_filter(filter_fn(is_shown)))
        .with(in_file.with_filter(filter_fn(is_logged).and(log_is_open)))
        .init();
    Ok(run_log)
}

fn is_ours(event: &Metadata<'_>) -> bool {
    event.target().starts_with("coevo")
}

/// What goes to standard error.
fn shown_targets(verbosity: u8) -> Result<Targets> {
    let setting = std::env::var(VARIABLE).unwrap_or_default();
    if setting.trim().is_empty() {
        let level = match verbosity {
            0 => LevelFilter::OFF,
            1 => LevelFilter::INFO,
            _ => LevelFilter::DEBUG,
        };
        return Ok(Targets::new().with_default(level));
    }
    // A crate may be named as Cargo does, with hyphens.
    let entries = setting.replace(' ', "").replace('-', "_");
    let refuse = |entry: &str| {
        Error::input(format!(
            "`{entry}` in {VARIABLE} is not a level, or a crate of coevo with one"
        ))
        .hint("give a level such as `debug`, or a list such as `warn,coevo_endpoints=debug`")
    };
    for entry in entries.split(',') {
        let targets: Targets = entry.parse().map_err(|_| refuse(entry))?;
        // The parser takes any other word for a crate's name, so a misspelt level shows up here.
        if !targets.iter().all(|(name, _)| name.starts_with("coevo")) {
            return Err(refuse(entry));
        }
    }
    entries.parse().map_err(|_| refuse(&entries))
}

/// Prints each event above the progress bars.
struct ConsoleLog(Arc<Console>);

impl Write for &ConsoleLog {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        self.0.say(String::from_utf8_lossy(event).trim_end());
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Appends each event to the log of the run that is going on, if there is one.
pub struct RunLog {
    file: Mutex<Option<File>>,
    console: Arc<Console>,
}

impl Hook for RunLog {
    fn began(&self, folder: &Path) {
        let path = folder.join(FILE);
        let file = File::options().create(true).append(true).open(&path);
        if let Err(e) = &file {
            self.console
                .warn(&format!("cannot write `{}`: {e}", path.display()));
        }
        *lock(&self.file) = file.ok();
    }

    fn ended(&self, _: &RunResult, _: &dyn Journal) -> Result<()> {
        *lock(&self.file) = None;
        Ok(())
    }
}

impl Write for &RunLog {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        if let Some(file) = lock(&self.file).as_mut() {
            file.write_all(text::printable(&String::from_utf8_lossy(event)).as_bytes())?;
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
