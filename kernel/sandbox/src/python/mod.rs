//! Python guests: the runner's sources, and the job that it is given on either back end.

pub mod environment;
pub mod helper;
pub mod imports;
pub mod runner;
pub mod tools;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_core::json::Json;
use coevo_core::service::sandbox::Loading;
use coevo_core::{Harness, Result};
use serde::Serialize;
use serde_json::{Value, json};

use crate::cache;

/// A file of `guest-sdk/python`: its path and its text.
type SdkFile = (&'static str, &'static str);

macro_rules! sources {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../../../guest-sdk/python/", $path)))),*]
    };
}

/// The files that both back ends use. Each also has its own, below.
const COMMON: &[SdkFile] = sources![
    "coevo/__init__.py",
    "coevo/_calls.py",
    "coevo/_host.py",
    "coevo/_requests.py",
    "coevo/_values.py",
    "coevo_runner/__init__.py",
    "coevo_runner/codec.py",
    "coevo_runner/evaluator/__init__.py",
    "coevo_runner/evaluator/watch.py",
    "coevo_runner/job.py",
    "coevo_runner/report.py",
];
const NATIVE: &[SdkFile] = sources![
    "coevo/_bridge/__init__.py",
    "coevo/_bridge/chat.py",
    "coevo/_bridge/common.py",
    "coevo/_bridge/messages.py",
    "coevo/_bridge/responses.py",
    "coevo/_bridge/server.py",
    "coevo/_json_host.py",
    "coevo_runner/native.py",
    "coevo_runner/network.py",
    "coevo_runner/evaluator/native.py",
    "coevo_runner/patches.py",
    "coevo_runner/pipe_host.py",
    "coevo_runner/warm/__init__.py",
    "coevo_runner/warm/namespaces.py",
    "coevo_runner/warm/randomness.py",
    "coevo_runner/warm/system.py",
    "coevo_runner/warm/template.py",
];
const WASM: &[SdkFile] = sources![
    "coevo_runner/event_loop.py",
    "coevo_runner/files.py",
    "coevo_runner/rehearsal.py",
    "coevo_runner/snapshot.py",
    "coevo_runner/stdlib.py",
    "coevo_runner/wasm.py",
    "coevo_runner/wit_host.py",
];

/// Writes the runner of one back end under `folder`.
fn write_sources(folder: &Path, own: &[SdkFile]) -> Result<()> {
    for (path, text) in COMMON.iter().chain(own) {
        cache::write(&folder.join(path), text)?;
    }
    Ok(())
}

/// A job for the runner.
pub struct PythonJob {
    pub code: Arc<Harness>,
    /// Without one, the entry point runs as a script.
    function: Option<String>,
    /// Without them, the function is only looked up.
    args: Option<Vec<Json>>,
    pub stdin: String,
    /// Set where the entry point is a driver of coevo's own.
    pub loading: Option<Loading>,
}

impl PythonJob {
    /// Loads `code`, and calls its `function` if there are `args`.
    pub fn call(code: Arc<Harness>, function: String, args: Option<Vec<Json>>) -> Self {
        Self {
            code,
            function: Some(function),
            args,
            stdin: String::new(),
            loading: None,
        }
    }

    /// Calls `main` of a driver.
    pub fn driver(code: Arc<Harness>, args: Vec<Json>, loading: Loading) -> Self {
        Self {
            loading: Some(loading),
            ..Self::call(code, "main".into(), Some(args))
        }
    }

    /// Runs `source` as a script, under a name that none of `files` has.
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
            loading: None,
        }
    }

    /// Whether the job is a function that owes a result, and not a script that only exits.
    pub fn must_return(&self) -> bool {
        self.function.is_some()
    }

    /// The job for the native runner, which finds the tree's other files in its folder.
    pub fn message_with_packages(&self, packages: &[PathBuf], models: &[String]) -> Json {
        let folders = packages.iter().map(|folder| folder.to_string_lossy());
        self.message(json!({"packages": folders.collect::<Vec<_>>(), "models": models}))
    }

    /// The job for a runner whose only real files are those of the `corpus`.
    pub fn message_with_files(&self, corpus: &[String]) -> Json {
        let Harness {
            entry,
            files,
            binaries,
        } = &*self.code;
        let other_files: BTreeMap<_, _> = files.iter().filter(|(path, _)| *path != entry).collect();
        self.message(json!({
            "files": other_files,
            "binaries": binaries,
            "stdin_bytes": self.stdin.len(),
            "corpus": corpus,
        }))
    }

    fn message(&self, own_fields: Value) -> Json {
        Json::of(&Message {
            entry: &self.code.entry,
            source: self.code.source(),
            function: self.function.as_deref(),
            args: self.args.as_deref(),
            is_driver: self.loading.is_some(),
            own_fields,
        })
    }
}

/// A job as the runner reads it. The order of its fields can change a guest's fuel.
#[derive(Serialize)]
struct Message<'a> {
    entry: &'a str,
    source: &'a str,
    function: Option<&'a str>,
    args: Option<&'a [Json]>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_driver: bool,
    /// What only one back end's runner needs.
    #[serde(flatten)]
    own_fields: Value,
}
