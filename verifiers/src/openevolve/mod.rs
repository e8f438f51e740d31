//! `openevolve`: an evaluator written for OpenEvolve, with its cascade of stages.
//!
//! The evaluator loads the candidate itself, so the two share a sandbox, and the candidate could
//! forge its own score. It can reach no other evaluation: every stage starts in a fresh sandbox.

mod project;
mod report;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{Event, GuestGrants, Kernel};
use coevo_core::service::sandbox::{Backend, Job, NoHost, Outcome, Program};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Harness, Limits, Result, hash, text};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::project::Project;
use self::report::{COMBINED, Report};
use crate::Task;
use crate::kinds::{About, Case, Kind, invalid, reason};
use crate::read::Reader;

const DRIVER: &str = "_coevo_driver.py";
const PACKAGE: [(&str, &str); 2] = [
    (
        "openevolve/__init__.py",
        include_str!("package/__init__.py"),
    ),
    (
        "openevolve/evaluation_result.py",
        include_str!("package/evaluation_result.py"),
    ),
];
const DIRECT: &str = "evaluate";
const STAGES: [&str; 3] = ["evaluate_stage1", "evaluate_stage2", "evaluate_stage3"];

/// `[verifier.options]`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    evaluator: String,
    /// The end of the name under which the evaluator finds a candidate. Unset, it is the harness's.
    suffix: Option<String>,
    cascade: bool,
    thresholds: Vec<f64>,
    /// Further attempts at a native `evaluate` that raises.
    retries: u32,
    /// Metrics that describe a program, and stay out of a mean score.
    features: Vec<String>,
    /// Whether a score of 0 with an `error` text is a score, and not a failure.
    score_errors: bool,
    /// Environment variables that the evaluator is given.
    env: Vec<String>,
    /// Links to make beside the evaluator, by name, to paths of `sandbox.readable`.
    links: BTreeMap<String, PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            evaluator: "evaluator.py".into(),
            suffix: None,
            cascade: true,
            thresholds: vec![0.5, 0.75, 0.9],
            retries: 3,
            features: Vec::new(),
            score_errors: false,
            env: Vec::new(),
            links: BTreeMap::new(),
        }
    }
}

struct Evaluator {
    options: Options,
    /// The project and the stand-in package.
    code: Harness,
    left_out: Vec<String>,
    /// Whether the evaluator's source names `combined_score`. A result without one then has no score.
    combines: bool,
    limits: Limits,
    loaded: OnceLock<Loaded>,
}

/// What loading the evaluator once, with no candidate, gave.
struct Loaded {
    /// Bytecode, in hexadecimal. Only sandboxes read it.
    driver: String,
    evaluator: String,
    /// The functions to call in turn.
    stages: Vec<&'static str>,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    let options: Options = task.options()?;
    let Project {
        files: mut code,
        left_out,
    } = Project::read(&task.folder, &options.evaluator)?;
    let combines = ["\"{}\"", "'{}'", "{}="]
        .iter()
        .any(|form| code.source().contains(&form.replace("{}", COMBINED)));
    if code
        .files
        .iter()
        .any(|(path, source)| path.ends_with(".py") && source.contains("openevolve"))
    {
        code.files
            .extend(PACKAGE.map(|(path, source)| (path.into(), source.into())));
    }
    code.entry = DRIVER.into();
    Ok(Box::new(Evaluator {
        options,
        code,
        left_out,
        combines,
        limits: task.limits,
        loaded: OnceLock::new(),
    }))
}

impl Evaluator {
    /// The call of `driver`'s `main` among the project's files and `more`.
    fn program(&self, driver: &str, more: Option<(String, String)>, args: Vec<Value>) -> Program {
        let mut code = self.code.clone();
        code.files
            .extend(more.into_iter().chain([(DRIVER.into(), driver.into())]));
        Program::Call {
            code: code.into(),
            function: "main".into(),
            args,
        }
    }

    /// The driver's `Setting`.
    fn setting(&self) -> Value {
        let Options {
            evaluator,
            env,
            links,
            ..
        } = &self.options;
        let variables: BTreeMap<_, _> = env
            .iter()
            .filter_map(|name| Some((name, std::env::var(name).ok()?)))
            .collect();
        json!([evaluator, variables, links])
    }

    /// Runs one stage. A WebAssembly guest would fail again in the same way, so it gets one attempt.
    async fn stage(
        &self,
        kernel: &Kernel,
        loaded: &Loaded,
        function: &str,
        harness: &Harness,
        charter: &GuestGrants,
    ) -> Result<Outcome> {
        let own_suffix = harness
            .entry
            .rfind('.')
            .map_or("", |dot| &harness.entry[dot..]);
        let path = format!(
            "coevo_candidate{}",
            self.options.suffix.as_deref().unwrap_or(own_suffix)
        );
        let mut retries = if function == DIRECT {
            self.options.retries
        } else {
            0
        };
        loop {
            let args = vec![
                json!(loaded.driver),
                self.setting(),
                json!(loaded.evaluator),
                json!(function),
                json!(path),
            ];
            let program = self.program(
                include_str!("boot.py"),
                Some((path.clone(), harness.source().into())),
                args,
            );
            let is_native = kernel.sandbox.backend(&program) == Backend::Native;
            let label = format!("{}/{function}", charter.label);
            let own = GuestGrants {
                grants: charter.grants.clone(),
                limits: charter.limits,
                tools: None,
                label,
            };
            let (outcome, _) = kernel.run(program, own).await?;
            if outcome.status != Status::Error || !is_native || retries == 0 {
                return Ok(outcome);
            }
            retries -= 1;
        }
    }

    /// What one stage reported, or how it failed.
    fn read(&self, function: &str, outcome: &mut Outcome) -> Result<Report, (Status, String)> {
        if outcome.status != Status::Ok {
            return Err((
                outcome.status,
                format!("in `{function}`, {}", reason(outcome)),
            ));
        }
        let report = Report::read(outcome.output.take());
        let report = report.map_err(|fault| {
            (
                Status::InvalidOutput,
                format!("`{function}` returned {fault}"),
            )
        })?;
        match report.caught_error().filter(|_| !self.options.score_errors) {
            Some(error) => Err((
                Status::Error,
                format!(
                    "`{function}` reported the error: {}",
                    text::cut(error, 2_000)
                ),
            )),
            None => Ok(report),
        }
    }
}

#[async_trait]
impl Kind for Evaluator {
    fn about(&self) -> About {
        About {
            range: None,
            needs_answer: false,
            shared_process: true,
            one_item: true,
            ..About::default()
        }
    }

    fn admitted(&mut self, reader: &mut Reader) -> Result<()> {
        let is_ours = |path: &str| PACKAGE.iter().any(|(own, _)| *own == path);
        let files = self
            .code
            .files
            .iter()
            .chain(&self.code.binaries)
            .filter(|(path, _)| !is_ours(path));
        reader
            .files
            .extend(files.map(|(path, content)| (path.clone(), hash::sha256(content))));
        if !self.left_out.is_empty() {
            reader.progress.warn(&format!(
                "the evaluator gets no copy of `{}`: too large, or linked from elsewhere",
                self.left_out.join("`, `")
            ));
        }
        if !self.combines {
            reader.progress.warn(&format!(
                "the evaluator does not mention `{COMBINED}`; without it, the score is the mean of its numbers, and \
                 more is better"
            ));
        }
        Ok(())
    }

    async fn ready(&self, kernel: &Kernel) -> Result<()> {
        let program = self.program(include_str!("driver.py"), None, vec![self.setting()]);
        let job = Job {
            program,
            limits: self.limits,
            seed: kernel.seed,
            backend: None,
        };
        let outcome = kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        let evaluator = &self.options.evaluator;
        let Ok((driver, bytecode, names)) =
            <(String, String, Vec<String>)>::deserialize(&outcome.output)
        else {
            return Err(Error::input(format!("`{evaluator}` cannot be loaded: {}", reason(&outcome)))
                .hint("docs/openevolve.md says which packages, files and variables an evaluator can reach"));
        };
        let defines = |name: &&str| names.iter().any(|defined| defined == name);
        let most = if self.options.cascade {
            self.options.thresholds.len() + 1
        } else {
            0
        };
        let mut stages: Vec<_> = STAGES.into_iter().take(most).take_while(defines).collect();
        if stages.is_empty() {
            stages.push(Some(DIRECT).filter(defines).ok_or_else(|| {
                Error::input(format!("`{evaluator}` defines no `{DIRECT}`"))
                    .hint("add `def evaluate(program_path)`")
            })?);
        }
        self.loaded.get_or_init(|| Loaded {
            driver,
            evaluator: bytecode,
            stages,
        });
        Ok(())
    }

    /// Only the evaluator knows how a candidate is loaded.
    async fn check(&self, _: &Kernel, harness: &Arc<Harness>, _: Limits) -> Result<Option<String>> {
        let is_one_text = harness.files.len() == 1 && harness.binaries.is_empty();
        Ok((!is_one_text)
            .then(|| "an OpenEvolve evaluator takes a program of one text file".into()))
    }

    async fn run(
        &self,
        kernel: &Kernel,
        harness: &Arc<Harness>,
        _: &Case,
        charter: GuestGrants,
    ) -> Result<(Outcome, Vec<Event>)> {
        let loaded = self
            .loaded
            .get()
            .ok_or_else(|| Error::outage("the evaluator was called before it was loaded"))?;
        // What a stage prints is kept only where it fails, so that a prompt holds artifacts alone.
        let mut whole = Outcome {
            reason: None,
            ..Outcome::failed(Status::Ok, "")
        };
        let mut report = Report::default();
        for (place, function) in loaded.stages.iter().enumerate() {
            if place > 0 && !report.passes(self.options.thresholds[place - 1]) {
                break;
            }
            let mut outcome = self
                .stage(kernel, loaded, function, harness, &charter)
                .await?;
            whole.used.fuel = whole.used.fuel.saturating_add(outcome.used.fuel);
            match self.read(function, &mut outcome) {
                Ok(first) if place == 0 => report = first,
                Ok(later) => report.merge(later),
                Err(failure) => {
                    (report.failure, whole.stdout, whole.stderr) =
                        (Some(failure), outcome.stdout, outcome.stderr);
                    break;
                }
            }
        }
        Ok((
            Outcome {
                output: json!(report),
                ..whole
            },
            Vec::new(),
        ))
    }

    async fn score(&self, _: &Case, output: &Value) -> Result<Verdict> {
        Ok(match Report::deserialize(output) {
            Ok(report) => report.verdict(&self.options.features, self.combines),
            Err(_) => invalid("the output is not an evaluator's report"),
        })
    }
}
