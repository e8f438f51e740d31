//! HumanEval: the harness completes a Python function, which must pass hidden tests.
//!
//! The completed function runs in one sandbox (`candidate.py`) and the tests in another
//! (`checker.py`). Only Python literals cross between them, so the function can neither read the
//! tests nor return an object that fools a comparison.

use std::sync::Mutex;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::json::Json;
use coevo_core::service::sandbox::{Backend, Job, Program};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Harness, Limits, Result, lock};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{Benchmark, Download, GIB, contest_job, cores, json_lines, not_text};
use crate::data::{Format, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{About, Case, Kind, marked, reason, wrong};
use crate::resident::{Ended, Resident, less};
use crate::value::{self, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "humaneval",
    kind: |_| Ok(Box::new(HumanEval::default())),
    format: |_| Ok(Box::new(HumanEval::default())),
    download: Download {
        command: "curl -fLO https://raw.githubusercontent.com/openai/human-eval/\
            6d43fb980f9fee3c892a914eda09951f772ad10d/data/HumanEval.jsonl.gz",
        path: "HumanEval.jsonl.gz",
    },
};

/// The most checkers that are kept between items.
const MAX_IDLE_CHECKERS: usize = 8;

struct HumanEval {
    /// Limits the checks that run at once in WebAssembly. They never wait for anything, so more of
    /// them than cores would only open more sandboxes.
    wasm_slots: Semaphore,
    /// A checker never runs a candidate's code, so one sandbox can serve many items.
    idle_checkers: Mutex<Vec<Resident>>,
}

impl Default for HumanEval {
    fn default() -> Self {
        Self {
            wasm_slots: Semaphore::new(cores() + 1),
            idle_checkers: Mutex::default(),
        }
    }
}

impl HumanEval {
    /// An idle checker, or a new one. Either has at least `limits` left.
    fn take_checker(&self, case: &Case, limits: Limits) -> Resident {
        if let Some(checker) = lock(&self.idle_checkers).pop() {
            return checker;
        }
        // It starts with twice an item's limits, and is kept while it has used less than half.
        let mut job = job(case, include_str!("checker.py"), Vec::new());
        job.limits = Limits {
            fuel: limits.fuel.saturating_mul(2),
            seconds: 2.0 * limits.seconds,
            ..limits
        };
        Resident::start(case.kernel.sandbox.clone(), job)
    }

    /// Keeps `checker` for a later item, if it still has that item's `limits` left.
    fn keep_checker(&self, checker: Resident, limits: Limits) {
        let used = checker.used();
        let has_enough = used.fuel < limits.fuel && used.time.as_secs_f64() < limits.seconds;
        let mut idle = lock(&self.idle_checkers);
        if has_enough && idle.len() < MAX_IDLE_CHECKERS {
            idle.push(checker);
        }
    }
}

/// The job that calls `main(*args)` of the Python module `driver`.
fn job(case: &Case, driver: &str, args: Vec<Json>) -> Job {
    let program = Program::Call {
        code: Harness::single("driver.py", driver).into(),
        function: "main".into(),
        args,
    };
    contest_job(case, program)
}

fn tests_ended_with(status: Status) -> Verdict {
    wrong(format!("the tests ended with `{status}`"))
}

impl Format for HumanEval {
    fn record(&self, fields: Fields) -> Result<Record> {
        // A record without tests is refused as it is loaded, and not when it is first scored.
        value::field(&fields, "test")?;
        let input = json!({
            "prompt": string(&fields, "prompt")?,
            "entry_point": string(&fields, "entry_point")?,
        });
        let answer = value::find(&fields, "canonical_solution")
            .cloned()
            .unwrap_or_default();
        Ok(Record {
            id: Some(string(&fields, "task_id")?),
            domain: None,
            input: Fields::of(input),
            answer,
            fields,
        })
    }
}

#[async_trait]
impl Kind for HumanEval {
    fn expected_output(&self) -> Option<&'static str> {
        Some("a string of bare Python, which is appended to the item's `prompt`")
    }

    fn about(&self) -> About {
        About::default().within(3.0, GIB)
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let Some(completion) = output.as_str() else {
            return Ok(not_text("the function's body, or all of it"));
        };
        let prompt = string(&case.record.fields, "prompt")?;
        let function = string(&case.record.fields, "entry_point")?;
        let tests = string(&case.record.fields, "test")?;

        let args = vec![Json::from(prompt.clone() + completion), Json::of(&function)];
        let candidate_job = job(case, include_str!("candidate.py"), args);
        let limits = candidate_job.limits;
        let request = json!([prompt, tests, function, candidate_job.seed]);
        let _slot = match candidate_job.backend {
            Some(Backend::Wasm) => self.wasm_slots.acquire().await.ok(),
            _ => None,
        };
        let mut candidate = Resident::start(case.kernel.sandbox.clone(), candidate_job);
        if let Err(outcome) = candidate.ready().await? {
            let reason = reason(&outcome);
            return Ok(wrong(format!("the program does not load: {reason}")));
        }

        let mut checker = self.take_checker(case, limits);
        let used_before = checker.used();
        let reply = checker.ask_with(candidate, request).await?;
        // The checker's spare fuel depends on the items before, so the tests must not gain from it.
        if less(checker.used(), used_before).fuel >= limits.fuel {
            return Ok(tests_ended_with(Status::OutOfFuel));
        }
        let passed = match reply {
            Ok(passed) => passed == true,
            // Only the status is given, because an exception's text could quote a hidden test.
            Err(Ended::Partner(outcome)) => {
                let status = outcome.status;
                let feedback = format!("on a hidden test, the program ended with `{status}`");
                return Ok(wrong(feedback));
            }
            Err(Ended::Guest(outcome)) => return Ok(tests_ended_with(outcome.status)),
        };
        self.keep_checker(checker, limits);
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
