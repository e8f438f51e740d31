//! Aider's Polyglot: Exercism exercises in six languages, whose own test suites must pass.

mod crates;
mod exercise;
mod language;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use coevo_core::abi::{Answer, HostError, Status};
use coevo_core::dispatch::{Kernel, Tools};
use coevo_core::service::sandbox::{Answered, Halt, Job, NoHost, Program};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Allowance, Error, Limits, Result, text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Benchmark, arguments, host};
use crate::Task;
use crate::data::{Format, Record};
use crate::kinds::{About, Case, Kind, invalid, marked, reason, wrong};
use crate::read::{At, Reader, Row, Sink};
use crate::value::{self, Fields};
use exercise::{Exercise, Files};
use language::{Language, Toolchains};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "polyglot",
    kind: |task| Ok(Box::new(Polyglot::new(task)?)),
    format: |task| Ok(Box::new(Polyglot::new(task)?)),
    download: (
        "git clone https://github.com/Aider-AI/polyglot-benchmark && \
         git -C polyglot-benchmark checkout 7e0611e77b54e2dea774cdc0aa00cf9f7ed6144f",
        "polyglot-benchmark",
    ),
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// When empty, every language whose toolchain is installed.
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
        let Options {
            languages,
            node_modules,
            jars,
        } = task.options()?;
        let find = |path: PathBuf| {
            task.folder
                .join(&path)
                .canonicalize()
                .map_err(|e| Error::unreadable(&path, e))
        };
        let (node_modules, jars) = (
            node_modules.map(find).transpose()?,
            jars.map(find).transpose()?,
        );
        let toolchains = Arc::new(Toolchains {
            node_modules,
            jars,
            ..Toolchains::default()
        });
        Ok(Self {
            languages,
            toolchains,
            used: BTreeSet::new(),
        })
    }
}

impl Format for Polyglot {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        let (mut hashes, mut missing) = (Vec::new(), BTreeMap::new());
        for folder in exercise::folders(path)? {
            let exercise = Exercise::read(&folder)
                .map_err(|e| e.context(format_args!("`{}`", folder.display())))?;
            let language = exercise.language;
            if !self.languages.is_empty() && !self.languages.contains(&language) {
                continue;
            }
            match missing
                .entry(language)
                .or_insert_with(|| self.toolchains.missing(language))
            {
                Some(what) if !self.languages.is_empty() => {
                    return Err(
                        Error::input(format!("the {language} exercises need {what}")).hint(
                            "provide it, or remove the language from `verifier.options.languages`",
                        ),
                    );
                }
                Some(what) => reader.progress.warn(&format!(
                    "the {language} exercises are left out: they need {what}"
                )),
                None => {
                    hashes.push(coevo_core::hash::of(&exercise));
                    sink(
                        &folder,
                        Row::held(
                            value::object(json!({"exercise": exercise})),
                            At::Record(hashes.len()),
                        ),
                    )?;
                }
            }
        }
        if hashes.is_empty() {
            return Err(Error::input(format!("`{}` holds no exercise that can run here", path.display()))
                .hint("name a checkout of Aider-AI/polyglot-benchmark, and check `verifier.options.languages`"));
        }
        reader.note(Path::new("exercises"), coevo_core::hash::of(&hashes));
        Ok(())
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let exercise: Exercise = value::nested(&fields, "exercise")?;
        let (language, files) = (exercise.language, exercise.stubs());
        Ok(Record {
            id: Some(format!("{language}/{}", exercise.name)),
            domain: Some(language.to_string()),
            input: value::object(
                json!({"language": language, "instructions": exercise.instructions, "files": files}),
            ),
            answer: json!(exercise.reference),
            fields,
        })
    }
}

#[async_trait]
impl Kind for Polyglot {
    fn about(&self) -> About {
        About {
            tools: &["test"],
            ..About::default().within(180.0, 8 << 30).in_shared_process()
        }
    }

    fn admit(&mut self, record: &Record) -> Result<Value> {
        let exercise: Exercise = value::nested(&record.fields, "exercise")?;
        self.used.insert(exercise.language);
        self.toolchains
            .crates
            .allow(exercise.tree.files.get("Cargo.toml"));
        self.toolchains
            .crates
            .allow(exercise.reference.get("Cargo.toml"));
        Ok(Value::Null)
    }

    async fn ready(&self, kernel: &Kernel) -> Result<()> {
        for language in &self.used {
            let program =
                Program::Command(self.toolchains.command(*language, language.probe()).await?);
            let job = Job {
                program,
                limits: self.about().limits,
                seed: 0,
                backend: None,
            };
            let outcome = kernel.sandbox.run(job, Arc::new(NoHost)).await?;
            if outcome.status != Status::Ok {
                let said = text::cut(outcome.stdout.trim(), 400);
                return Err(Error::input(format!("the {language} toolchain does not run in the sandbox: {said}"))
                    .hint(
                        "docs/benchmarks.md says what each language needs; `verifier.options.languages` chooses them",
                    ));
            }
        }
        Ok(())
    }

    async fn tools(&self, case: &Case) -> Result<Option<Box<dyn Tools>>> {
        Ok(Some(Box::new(Suite {
            case: case.clone(),
            toolchains: self.toolchains.clone(),
            tried: false.into(),
        })))
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let Ok(files) = Files::deserialize(output) else {
            return Ok(invalid("return a dict from each file's path to its text"));
        };
        let suite = Suite {
            case: case.clone(),
            toolchains: self.toolchains.clone(),
            tried: false.into(),
        };
        let (passed, log, _) = suite.run(files, case.limits).await?;
        Ok(if passed {
            marked(true)
        } else {
            wrong(text::cut(&log, 1_500))
        })
    }
}

/// One exercise's tests. As the `test` tool, they give a harness Aider's second try.
struct Suite {
    case: Case,
    toolchains: Arc<Toolchains>,
    tried: AtomicBool,
}

impl Suite {
    /// Whether the tests pass with `files`, what they printed, and what that took.
    async fn run(&self, files: Files, limits: Limits) -> Result<(bool, String, Allowance)> {
        let mut exercise: Exercise = value::nested(&self.case.record.fields, "exercise")?;
        exercise.accept(files);
        // A last test with a name that no candidate knows shows that the suite ran to its end.
        let canary = format!("zzz_{:032x}", rand::random::<u128>());
        let signs = exercise
            .language
            .arm(&mut exercise.tree.files, &exercise.tests, &canary);
        let mut command = self
            .toolchains
            .command(exercise.language, exercise.language.script())
            .await?;
        command.readable.extend(
            self.toolchains
                .crates
                .provide(&mut exercise.tree.files)
                .await?,
        );
        let scratch = host::Scratch::new()?;
        let folder = scratch.path().join(&exercise.name);
        exercise.tree.write(&folder)?;
        command.folder = Some(folder.clone());

        let job = Job {
            limits,
            ..self.case.job(Program::Command(command))
        };
        let outcome = self.case.kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        let finished = signs.iter().all(|sign| outcome.stdout.contains(sign));
        let ending = match outcome.status {
            Status::Ok if exercise.language.reports_failure(&outcome.stdout) => {
                "the tests failed".into()
            }
            Status::Ok if finished => String::new(),
            Status::Ok => "the tests stopped before their end".into(),
            Status::Error => "the tests failed".into(),
            _ => reason(&outcome),
        };
        let lines = outcome
            .stdout
            .lines()
            .filter(|line| !line.contains(&canary))
            .chain([ending.as_str()]);
        let log = lines
            .collect::<Vec<_>>()
            .join("\n")
            .replace(&*folder.to_string_lossy(), ".");
        Ok((ending.is_empty(), log, outcome.used))
    }
}

#[async_trait]
impl Tools for Suite {
    async fn call(&self, _: &str, args: Fields, limits: Limits) -> Result<Answered, Halt> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            files: Files,
        }
        let files = match arguments::<Arguments>(args) {
            Ok(arguments) => arguments.files,
            Err(error) => return Ok(Err(error).into()),
        };
        if self.tried.swap(true, Ordering::Relaxed) {
            return Ok(Err(HostError::Denied(
                "`test` can be called once for an item".into(),
            ))
            .into());
        }
        let seconds = limits.seconds.min(self.case.limits.seconds);
        let (passed, log, used) = self
            .run(
                files,
                Limits {
                    seconds,
                    ..self.case.limits
                },
            )
            .await?;
        Ok(Answered {
            answer: Ok(Answer::Tool(
                json!({"passed": passed, "output": text::cut(&log, 16_000)}),
            )),
            used,
        })
    }
}
