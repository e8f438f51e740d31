//! Warnings of what an evaluator did that works differently in a sandbox.
//!
//! They come of loading it and of scoring the initial program, so before any proposal is paid for.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use coevo_core::abi::{HostError, Status};
use coevo_core::dispatch::{Event, GuestRun};
use coevo_core::service::progress::{Progress, Silent};
use coevo_core::{Harness, lock, text};

use super::places;

/// The most paths of one kind that are warned of.
const MAX_PATHS: usize = 3;
/// How much is shown of what a failing evaluator printed.
const PRINTED_LINES: usize = 8;
const LINE_BYTES: usize = 300;
/// A sandbox's own files are here, and libraries probe them.
const SYSTEM_FOLDERS: [&str; 4] = ["/dev", "/etc", "/proc", "/sys"];

pub(super) struct Warnings {
    progress: Arc<dyn Progress>,
    given: Mutex<BTreeSet<String>>,
}

impl Default for Warnings {
    fn default() -> Self {
        Self::to(Arc::new(Silent))
    }
}

impl Warnings {
    pub fn to(progress: Arc<dyn Progress>) -> Self {
        Self {
            progress,
            given: Mutex::default(),
        }
    }

    pub fn warn_once(&self, warning: String) {
        if lock(&self.given).insert(warning.clone()) {
            self.progress.warn(&text::printable(&warning));
        }
    }

    /// A run stores the `names` of its evaluator's variables, and not their values.
    pub fn review_variables(&self, names: &[String]) {
        for name in names {
            // These say which GPUs to use, and are seldom set.
            if std::env::var(name).is_err() && !name.ends_with("_VISIBLE_DEVICES") {
                self.warn_once(format!(
                    "the evaluator is to be given the variable `{name}`, which is not set here; \
                     that may change its scores, so stop the run and export it"
                ));
            }
        }
    }

    /// Warns of what an evaluator of `project` did as it `ran`.
    pub fn review(&self, ran: &GuestRun, project: &Harness) {
        // The error of a subprocess says only that it failed.
        let (printed, _) = ran
            .outcome
            .stderr
            .rsplit_once("Traceback (")
            .unwrap_or_default();
        if ran.outcome.status != Status::Ok && !printed.trim().is_empty() {
            let mut lines: Vec<_> = printed
                .trim()
                .lines()
                .rev()
                .take(PRINTED_LINES)
                .map(|line| text::cut(line, LINE_BYTES))
                .collect();
            lines.reverse();
            self.warn_once(format!(
                "before it failed, the evaluator printed:\n{}",
                lines.join("\n")
            ));
        }
        let mut missing = Vec::new();
        let mut made = BTreeSet::new();
        for event in &ran.trace {
            match event {
                Event::Note { text } => match text.split_once(' ') {
                    Some(("missing", path)) => missing.extend(withheld(path)),
                    Some(("made", path)) => made.extend(kept_file(path, project)),
                    _ => self.warn_of_network(text),
                },
                Event::Refused {
                    error: HostError::Denied(_),
                } => self.warn_once(
                    "the evaluator asked a model and was refused, which may change its scores; \
                     `--evaluator-model NAME` lets it"
                        .into(),
                ),
                _ => {}
            }
        }
        // A program that looks for a file often looks at each folder above it too.
        let is_above_another = |path: &&PathBuf| {
            missing
                .iter()
                .any(|other| other != *path && other.starts_with(path))
        };
        for path in missing
            .iter()
            .filter(|path| !is_above_another(path))
            .take(MAX_PATHS)
        {
            let path = path.display();
            self.warn_once(format!(
                "the evaluator looked for `{path}`, which its sandbox does not have; if it needs \
                 that, and candidates may read it, add `--read {path}`"
            ));
        }
        if !made.is_empty() {
            let made: Vec<_> = made.into_iter().take(MAX_PATHS).collect();
            self.warn_once(format!(
                "the evaluator wrote `{}`, and no later evaluation or stage will find what it \
                 writes; if a file is meant to be made once, run the evaluator yourself first",
                made.join("`, `")
            ));
        }
    }

    /// The runner's note says which address a guest tried, and then what a harness can do instead.
    fn warn_of_network(&self, note: &str) {
        if let Some(rest) = note.strip_prefix("it tried to reach ")
            && let Some((address, _)) = rest.split_once(',')
        {
            self.warn_once(format!(
                "the evaluator tried to reach {address}, and its sandbox has no network, which may \
                 change its scores; to ask a model, use the `openai` or `anthropic` package, and \
                 add `--evaluator-model NAME`"
            ));
        }
    }
}

/// What a guest missed at `path`, if this machine has it.
fn withheld(path: &str) -> Option<PathBuf> {
    let path = places::on_host(path)?;
    let is_system = SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder));
    (!is_system && path.exists()).then_some(path)
}

/// The name of the file that a guest made at `path`, unless that is only a temporary file. Those
/// have an absolute path, and a name that the project's code does not quote.
fn kept_file<'a>(path: &'a str, project: &Harness) -> Option<&'a str> {
    let name = Path::new(path).file_name()?.to_str()?;
    let is_path_edge = |c| matches!(c, '"' | '\'' | '/');
    let mut words = project
        .files
        .values()
        .flat_map(|text| text.split(is_path_edge));
    (!path.starts_with('/') || words.any(|word| word == name)).then_some(name)
}
