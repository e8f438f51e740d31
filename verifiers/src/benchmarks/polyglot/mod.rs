//! Aider's Polyglot: Exercism exercises in six languages, whose own test suites must pass.
//!
//! A suite is built and run in the native sandbox, in the process of the code under test.

mod crates;
mod exercise;
mod language;
mod suite;
mod toolchains;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{Kernel, Tools};
use coevo_core::service::sandbox::{Job, NoHost, Program};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Result, hash, text};
use serde::Deserialize;
use serde_json::json;

use super::{Benchmark, Download, GIB};
use crate::data::{Format, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{About, Case, Kind, invalid, marked, wrong};
use crate::read::{At, Reader, Row, Sink};
use crate::value;
use crate::{Task, ToolDescription};
use exercise::{Exercise, Files};
use language::Language;
use suite::{Suite, TestTool};
use toolchains::Toolchains;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "polyglot",
    kind: |task| Ok(Box::new(Polyglot::new(task)?)),
    format: |task| Ok(Box::new(Polyglot::new(task)?)),
    download: Download {
        command: "git clone https://github.com/Aider-AI/polyglot-benchmark && \
            git -C polyglot-benchmark checkout 7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f",
        path: "polyglot-benchmark",
    },
};

/// The most bytes of a failed suite's log in a verdict, and of a broken toolchain's in an error.
const FEEDBACK_BYTES: usize = 1_500;
const ERROR_BYTES: usize = 400;

/// `[verifier.options]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// The languages to use. Empty means every one whose toolchain is installed.
    languages: Vec<Language>,
    node_modules: Option<PathBuf>,
    jars: Option<PathBuf>,
}

struct Polyglot {
    languages: Vec<Language>,
    toolchains: Arc<Toolchains>,
    /// The languages of the exercises that were read.
    used: BTreeSet<Language>,
}

impl Polyglot {
    fn new(task: &Task) -> Result<Self> {
        let options: Options = task.options()?;
        let find = |path: PathBuf| {
            task.folder
                .join(&path)
                .canonicalize()
                .map_err(|e| Error::unreadable(&path, e))
        };
        let node_modules = options.node_modules.map(find).transpose()?;
        let jars = options.jars.map(find).transpose()?;
        Ok(Self {
            languages: options.languages,
            toolchains: Arc::new(Toolchains::new(node_modules, jars)),
            used: BTreeSet::new(),
        })
    }

    /// Whether the exercises in `language` are kept. A missing toolchain is an error if the task
    /// asked for the language, and otherwise a warning.
    fn keeps(&self, language: Language, reader: &Reader) -> Result<bool> {
        let is_asked_for = self.languages.contains(&language);
        if !is_asked_for && !self.languages.is_empty() {
            return Ok(false);
        }
        let Some(what) = self.toolchains.missing(language) else {
            return Ok(true);
        };
        if is_asked_for {
            let cause = format!("the {language} exercises need {what}");
            return Err(Error::input(cause)
                .hint("provide it, or remove the language from `verifier.options.languages`"));
        }
        let warning = format!("the {language} exercises are left out: they need {what}");
        reader.progress.warn(&warning);
        Ok(false)
    }

    fn suite(&self, case: &Case) -> Suite {
        Suite {
            case: case.clone(),
            toolchains: self.toolchains.clone(),
        }
    }
}

impl Format for Polyglot {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        let mut hashes = Vec::new();
        let mut kept_languages = BTreeMap::new();
        for folder in exercise::folders(path)? {
            let exercise = Exercise::read(&folder)
                .map_err(|e| e.context(format_args!("`{}`", folder.display())))?;
            let language = exercise.language;
            let is_kept = match kept_languages.get(&language) {
                Some(&is_kept) => is_kept,
                None => self.keeps(language, reader)?,
            };
            kept_languages.insert(language, is_kept);
            if is_kept {
                hashes.push(hash::of(&exercise));
                let fields = Fields::of(json!({"exercise": exercise}));
                sink(&folder, Row::held(fields, At::Record(hashes.len())))?;
            }
        }
        if hashes.is_empty() {
            let cause = format!("`{}` holds no exercise that can run here", path.display());
            return Err(Error::input(cause).hint(
                "name a checkout of Aider-AI/polyglot-benchmark, \
                 and check `verifier.options.languages`",
            ));
        }
        reader.note(Path::new("exercises"), hash::of(&hashes));
        Ok(())
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let exercise: Exercise = value::nested(&fields, "exercise")?;
        let language = exercise.language;
        let input = json!({
            "language": language,
            "instructions": exercise.instructions,
            "files": exercise.stubs(),
        });
        Ok(Record {
            id: Some(format!("{language}/{}", exercise.name)),
            domain: Some(language.to_string()),
            input: Fields::of(input),
            answer: json!(exercise.reference).into(),
            fields,
        })
    }
}

#[async_trait]
impl Kind for Polyglot {
    fn expected_output(&self) -> Option<&'static str> {
        Some("a JSON object from each file's path to its whole new text")
    }

    fn describe_tools(&self) -> Vec<ToolDescription> {
        vec![ToolDescription {
            name: "test".into(),
            signature: "(files: dict[str, str]) -> dict".into(),
            docstring: "Runs the hidden tests on these files, by path. Gives \
                `{\"passed\": bool, \"output\": str}`. A second call for an item is `Denied`."
                .into(),
        }]
    }

    fn about(&self) -> About {
        About {
            tools: &["test"],
            ..About::default().within(180.0, 8 * GIB).in_shared_process()
        }
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        let exercise: Exercise = value::nested(&record.fields, "exercise")?;
        self.used.insert(exercise.language);
        for files in [&exercise.tree.files, &exercise.reference] {
            if let Some(manifest) = files.get("Cargo.toml") {
                self.toolchains.crates.allow(manifest);
            }
        }
        Ok(FieldValue::NULL)
    }

    async fn ready(&self, kernel: &Kernel) -> Result<()> {
        for &language in &self.used {
            let probe = language.probe_script();
            let job = Job {
                program: Program::Command(self.toolchains.command(language, probe).await?),
                limits: self.about().limits,
                seed: 0,
                backend: None,
            };
            let outcome = kernel.sandbox.run(job, Arc::new(NoHost)).await?;
            if outcome.status != Status::Ok {
                let log = text::cut(outcome.stdout.trim(), ERROR_BYTES);
                let cause = format!("the {language} toolchain does not run in the sandbox: {log}");
                return Err(Error::input(cause).hint(
                    "docs/benchmarks.md says what each language needs; \
                     `verifier.options.languages` chooses them",
                ));
            }
        }
        Ok(())
    }

    async fn tools(&self, case: &Case) -> Result<Option<Box<dyn Tools>>> {
        Ok(Some(Box::new(TestTool::new(self.suite(case)))))
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let Ok(files) = Files::deserialize(output.to_value()) else {
            return Ok(invalid("return a dict from each file's path to its text"));
        };
        let report = self.suite(case).run(files, case.limits).await?;
        Ok(if report.passed {
            marked(true)
        } else {
            wrong(text::cut(&report.log, FEEDBACK_BYTES))
        })
    }
}
