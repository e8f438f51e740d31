//! `openevolve`: an evaluator written for OpenEvolve, with its cascade of stages.
//!
//! The evaluator loads the candidate itself, so the two share a sandbox, and the candidate could
//! forge its own score. It can reach no other evaluation: every stage starts in a fresh sandbox.
//!
//! In revision 1 of this scorer, a result needs a `combined_score` if the evaluator's source names
//! that. Since revision 2, it needs the metrics that made the initial program's score.

mod driver;
mod options;
mod places;
mod project;
mod report;
mod warnings;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{Caller, GuestGrants, GuestRun, Kernel};
use coevo_core::evaluate::mean;
use coevo_core::json::Json;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::{Backend, Outcome, Program};
use coevo_core::service::verifier::Verdict;
use coevo_core::usage::ItemUsage;
use coevo_core::{Error, Grants, Harness, Limits, Result, hash, text};
use serde::Deserialize;
use serde_json::{Map, Value};

use self::driver::Stage;
use self::options::Options;
use self::places::Layout;
pub use self::places::Places;
pub use self::project::Project;
use self::report::{COMBINED, Report};
use self::warnings::Warnings;
use crate::Task;
use crate::fields::FieldValue;
use crate::kinds::{About, Case, Kind, invalid, reason};
use crate::read::Reader;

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

struct Evaluator {
    options: Options,
    /// The project's files and the stand-in package, by their paths in the project.
    project: Harness,
    layout: Layout,
    arguments: Map<String, Value>,
    /// The files and folders of the project that are not in its copy.
    left_out: Vec<String>,
    /// Whether the evaluator's source names `combined_score`.
    mentions_combined: bool,
    has_first_scorer: bool,
    limits: Limits,
    grants: Grants,
    warnings: Warnings,
    /// Set by [`Kind::ready`].
    compiled: OnceLock<Compiled>,
    /// The metrics that made the initial program's score.
    objective: OnceLock<Vec<String>>,
    /// Whether the initial program has been evaluated, here or before a resume. It is always the first.
    is_past_initial: AtomicBool,
}

/// What came of loading the evaluator once, with no candidate.
struct Compiled {
    /// The evaluator's bytecode, in hexadecimal. Only sandboxes decode it.
    bytecode: String,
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
    let mentions_combined = mentions.iter().any(|text| code.source().contains(text));
    let may_import_package = code
        .files
        .iter()
        .any(|(path, source)| path.ends_with(".py") && source.contains("openevolve"));
    if may_import_package {
        for (path, source) in PACKAGE {
            code.files.insert(path.into(), source.into());
        }
    }
    let mut layout = options.places.as_ref().map(Layout::of).unwrap_or_default();
    // A stored copy of the project has no run bits, so `places` lists them too.
    layout.executables.extend(project.executables);
    for (name, target) in &options.links {
        layout.links.push((layout.path_of(name), target.clone()));
    }
    let arguments = serde_json::from_str(options.arguments.as_deref().unwrap_or("{}"));
    let arguments = arguments.map_err(|e| {
        Error::input(format!(
            "`verifier.options.arguments` is not a JSON object: {e}"
        ))
        .hint("write it as text, such as '{\"size\": 10}'")
    })?;
    Ok(Box::new(Evaluator {
        options,
        project: code,
        layout,
        arguments,
        left_out: project.left_out,
        mentions_combined,
        has_first_scorer: task.has_first_scorer(),
        limits: task.limits,
        grants: task.grants.clone(),
        warnings: Warnings::default(),
        compiled: OnceLock::new(),
        objective: OnceLock::new(),
        is_past_initial: AtomicBool::new(false),
    }))
}

impl Evaluator {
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

    /// Whether `report` has no score without a `combined_score`. Since revision 2 the source's word
    /// counts only where the evaluator tells of an error.
    fn requires_combined(&self, report: &Report) -> bool {
        self.mentions_combined && (self.has_first_scorer || report.tells_of_error())
    }

    /// Says what a user should know of the first program's `report`.
    fn warn_of_first(&self, report: &Report) {
        let features = &self.options.features;
        let score = report.score(features, self.requires_combined(report));
        let has_failed = report.failure.is_some() || score.is_err();
        if let Some(error) = report.error_artifact()
            && (has_failed || score == Ok(0.0))
        {
            let error = text::cut(error.trim(), MAX_ERROR);
            self.warnings.warn_once(format!(
                "the evaluator's artifacts report an error: {error}"
            ));
        }
        if !has_failed && !report.metrics.contains_key(COMBINED) {
            self.warnings.warn_once(format!(
                "the evaluator gave no `{COMBINED}`, so the score is the mean of its numbers \
                 (`{}`), and more is better",
                report.objective(features).join("`, `")
            ));
        }
    }

    /// Runs the stages in turn. The item's output is their merged [`Report`]. Its usage is that of
    /// all the stages, since the host cannot tell the evaluator's calls from the candidate's.
    async fn run_stages(
        &self,
        kernel: &Kernel,
        harness: &Arc<Harness>,
        grants: &GuestGrants,
        is_watched: bool,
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
            let stage = Stage {
                function,
                bytecode: &compiled.bytecode,
                candidate: harness,
            };
            let program = self.program(Some(stage), is_watched);
            let stage = self.run_stage(kernel, program, function, grants).await?;
            if is_watched {
                self.warnings.review(&stage, &self.project);
            }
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
        if is_watched {
            self.warn_of_first(&report);
        }
        total.output = Json::of(&report);
        Ok(GuestRun {
            exchanges: Vec::new(),
            outcome: total,
            trace: Vec::new(),
            usage,
        })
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
        for (path, content) in self.project.files.iter().chain(&self.project.binaries) {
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
        Ok(())
    }

    fn warn_to(&mut self, progress: Arc<dyn Progress>) {
        self.warnings = Warnings::to(progress);
    }

    fn set_initial(&self, verdict: &Verdict) {
        self.is_past_initial.store(true, Ordering::Relaxed);
        if !self.has_first_scorer
            && let Some(report) = verdict.output.get::<Report>()
        {
            let names = report.objective(&self.options.features);
            self.objective
                .get_or_init(|| names.into_iter().map(String::from).collect());
        }
    }

    /// Without a `combined_score`, a program can gain neither by leaving a metric out nor by adding
    /// one. Only the later stages of a cascade may add theirs.
    fn score_like_initial(&self, verdict: &mut Verdict) {
        let Some(objective) = self.objective.get() else {
            return;
        };
        if verdict.metrics.contains_key(COMBINED) {
            return;
        }
        let mut numbers = Vec::new();
        for name in objective {
            let Some(&number) = verdict.metrics.get(name) else {
                verdict.status = Status::InvalidOutput;
                verdict.feedback =
                    format!("there is no `{name}`, which the initial program's score is made of");
                return;
            };
            numbers.push(number);
        }
        if self
            .compiled
            .get()
            .is_some_and(|compiled| compiled.stages.len() == 1)
        {
            verdict.score = mean(&numbers);
        }
    }

    async fn ready(&self, kernel: &Kernel) -> Result<()> {
        self.warnings.review_variables(&self.options.env);
        let grants = GuestGrants {
            caller: Caller::Harness,
            grants: self.grants.clone(),
            limits: self.limits,
            tools: None,
            label: "evaluator".into(),
        };
        let ran = kernel.run(self.program(None, true), grants).await?;
        self.warnings.review(&ran, &self.project);
        let Some((bytecode, defined)) = ran.outcome.output.get::<(String, Vec<String>)>() else {
            return Err(Error::input(format!(
                "`{}` cannot be loaded: {}",
                self.options.evaluator,
                reason(&ran.outcome)
            ))
            .hint(
                "docs/openevolve.md says which packages, files and variables an evaluator can \
                 reach",
            ));
        };
        let stages = self.stages(&defined)?;
        tracing::info!(?stages, "loaded the evaluator");
        self.compiled.get_or_init(|| Compiled { bytecode, stages });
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

    async fn run(
        &self,
        kernel: &Kernel,
        harness: &Arc<Harness>,
        _: &Case,
        grants: GuestGrants,
    ) -> Result<GuestRun> {
        // Only the user's own program is watched, so that no candidate can word a warning. Watching
        // slows it, so it then runs again for its score, unless it has used up all its time.
        if !self.is_past_initial.swap(true, Ordering::Relaxed) {
            let watched = self.run_stages(kernel, harness, &grants, true).await?;
            let failure = watched
                .outcome
                .output
                .get::<Report>()
                .and_then(|report| report.failure);
            if matches!(failure, Some((Status::Timeout, _))) {
                return Ok(watched);
            }
        }
        self.run_stages(kernel, harness, &grants, false).await
    }

    async fn score(&self, _: &Case, output: &FieldValue) -> Result<Verdict> {
        Ok(match Report::deserialize(output.to_value()) {
            Ok(report) => {
                let requires_combined = self.requires_combined(&report);
                report.verdict(&self.options.features, requires_combined)
            }
            Err(_) => invalid("the output is not an evaluator's report"),
        })
    }
}
