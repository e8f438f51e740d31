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
use coevo_core::dispatch::{GuestGrants, GuestRun, Kernel};
use coevo_core::json::Json;
use coevo_core::service::sandbox::{Backend, Job, NoHost, Outcome, Program};
use coevo_core::service::verifier::Verdict;
use coevo_core::usage::ItemUsage;
use coevo_core::{Error, Harness, Limits, Result, hash, text};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::project::Project;
use self::report::{COMBINED, Report};
use crate::Task;
use crate::fields::FieldValue;
use crate::kinds::{About, Case, Kind, invalid, reason};
use crate::read::Reader;

/// The name of the driver in its sandbox.
const DRIVER: &str = "_coevo_driver.py";
/// The paths and texts of a stand-in for the `openevolve` package.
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
/// The function of an evaluator without a cascade.
const DIRECT: &str = "evaluate";
/// The functions of a cascade, in order.
const STAGES: [&str; 3] = ["evaluate_stage1", "evaluate_stage2", "evaluate_stage3"];
/// The most bytes of an evaluator's error that go into feedback.
const MAX_ERROR: usize = 2_000;

/// `[verifier.options]`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Options {
    evaluator: String,
    /// The extension of the file in which the evaluator finds a candidate. Unset, it is the
    /// harness's own.
    suffix: Option<String>,
    cascade: bool,
    /// The score that each stage must reach for the next to run.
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
    /// The project's files and the stand-in package.
    code: Harness,
    /// The files and folders of the project that are not in `code`.
    left_out: Vec<String>,
    /// Whether the evaluator's source names `combined_score`. A result without one then has no
    /// score.
    requires_combined: bool,
    limits: Limits,
    /// Set by [`Kind::ready`].
    compiled: OnceLock<Compiled>,
}

/// What came of loading the evaluator once, with no candidate.
struct Compiled {
    /// The driver's bytecode, in hexadecimal. Only sandboxes decode it.
    driver: String,
    /// The evaluator's bytecode, likewise.
    evaluator: String,
    /// The functions to call in turn.
    stages: Vec<&'static str>,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    let options: Options = task.options()?;
    let project = Project::read(&task.folder, &options.evaluator)?;
    let mut code = project.files;
    let mentions = [
        format!("\"{COMBINED}\""),
        format!("'{COMBINED}'"),
        format!("{COMBINED}="),
    ];
    let requires_combined = mentions.iter().any(|text| code.source().contains(text));
    let may_import_package = code
        .files
        .iter()
        .any(|(path, source)| path.ends_with(".py") && source.contains("openevolve"));
    if may_import_package {
        for (path, source) in PACKAGE {
            code.files.insert(path.into(), source.into());
        }
    }
    code.entry = DRIVER.into();
    Ok(Box::new(Evaluator {
        options,
        code,
        left_out: project.left_out,
        requires_combined,
        limits: task.limits,
        compiled: OnceLock::new(),
    }))
}

/// The program that calls `main` of `driver` among the files of `code`.
fn call_driver(mut code: Harness, driver: &str, args: Vec<Json>) -> Program {
    code.files.insert(DRIVER.into(), driver.into());
    Program::Call {
        code: code.into(),
        function: "main".into(),
        args,
    }
}

impl Evaluator {
    /// The `Setting` of `driver.py`: the evaluator's path, its variables and its links.
    fn setting(&self) -> Value {
        let mut variables = BTreeMap::new();
        for name in &self.options.env {
            if let Ok(value) = std::env::var(name) {
                variables.insert(name, value);
            }
        }
        json!([self.options.evaluator, variables, self.options.links])
    }

    /// The functions to call in turn, for an evaluator that has `defined` these names.
    fn stages(&self, defined: &[String]) -> Result<Vec<&'static str>> {
        let is_defined = |name: &&str| defined.iter().any(|defined| defined == name);
        if self.options.cascade && is_defined(&STAGES[0]) {
            // Each stage after the first needs a threshold.
            let reachable = STAGES.into_iter().take(self.options.thresholds.len() + 1);
            return Ok(reachable.take_while(is_defined).collect());
        }
        if is_defined(&DIRECT) {
            return Ok(vec![DIRECT]);
        }
        let evaluator = &self.options.evaluator;
        Err(Error::input(format!("`{evaluator}` defines no `{DIRECT}`"))
            .hint("add `def evaluate(program_path)`"))
    }

    /// The program that calls the evaluator's `function` on a file that holds `harness`.
    fn stage_program(&self, compiled: &Compiled, function: &str, harness: &Harness) -> Program {
        let entry = &harness.entry;
        let own_suffix = entry.rfind('.').map_or("", |dot| &entry[dot..]);
        let suffix = self.options.suffix.as_deref().unwrap_or(own_suffix);
        let path = format!("coevo_candidate{suffix}");
        let args = vec![
            Json::of(&compiled.driver),
            self.setting().into(),
            Json::of(&compiled.evaluator),
            function.into(),
            Json::of(&path),
        ];
        let mut code = self.code.clone();
        code.files.insert(path, harness.source().into());
        call_driver(code, include_str!("boot.py"), args)
    }

    /// Runs the stage `function`. Only a native `evaluate` is tried again when it raises, since a
    /// WebAssembly guest would fail in the same way.
    async fn run_stage(
        &self,
        kernel: &Kernel,
        program: Program,
        function: &str,
        item_grants: &GuestGrants,
    ) -> Result<GuestRun> {
        let mut retries = 0;
        if function == DIRECT && kernel.sandbox.backend(&program) == Backend::Native {
            retries = self.options.retries;
        }
        loop {
            let grants = GuestGrants {
                caller: item_grants.caller.clone(),
                grants: item_grants.grants.clone(),
                limits: item_grants.limits,
                tools: None,
                label: format!("{}/{function}", item_grants.label),
            };
            let ran = kernel.run(program.clone(), grants).await?;
            tracing::debug!(function, status = %ran.outcome.status, retries, "ran a stage");
            if ran.outcome.status != Status::Error || retries == 0 {
                return Ok(ran);
            }
            retries -= 1;
        }
    }

    /// Takes the report out of a stage's outcome. The error is the status and reason of a failure.
    fn take_report(
        &self,
        function: &str,
        outcome: &mut Outcome,
    ) -> Result<Report, (Status, String)> {
        if outcome.status != Status::Ok {
            let reason = format!("in `{function}`, {}", reason(outcome));
            return Err((outcome.status, reason));
        }
        let report = Report::read(outcome.output.to_value()).map_err(|fault| {
            let reason = format!("`{function}` returned {fault}");
            (Status::InvalidOutput, reason)
        })?;
        if !self.options.score_errors
            && let Some(error) = report.caught_error()
        {
            let error = text::cut(error, MAX_ERROR);
            let reason = format!("`{function}` reported the error: {error}");
            return Err((Status::Error, reason));
        }
        Ok(report)
    }
}

#[async_trait]
impl Kind for Evaluator {
    fn calls_solve(&self) -> bool {
        false
    }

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
        for (path, content) in self.code.files.iter().chain(&self.code.binaries) {
            let is_stand_in = PACKAGE.iter().any(|(own, _)| own == path);
            if !is_stand_in {
                reader.files.insert(path.clone(), hash::sha256(content));
            }
        }
        if !self.left_out.is_empty() {
            reader.progress.warn(&format!(
                "the evaluator gets no copy of `{}`: too large, or linked from elsewhere",
                self.left_out.join("`, `")
            ));
        }
        if !self.requires_combined {
            reader.progress.warn(&format!(
                "the evaluator does not mention `{COMBINED}`; without it, the score is the mean \
                 of its numbers, and more is better"
            ));
        }
        Ok(())
    }

    async fn ready(&self, kernel: &Kernel) -> Result<()> {
        let driver = include_str!("driver.py");
        let job = Job {
            program: call_driver(self.code.clone(), driver, vec![self.setting().into()]),
            limits: self.limits,
            seed: kernel.seed,
            backend: None,
        };
        let outcome = kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        let returned = <(String, String, Vec<String>)>::deserialize(outcome.output.to_value());
        let Ok((driver, evaluator, defined)) = returned else {
            return Err(Error::input(format!(
                "`{}` cannot be loaded: {}",
                self.options.evaluator,
                reason(&outcome)
            ))
            .hint(
                "docs/openevolve.md says which packages, files and variables an evaluator can \
                 reach",
            ));
        };
        let stages = self.stages(&defined)?;
        tracing::info!(?stages, "loaded the evaluator");
        self.compiled.get_or_init(|| Compiled {
            driver,
            evaluator,
            stages,
        });
        Ok(())
    }

    /// Only the evaluator knows how to load a candidate, so this checks no more than its shape.
    async fn check(&self, _: &Kernel, harness: &Arc<Harness>, _: Limits) -> Result<Option<String>> {
        if harness.files.len() == 1 && harness.binaries.is_empty() {
            return Ok(None);
        }
        let fault = "an OpenEvolve evaluator takes a program of one text file";
        Ok(Some(fault.into()))
    }

    /// Runs the stages in turn. The item's output is their merged [`Report`]. Its usage is that of
    /// all the stages, since the host cannot tell the evaluator's calls from the candidate's.
    async fn run(
        &self,
        kernel: &Kernel,
        harness: &Arc<Harness>,
        _: &Case,
        grants: GuestGrants,
    ) -> Result<GuestRun> {
        let Some(compiled) = self.compiled.get() else {
            return Err(Error::outage(
                "the evaluator was called before it was loaded",
            ));
        };
        let mut total = Outcome {
            reason: None,
            ..Outcome::failed(Status::Ok, "")
        };
        let mut usage = ItemUsage::default();
        let mut report = Report::default();
        for (index, function) in compiled.stages.iter().enumerate() {
            if index > 0 && !report.passes(self.options.thresholds[index - 1]) {
                break;
            }
            let program = self.stage_program(compiled, function, harness);
            let stage = self.run_stage(kernel, program, function, &grants).await?;
            usage.add(&stage.usage);
            let mut outcome = stage.outcome;
            total.used.fuel = total.used.fuel.saturating_add(outcome.used.fuel);
            match self.take_report(function, &mut outcome) {
                Ok(first) if index == 0 => report = first,
                Ok(later) => report.merge(later),
                Err(failure) => {
                    // What a stage prints is kept only if it fails. Otherwise the policy is shown
                    // the artifacts alone.
                    report.failure = Some(failure);
                    total.stdout = outcome.stdout;
                    total.stderr = outcome.stderr;
                    break;
                }
            }
        }
        total.output = Json::of(&report);
        Ok(GuestRun {
            exchanges: Vec::new(),
            outcome: total,
            trace: Vec::new(),
            usage,
        })
    }

    async fn score(&self, _: &Case, output: &FieldValue) -> Result<Verdict> {
        Ok(match Report::deserialize(output.to_value()) {
            Ok(report) => report.verdict(&self.options.features, self.requires_combined),
            Err(_) => invalid("the output is not an evaluator's report"),
        })
    }
}
