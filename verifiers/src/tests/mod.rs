//! Tests of loading, and of what a guest is given. What needs a real sandbox is tested end to end.

mod aggregates;
mod answers;
mod dealing;
mod forms;
mod held;
mod hidden;
mod recipe;
mod recorder;
mod references;
mod scores;
mod selection;
mod splits;
mod surveys;

use std::fs;
use std::sync::Mutex;

use coevo_core::service::progress::Progress;
use coevo_core::service::verifier::{Manifest, Split};
use coevo_core::{ErrorKind, Result, lock};
use serde::Deserialize;
use tempfile::TempDir;

use crate::{DataSettings, Example, Task, VerifierSettings};

/// A task's folder, and the warnings that loading gave.
struct Folder {
    root: TempDir,
    warnings: Mutex<String>,
}

impl Progress for Folder {
    fn bar(&self, _: &str, _: u64, _: u64) {}
    fn status(&self, _: &str) {}
    fn say(&self, _: &str) {}
    fn warn(&self, text: &str) {
        lock(&self.warnings).push_str(text);
    }
}

impl Folder {
    fn new() -> Self {
        Self {
            root: tempfile::tempdir().unwrap(),
            warnings: Mutex::default(),
        }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.root.path().join(name), content).unwrap();
        self
    }

    /// The task whose `[data]` and `[verifier]` are in `settings`.
    fn task(&self, settings: &str) -> Task {
        #[derive(Deserialize)]
        struct File {
            #[serde(default)]
            data: DataSettings,
            verifier: VerifierSettings,
        }
        let File { data, verifier } = toml::from_str(settings).unwrap();
        Task {
            folder: self.root.path().into(),
            scorer_revision: crate::scorer_revision(&verifier.kind),
            data,
            verifier,
            ..Task::default()
        }
    }

    fn load(&self, settings: &str) -> Result<Manifest> {
        crate::load(self.task(settings), self).map(|loaded| loaded.manifest().clone())
    }

    /// Every item of the task as a person is shown it, in the file's order.
    fn examples(&self, settings: &str) -> Vec<Example> {
        let task = Task {
            whole: true,
            ..self.task(settings)
        };
        let loaded = crate::load(task, self).unwrap();
        let items = loaded.items(Split::Validation).iter();
        items
            .filter_map(|item| loaded.example(item).unwrap())
            .collect()
    }

    /// Asserts that loading fails with `expected` in the message, and gives a hint.
    #[track_caller]
    fn refuses(&self, settings: &str, expected: &str) {
        let error = self.load(settings).expect_err(expected);
        assert!(
            error.to_string().contains(expected),
            "no `{expected}` in: {error}"
        );
        assert_eq!(
            (error.kind, error.hint.is_some()),
            (ErrorKind::Input, true),
            "{error}"
        );
    }

    fn warned(&self, expected: &str) -> bool {
        lock(&self.warnings).contains(expected)
    }
}

/// The settings of a task that reads `q` and `a`, and `more` of `[data]`.
fn settings(kind: &str, more: &str) -> String {
    format!("verifier.kind = '{kind}'\n[data]\ninputs = ['q']\nanswer = 'a'\n{more}")
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(future)
}

/// The number of items in each split.
fn counts(manifest: &Manifest) -> [usize; 3] {
    Split::ALL.map(|split| manifest.splits[&split].count)
}
