//! HumanEval. The tests and the completion run in two sandboxes, and only literals cross between them.

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::{Answer, Call, Status};
use coevo_core::service::sandbox::{Answered, Halt, Host, NoHost, Program};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Allowance, Harness, Result};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{Benchmark, contest_job, json_lines, not_text};
use crate::data::{Format, Record};
use crate::kinds::{About, Case, Kind, marked, reason, wrong};
use crate::resident::Resident;
use crate::value::{self, Fields, string};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "humaneval",
    kind: |_| Ok(Box::new(HumanEval)),
    format: |_| Ok(Box::new(HumanEval)),
    download: (
        "curl -fLO https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d/data/HumanEval.jsonl.gz",
        "HumanEval.jsonl.gz",
    ),
};

struct HumanEval;

impl Format for HumanEval {
    fn record(&self, fields: Fields) -> Result<Record> {
        value::field(&fields, "test")?;
        let input = json!({"prompt": string(&fields, "prompt")?, "entry_point": string(&fields, "entry_point")?});
        let answer = value::find(&fields, "canonical_solution").cloned().unwrap_or_default();
        Ok(Record { id: Some(string(&fields, "task_id")?), domain: None, input: value::object(input), answer, fields })
    }
}

#[async_trait]
impl Kind for HumanEval {
    fn about(&self) -> About {
        About::default().within(3.0, 1 << 30)
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let Some(completion) = output.as_str() else { return Ok(not_text("the function's body, or all of it")) };
        let fields = &case.record.fields;
        let (prompt, name, test) = (string(fields, "prompt")?, string(fields, "entry_point")?, string(fields, "test")?);
        let call = |driver: &str, args| Program::Call {
            code: Harness::single("driver.py", driver).into(),
            function: "main".into(),
            args,
        };

        let program = call(include_str!("candidate.py"), vec![json!(prompt.clone() + completion), json!(name)]);
        let mut candidate = Resident::start(case.kernel.sandbox.clone(), contest_job(case, program));
        if let Err(outcome) = candidate.ready().await? {
            return Ok(wrong(format!("the program does not load: {}", reason(&outcome))));
        }
        let bridge = Arc::new(Bridge(Mutex::new((candidate, None))));
        let tests = call(include_str!("checker.py"), vec![json!(prompt), json!(test), json!(name)]);
        let outcome = case.kernel.sandbox.run(contest_job(case, tests), bridge.clone()).await?;
        // An exception's text could quote a hidden test.
        Ok(match (bridge.0.lock().await.1, outcome.status) {
            (Some(status), _) => wrong(format!("on a hidden test, the program ended with `{status}`")),
            (None, Status::Ok) => marked(true),
            (None, _) => wrong("the program gave a wrong result on a hidden test"),
        })
    }

    fn predictions(&self, _: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        Some(json_lines(rows, |id, output| json!({"task_id": id, "completion": output})))
    }
}

/// The tests' host: it passes each call to the candidate, and keeps how that ended, if it did.
struct Bridge(Mutex<(Resident, Option<Status>)>);

#[async_trait]
impl Host for Bridge {
    async fn call(&self, call: Call, left: Allowance) -> Result<Answered, Halt> {
        let Call::Tool { mut args, .. } = call else { return NoHost.call(call, left).await };
        let (candidate, ended) = &mut *self.0.lock().await;
        match candidate.ask(args.remove("arguments").unwrap_or_default()).await? {
            Ok(result) => Ok(Ok(Answer::Tool(result)).into()),
            Err(outcome) => {
                *ended = Some(outcome.status);
                Err(Halt::OverBudget("the candidate has ended".into()))
            }
        }
    }
}
