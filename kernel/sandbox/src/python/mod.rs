//! Python guests: the runner's sources, and the job that it is given on either back end.

pub mod environment;
pub mod runner;
pub mod tools;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use coevo_core::{Harness, Result};
use serde_json::{Value, json};

use crate::cache;

/// A file of `guest-sdk/python`: its path and its text.
type Source = (&'static str, &'static str);

macro_rules! sources {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../../../guest-sdk/python/", $path)))),*] };
}

const COMMON: &[Source] = sources![
    "coevo/__init__.py",
    "coevo/_calls.py",
    "coevo/_host.py",
    "coevo/_requests.py",
    "coevo/_values.py",
    "coevo_runner/__init__.py",
    "coevo_runner/codec.py",
    "coevo_runner/job.py",
    "coevo_runner/report.py",
];
const NATIVE: &[Source] = sources![
    "coevo/_json_host.py",
    "coevo_runner/native.py",
    "coevo_runner/pipe_host.py"
];
const WASM: &[Source] = sources![
    "coevo_runner/files.py",
    "coevo_runner/rehearsal.py",
    "coevo_runner/snapshot.py",
    "coevo_runner/stdlib.py",
    "coevo_runner/wasm.py",
    "coevo_runner/wit_host.py",
];

/// Writes the runner of one back end under `folder`.
fn write_sources(folder: &Path, own: &[Source]) -> Result<()> {
    COMMON
        .iter()
        .chain(own)
        .try_for_each(|(path, text)| cache::write(&folder.join(path), text))
}

/// A job for the runner.
pub struct Order {
    pub code: Arc<Harness>,
    /// Without one, the entry point runs as a script.
    function: Option<String>,
    /// Without them, the function is only looked up.
    args: Option<Vec<Value>>,
    pub stdin: String,
}

impl Order {
    pub fn call(code: Arc<Harness>, function: String, args: Option<Vec<Value>>) -> Self {
        Self {
            code,
            function: Some(function),
            args,
            stdin: String::new(),
        }
    }

    pub fn script(source: String, stdin: String, mut files: BTreeMap<String, String>) -> Self {
        let mut entry = String::from("main.py");
        while files
            .keys()
            .any(|path| path.split('/').next() == Some(&entry))
        {
            entry.insert(0, '_');
        }
        files.insert(entry.clone(), source);
        Self {
            code: Arc::new(Harness {
                entry,
                files,
                ..Harness::default()
            }),
            function: None,
            args: None,
            stdin,
        }
    }

    pub fn must_return(&self) -> bool {
        self.function.is_some()
    }

    /// The job as the runner reads it, without the other files of the tree.
    pub fn message(&self) -> Value {
        json!({ "entry": self.code.entry, "source": self.code.source(), "function": self.function, "args": self.args })
    }

    /// The job for a runner that has no file system.
    pub fn message_with_files(&self) -> Value {
        let Harness {
            entry,
            files,
            binaries,
        } = &*self.code;
        let mut message = self.message();
        message["files"] = json!(
            files
                .iter()
                .filter(|(path, _)| *path != entry)
                .collect::<BTreeMap<_, _>>()
        );
        message["binaries"] = json!(binaries);
        message["stdin_bytes"] = json!(self.stdin.len());
        message
    }
}
