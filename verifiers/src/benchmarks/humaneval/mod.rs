//! HumanEval. The tests and the completion run in two sandboxes, and only literals cross between them.

use std::sync::Mutex;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::service::sandbox::{Backend, Job, Program};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Harness, Limits, Result, lock};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Benchmark, contest_job, json_lines, not_text};
use crate::data::{Format, Record};
use crate::kinds::{About, Case, Kind, marked, reason, wrong};
use crate::resident::{Ended, Resident, less};
use crate::value::{self, Fields, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "humaneval",
    kind: |_| Ok(Box::new(HumanEval::default())),
    format: |_| Ok(Box::new(HumanEval::default())),
    download: (
        "curl -fLO https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d/data/HumanEval.jsonl.gz",
        "HumanEval.jsonl.gz",
    ),
};

/// The most checkers that are kept between items.
const IDLE: usize = 8;

struct HumanEval {
    /// A check in WebAssembly never waits, so more of them than cores would only open more sandboxes.
    turns: Semaphore,
    /// A checker never runs a candidate's code, so one sandbox can serve many items.
    checkers: Mutex<Vec<Resident>>,
}

impl Default for HumanEval {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            turns: Semaphore::new(cores + 1),
            checkers: Mutex::default(),
        }
    }
}

fn job(case: &Case, driver: &str, args: Vec<Value>) -> Job {
    contest_job(
        case,
        Program::Call {
            code: Harness::single("driver.py", driver).into(),
            function: "main".into(),
            args,
        },
    )
}

impl Format for HumanEval {
    fn record(&self, fields: Fields) -> Result<Record> {
        value::field(&fields, "test")?;
        let input = json!({"prompt": string(&fields, "prompt")?, "entry_point": string(&fields, "entry_point")?});
        let answer = value::find(&fields, "canonical_solution")
            .cloned()
            .unwrap_or_default();
        Ok(Record {
            id: Some(string(&fields, "task_id")?),
            domain: None,
            input: value::object(input),
            answer,
            fields,
        })
    }
}

#[async_trait]
impl Kind for HumanEval {
    fn about(&self) -> About {
        About::default().within(3.0, 1 << 30)
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let Some(completion) = output.as_str() else {
            return Ok(not_text("the function's body, or all of it"));
        };
        let fields = &case.record.fields;
        let (prompt, name, test) = (
            string(fields, "prompt")?,
            string(fields, "entry_point")?,
            string(fields, "test")?,
        );
        let program = job(
            case,
            include_str!("candidate.py"),
            vec![json!(prompt.clone() + completion), json!(name)],
        );
        let (seed, limits) = (program.seed, program.limits);
        let _turn = if program.backend == Some(Backend::Wasm) {
            self.turns.acquire().await.ok()
        } else {
            None
        };
        let mut candidate = Resident::start(case.kernel.sandbox.clone(), program);
        if let Err(outcome) = candidate.ready().await? {
            return Ok(wrong(format!(
                "the program does not load: {}",
                reason(&outcome)
            )));
        }

        // A checker starts with twice an item's limits, and is kept only while it has them once.
        let idle = lock(&self.checkers).pop();
        let mut checker = idle.unwrap_or_else(|| {
            let limits = Limits {
                fuel: limits.fuel.saturating_mul(2),
                seconds: 2.0 * limits.seconds,
                ..limits
            };
            Resident::start(
                case.kernel.sandbox.clone(),
                Job {
                    limits,
                    ..job(case, include_str!("checker.py"), Vec::new())
                },
            )
        });
        let before = checker.used();
        let reply = checker
            .ask_with(candidate, json!([prompt, test, name, seed]))
            .await?;
        // What a checker has to spare depends on the items before, so it must decide nothing.
        if less(checker.used(), before).fuel >= limits.fuel {
            return Ok(wrong(format!(
                "the tests ended with `{}`",
                Status::OutOfFuel
            )));
        }
        let passed = match reply {
            Ok(passed) => passed == true,
            // An exception's text could quote a hidden test.
            Err(Ended::Partner(outcome)) => {
                return Ok(wrong(format!(
                    "on a hidden test, the program ended with `{}`",
                    outcome.status
                )));
            }
            Err(Ended::Guest(outcome)) => {
                return Ok(wrong(format!("the tests ended with `{}`", outcome.status)));
            }
        };
        let (used, mut checkers) = (checker.used(), lock(&self.checkers));
        if checkers.len() < IDLE
            && used.fuel < limits.fuel
            && used.time.as_secs_f64() < limits.seconds
        {
            checkers.push(checker);
        }
        Ok(if passed {
            marked(true)
        } else {
            wrong("the program gave a wrong result on a hidden test")
        })
    }

    fn predictions(&self, _: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        Some(json_lines(
            rows,
            |id, output| json!({"task_id": id, "completion": output}),
        ))
    }
}
