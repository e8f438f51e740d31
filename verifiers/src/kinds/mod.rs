//! The values of `verifier.kind`. A new kind is one module, and one line of [`KINDS`].

pub mod choice;
mod exact;
pub mod f1;
pub mod judge;
pub mod number;
mod script;

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{Event, GuestGrants, Kernel, Tools};
use coevo_core::recipe::Prompts;
use coevo_core::service::sandbox::{Job, NoHost, Outcome, Program};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, Harness, Limits, Result, hash, text};
use serde_json::Value;

use crate::data::Record;
use crate::read::Reader;
use crate::value::{self, Fields};
use crate::{Task, benchmarks};

pub type Build = fn(&Task) -> Result<Box<dyn Kind>>;

/// The kinds that are not benchmarks.
const KINDS: &[(&str, Build)] = &[
    ("exact", exact::build),
    ("number", number::build),
    ("choice", choice::build),
    ("f1", f1::build),
    ("judge", judge::build),
    ("script", script::build),
    ("openevolve", crate::openevolve::build),
];

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    let name = task.verifier.kind.as_str();
    let all = || {
        KINDS.iter().copied().chain(
            benchmarks::ALL
                .iter()
                .map(|benchmark| (benchmark.name, benchmark.kind)),
        )
    };
    let (_, build) = all().find(|(known, _)| *known == name).ok_or_else(|| {
        let cause = if name.is_empty() {
            "`verifier.kind` is not set".into()
        } else {
            format!("`{name}` is not a verifier")
        };
        Error::input(cause).hint(text::suggest(name, all().map(|(name, _)| name)))
    })?;
    task.verifier.check()?;
    build(task)
}

/// What is fixed about a kind.
#[derive(Clone, Copy)]
pub struct About {
    /// Unset, the task gives the range and the direction.
    pub range: Option<(f64, f64)>,
    pub needs_answer: bool,
    /// Whether it calls the `judge` model.
    pub judged: bool,
    pub reproducible: bool,
    pub shared_process: bool,
    /// Whether there is only one problem. Training and validation then share an item, and the test
    /// split repeats it with other random numbers.
    pub one_item: bool,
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
            judged: false,
            reproducible: true,
            shared_process: false,
            one_item: false,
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
    /// With a benchmark's own limits on time and memory.
    pub fn within(self, seconds: f64, memory: u64) -> Self {
        Self {
            limits: Limits {
                fuel: 1 << 50,
                seconds,
                memory,
                ..self.limits
            },
            ..self
        }
    }

    /// For tests that run natively, in the process of the code under test.
    pub fn in_shared_process(self) -> Self {
        Self {
            reproducible: false,
            shared_process: true,
            ..self
        }
    }
}

/// One item, while it is being scored.
#[derive(Clone)]
pub struct Case {
    /// For scorers, tools and programs under test.
    pub kernel: Kernel,
    pub record: Arc<Record>,
    pub attachments: Arc<Fields>,
    /// Names the item, for random numbers and the reply cache.
    pub label: String,
    /// The texts that a scorer may send to a model.
    pub prompts: Prompts,
    /// `[verifier.limits]`.
    pub limits: Limits,
    /// The harness's own run time, once it has returned.
    pub seconds: f64,
}

impl Case {
    /// A job within the verifier's limits, whose random numbers are not the harness's.
    pub fn job(&self, program: Program) -> Job {
        let seed = hash::seed(self.kernel.seed, &format!("{}/scorer", self.label));
        Job {
            program,
            limits: self.limits,
            seed,
            backend: None,
        }
    }
}

#[async_trait]
pub trait Kind: Send + Sync {
    fn about(&self) -> About {
        About::default()
    }

    /// Checks a record as it is loaded. Gives its answer in the one form that every spelling shares.
    fn admit(&mut self, record: &Record) -> Result<Value> {
        Ok(record.answer.clone())
    }

    /// Follows the last [`admit`](Self::admit).
    fn admitted(&mut self, _reader: &mut Reader) -> Result<()> {
        Ok(())
    }

    /// Fails where no item could be scored on this machine. It is called once, before any guest runs.
    async fn ready(&self, _kernel: &Kernel) -> Result<()> {
        Ok(())
    }

    /// The right output for `record`, or null.
    fn answer(&self, record: &Record) -> Value {
        record.answer.clone()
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
        fault(kernel, harness.clone(), "solve", limits).await
    }

    /// Runs the harness on the item.
    async fn run(
        &self,
        kernel: &Kernel,
        harness: &Arc<Harness>,
        case: &Case,
        charter: GuestGrants,
    ) -> Result<(Outcome, Vec<Event>)> {
        let args = vec![
            case.record
                .input
                .clone()
                .into_iter()
                .chain(Fields::clone(&case.attachments))
                .collect(),
        ];
        kernel
            .run(
                Program::Call {
                    code: harness.clone(),
                    function: "solve".into(),
                    args,
                },
                charter,
            )
            .await
    }

    /// The status, score, feedback, metrics and artifacts for what the harness returned.
    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict>;

    /// The official predictions file.
    fn predictions(&self, _model: &str, _rows: &[(Item, Verdict)]) -> Option<String> {
        None
    }
}

/// Why `code` does not load or has no `function`, if that is so.
pub async fn fault(
    kernel: &Kernel,
    code: Arc<Harness>,
    function: &str,
    limits: Limits,
) -> Result<Option<String>> {
    let job = Job {
        program: Program::Load {
            code,
            function: function.into(),
        },
        limits,
        seed: kernel.seed,
        backend: None,
    };
    let outcome = kernel.sandbox.run(job, Arc::new(NoHost)).await?;
    Ok((outcome.status != Status::Ok).then(|| reason(&outcome)))
}

/// Why a guest ended.
pub fn reason(outcome: &Outcome) -> String {
    outcome
        .reason
        .clone()
        .unwrap_or_else(|| format!("it ended with the status `{}`", outcome.status))
}

pub fn scored(score: f64) -> Verdict {
    Verdict {
        score: Some(score),
        ..Verdict::default()
    }
}

pub fn marked(right: bool) -> Verdict {
    scored(right.into())
}

/// A score of 0, and why. `feedback` must not give the answer away.
pub fn wrong(feedback: impl Into<String>) -> Verdict {
    Verdict {
        feedback: feedback.into(),
        ..scored(0.0)
    }
}

/// An output that cannot be scored at all.
pub fn invalid(feedback: impl Into<String>) -> Verdict {
    Verdict {
        status: Status::InvalidOutput,
        feedback: feedback.into(),
        ..Verdict::default()
    }
}

/// The text of an answer that must not be empty.
fn filled(answer: &Value) -> Result<String> {
    match value::text(answer).trim() {
        "" => Err(Error::input("the answer is empty").hint("fill it in, or remove the record")),
        text => Ok(text.into()),
    }
}
