//! The values of `verifier.kind`. A new kind is one module, and one line of [`KINDS`].

mod any_of;
pub mod choice;
mod exact;
pub mod f1;
pub mod function;
pub mod json;
pub mod judge;
pub mod number;
mod script;
pub mod set;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{GuestGrants, GuestRun, Kernel, Tools};
use coevo_core::json::Json;
use coevo_core::recipe::Prompts;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::{Job, NoHost, Outcome, Program};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::usage::ItemUsage;
use coevo_core::{Error, Harness, Limits, Result, hash, text};
use serde_json::Value;

use crate::data::Record;
use crate::fields::{FieldValue, Fields};
use crate::read::Reader;
use crate::references::ReferenceCheck;
use crate::{Task, ToolDescription, benchmarks};

/// Makes a kind for a task.
pub type Build = fn(&Task) -> Result<Box<dyn Kind>>;

/// The kinds that are not benchmarks.
const KINDS: &[(&str, Build)] = &[
    ("exact", exact::build),
    ("number", number::build),
    ("choice", choice::build),
    ("f1", f1::build),
    ("json", json::build),
    ("set", set::build),
    ("judge", judge::build),
    ("script", script::build),
    (function::KIND, function::build),
    ("openevolve", crate::openevolve::build),
];

/// The function that a harness exports.
const SOLVE: &str = "solve";

/// Makes the kind that the task names.
pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    let name = task.verifier.kind.as_str();
    let mut all = KINDS.to_vec();
    for benchmark in benchmarks::ALL {
        all.push((benchmark.name, benchmark.kind));
    }
    let Some((_, build)) = all.iter().find(|(known, _)| *known == name) else {
        let cause = if name.is_empty() {
            "`verifier.kind` is not set".into()
        } else {
            format!("`{name}` is not a verifier")
        };
        let known = all.iter().map(|(name, _)| *name);
        return Err(Error::input(cause).hint(text::suggest(name, known)));
    };
    task.verifier.check()?;
    let kind = build(task)?;
    if task.verifier.alternatives == Some(true) {
        return Ok(Box::new(any_of::AnyOf(kind)));
    }
    Ok(kind)
}

/// What is fixed about a kind.
#[derive(Clone, Copy)]
pub struct About {
    /// The lowest and the highest score. Where it is unset, the task gives range and direction.
    pub range: Option<(f64, f64)>,
    /// Whether every record must have an answer.
    pub needs_answer: bool,
    /// Whether it has [`Kind::labels`], which macro-F1 needs.
    pub has_labels: bool,
    /// Whether one output could be given for every item, and costs nothing to score.
    pub has_baseline: bool,
    /// Whether it calls the `judge` model.
    pub judged: bool,
    /// Whether the same output always earns the same verdict.
    pub reproducible: bool,
    /// Whether the tests share a process with the code under test.
    pub shared_process: bool,
    /// Whether there is only one problem. Training and validation then share an item, and the test
    /// split repeats it with other random numbers.
    pub one_item: bool,
    /// Whether an item is skipped if its own reference solution fails.
    pub checks_references: bool,
    /// The tools that [`Kind::tools`] offers.
    pub tools: &'static [&'static str],
    /// The defaults of `[verifier.limits]`.
    pub limits: Limits,
}

impl Default for About {
    fn default() -> Self {
        Self {
            range: Some((0.0, 1.0)),
            needs_answer: true,
            has_labels: false,
            has_baseline: false,
            judged: false,
            reproducible: true,
            shared_process: false,
            one_item: false,
            checks_references: false,
            tools: &[],
            limits: Limits {
                fuel: 500_000_000_000,
                memory: 1 << 30,
                seconds: 120.0,
                calls: 256,
                tokens: 200_000,
                output: 64 << 20,
            },
        }
    }
}

impl About {
    /// A kind that only compares the output with the answer.
    pub fn comparing() -> Self {
        Self {
            has_baseline: true,
            ..Self::default()
        }
    }

    /// One that compares labels.
    pub fn labelling() -> Self {
        Self {
            has_labels: true,
            ..Self::comparing()
        }
    }

    /// Sets a benchmark's own limits on time and memory, and lifts the limit on fuel.
    pub fn within(mut self, seconds: f64, memory: u64) -> Self {
        const AMPLE_FUEL: u64 = 1 << 50;
        self.limits.fuel = AMPLE_FUEL;
        self.limits.seconds = seconds;
        self.limits.memory = memory;
        self
    }

    /// Marks a kind whose tests run natively, in the process of the code under test.
    pub fn in_shared_process(mut self) -> Self {
        self.reproducible = false;
        self.shared_process = true;
        self
    }
}

/// The labels that an item has, and those that an output gives it, in one spelling.
#[derive(Default)]
pub struct Labels {
    pub expected: BTreeSet<String>,
    pub given: BTreeSet<String>,
}

/// One item, while it is being run and scored.
#[derive(Clone)]
pub struct Case {
    /// The kernel of scorers, tools and programs under test.
    pub kernel: Kernel,
    pub record: Arc<Record>,
    pub attachments: Arc<Fields>,
    /// The item's label. The label of each model request for the item starts with it and a slash.
    pub label: String,
    /// Names the random numbers of the item's scorer, tools and programs under test.
    pub scorer_label: String,
    /// It covers hidden fields, so only the journal may see it.
    pub item_hash: String,
    /// That of the harness under test. It is empty for a reference solution.
    pub harness_hash: String,
    /// The texts that a scorer may send to a model.
    pub prompts: Prompts,
    /// Whether the run keeps the scorer that its kind had before any correction.
    pub has_first_scorer: bool,
    /// `[verifier.limits]`.
    pub limits: Limits,
    /// The harness's own run time, once it has returned.
    pub seconds: f64,
    /// What the harness used, once it has returned.
    pub usage: ItemUsage,
}

impl Case {
    /// Names the requests that a `script` makes to services while this harness is on this item.
    pub fn service_label(&self, script: &str) -> String {
        format!("{}/{}/{script}", self.item_hash, self.harness_hash)
    }

    /// A job within the verifier's limits, whose random numbers are not the harness's.
    pub fn job(&self, program: Program) -> Job {
        Job {
            program,
            limits: self.limits,
            seed: hash::seed(self.kernel.seed, &self.scorer_label),
            backend: None,
        }
    }
}

/// One way to run and score an item.
#[async_trait]
pub trait Kind: Send + Sync {
    fn about(&self) -> About {
        About::default()
    }

    /// What a harness must return, in words for a policy, where the kind fixes that.
    fn expected_output(&self) -> Option<&'static str> {
        None
    }

    /// Whether [`run`](Self::run) calls the harness's `solve(item)`.
    fn calls_solve(&self) -> bool {
        true
    }

    /// Describes the kind's own tools for a policy.
    fn describe_tools(&self) -> Vec<ToolDescription> {
        Vec::new()
    }

    /// Checks a record as it is loaded, and gives its answer in the form that all spellings share.
    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        Ok(record.answer.clone())
    }

    /// Is called after the last [`admit`](Self::admit), to add warnings and files' hashes.
    fn admitted(&mut self, _reader: &mut Reader) -> Result<()> {
        Ok(())
    }

    /// Is called once, before any guest runs, with where the kind's later warnings go.
    fn warn_to(&mut self, _progress: Arc<dyn Progress>) {}

    /// See [`Verifier::set_initial`](coevo_core::service::verifier::Verifier::set_initial).
    fn set_initial(&self, _verdict: &Verdict) {}

    /// Makes a scored `verdict` comparable with the initial harness's, or else fails it.
    fn score_like_initial(&self, _verdict: &mut Verdict) {}

    /// Fails where this machine could score no item. It is called once, before any harness runs.
    async fn ready(&self, _kernel: &Kernel) -> Result<()> {
        Ok(())
    }

    /// The right output for `record`, or null.
    fn answer(&self, record: &Record) -> Value {
        record.answer.to_value()
    }

    /// It is called only where [`About::has_labels`].
    fn labels(&self, _record: &Record, _output: &FieldValue) -> Labels {
        Labels::default()
    }

    /// Tries the item's reference solution. It is called only where [`About::checks_references`].
    async fn check_reference(&self, _case: &Case) -> Result<ReferenceCheck> {
        Ok(ReferenceCheck { failure: None })
    }

    /// The kind's own tools, for one item.
    async fn tools(&self, _case: &Case) -> Result<Option<Box<dyn Tools>>> {
        Ok(None)
    }

    /// Why `harness` cannot be loaded, if it cannot.
    async fn check(
        &self,
        kernel: &Kernel,
        harness: &Arc<Harness>,
        limits: Limits,
    ) -> Result<Option<String>> {
        let job = Job {
            program: Program::Load {
                code: harness.clone(),
                function: SOLVE.into(),
            },
            limits,
            seed: kernel.seed,
            backend: None,
        };
        let outcome = kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        Ok((outcome.status != Status::Ok).then(|| reason(&outcome)))
    }

    /// Runs the harness. Of the item, it is handed the inputs and the attachments and nothing else.
    async fn run(
        &self,
        kernel: &Kernel,
        harness: &Arc<Harness>,
        case: &Case,
        grants: GuestGrants,
    ) -> Result<GuestRun> {
        let mut item = case.record.input.clone();
        item.extend(&case.attachments);
        let program = call(harness.clone(), SOLVE, vec![Json::of(&item)]);
        kernel.run(program, grants).await
    }

    /// The status, score, feedback, metrics and artifacts for what the harness returned.
    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict>;

    /// The benchmark's official predictions file, where it has one.
    fn predictions(&self, _model: &str, _rows: &[(Item, Verdict)]) -> Option<String> {
        None
    }
}

/// The program that calls `function` of `code` with `args`.
pub fn call(code: Arc<Harness>, function: &str, args: Vec<Json>) -> Program {
    Program::Call {
        code,
        function: function.into(),
        args,
    }
}

/// Why a guest ended.
pub fn reason(outcome: &Outcome) -> String {
    match &outcome.reason {
        Some(reason) => reason.clone(),
        None => format!("it ended with the status `{}`", outcome.status),
    }
}

pub fn scored(score: f64) -> Verdict {
    Verdict {
        score: Some(score),
        ..Verdict::default()
    }
}

/// A score of 1 for a right output, and 0 for a wrong one.
pub fn marked(is_right: bool) -> Verdict {
    scored(is_right.into())
}

/// A score of 0, and why. A policy may see `feedback`, so it must not give the answer away.
pub fn wrong(feedback: impl Into<String>) -> Verdict {
    Verdict {
        feedback: feedback.into(),
        ..scored(0.0)
    }
}

/// The verdict on an output that cannot be scored at all.
pub fn invalid(feedback: impl Into<String>) -> Verdict {
    Verdict {
        status: Status::InvalidOutput,
        feedback: feedback.into(),
        ..Verdict::default()
    }
}

/// The trimmed text of an answer, which must not be empty.
fn answer_text(answer: &FieldValue) -> Result<String> {
    match answer.text().trim() {
        "" => Err(empty_answer()),
        text => Ok(text.into()),
    }
}

fn empty_answer() -> Error {
    Error::input("the answer is empty")
        .hint("fill it in, or leave such records out with `data.skip_unanswered = true`")
}

/// The right answers. A list holds several, and any other value is the only one.
fn alternatives(answer: &FieldValue) -> Vec<FieldValue> {
    match answer.to_value() {
        Value::Array(list) if !list.is_empty() => list.into_iter().map(FieldValue::from).collect(),
        _ => vec![answer.clone()],
    }
}
