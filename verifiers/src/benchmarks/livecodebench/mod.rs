//! LiveCodeBench. Each test runs in a fresh sandbox that never holds its expected output.

mod cases;
mod compare;

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::service::sandbox::{NoHost, Program};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, Harness, Result};
use serde_json::{Value, json};

use super::{Benchmark, contest_job, not_text};
use crate::data::{Format, Record};
use crate::kinds::{About, Case, Kind, marked, reason, wrong};
use crate::read::{self, Reader, Sink};
use crate::value::{self, Fields, quote, string};
use cases::Test;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "livecodebench",
    kind: |_| Ok(Box::new(LiveCodeBench::default())),
    format: |_| Ok(Box::new(LiveCodeBench::default())),
    download: (
        "curl -fLO https://huggingface.co/datasets/livecodebench/code_generation_lite/resolve/0fe84c3912ea0c4d4a78037083943e8f0c4dd505/test6.jsonl",
        "test6.jsonl",
    ),
};

const DRIVER: &str = include_str!("driver.py");

#[derive(Default)]
struct LiveCodeBench {
    without_private_tests: usize,
}

impl Format for LiveCodeBench {
    /// A release is a folder of `test.jsonl`, `test2.jsonl` and so on.
    fn read(&self, reader: &mut Reader, path: &std::path::Path, sink: Sink) -> Result<()> {
        if !path.is_dir() {
            return reader.read(path, &[], sink);
        }
        let mut names = read::listing(path)?;
        names.retain(|name| {
            name.starts_with("test") && (name.ends_with(".jsonl") || name.ends_with(".parquet"))
        });
        if names.is_empty() {
            return Err(
                Error::input(format!("`{}` holds no `test*.jsonl`", path.display()))
                    .hint("check `data.path`"),
            );
        }
        names
            .iter()
            .try_for_each(|name| reader.read(&path.join(name), &[], sink))
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let (public, starter) = (cases::public(&fields)?, string(&fields, "starter_code")?);
        let named = value::nested::<Value>(&fields, "metadata").unwrap_or_default()["func_name"]
            .as_str()
            .map(String::from);
        let declared = || Some(starter.rsplit_once("    def ")?.1.split_once('(')?.0.into());
        let difficulty = string(&fields, "difficulty")?;
        let input = json!({
            "question": string(&fields, "question_content")?,
            "difficulty": difficulty,
            "function": named.or_else(declared),
            "starter_code": starter,
            "public_tests": public,
        });
        let id = Some(string(&fields, "question_id")?);
        Ok(Record {
            id,
            domain: Some(difficulty),
            input: value::object(input),
            answer: Value::Null,
            fields,
        })
    }
}

#[async_trait]
impl Kind for LiveCodeBench {
    fn about(&self) -> About {
        About::default().within(6.0, 2 << 30)
    }

    fn admit(&mut self, record: &Record) -> Result<Value> {
        if cases::private_text(&record.fields).is_empty() {
            self.without_private_tests += 1;
            if record.input["public_tests"] == json!([]) {
                return Err(Error::input("the problem has no tests").hint("remove the record"));
            }
        }
        Ok(Value::Null)
    }

    fn admitted(&mut self, reader: &mut Reader) -> Result<()> {
        if let count @ 1.. = self.without_private_tests {
            reader.progress.warn(&format!(
                "{count} problems lack private tests, and are scored on tests that the harness sees"
            ));
        }
        Ok(())
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let Some(code) = output.as_str() else {
            return Ok(not_text("a Python program"));
        };
        for (test, number) in cases::public(&case.record.fields)?.into_iter().zip(1..) {
            if let Some(Failure { detail, .. }) = attempt(case, code, test).await? {
                return Ok(wrong(format!("public test {number}: {detail}")));
            }
        }
        let record = case.record.clone();
        let private = tokio::task::spawn_blocking(move || cases::private(&record.fields)).await?;
        let id = case.record.id.as_deref().unwrap_or_default();
        for (test, number) in private
            .map_err(|e| e.context(format_args!("problem `{id}`")))?
            .into_iter()
            .zip(1..)
        {
            match attempt(case, code, test)
                .await?
                .map(|failure| failure.status)
            {
                None => {}
                Some(Status::Ok) => {
                    return Ok(wrong(format!("private test {number}: a wrong answer")));
                }
                Some(status) => {
                    return Ok(wrong(format!(
                        "private test {number}: the program ended with `{status}`"
                    )));
                }
            }
        }
        Ok(marked(true))
    }

    fn predictions(&self, _: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        let row = |(item, verdict): &(Item, Verdict)| json!({"question_id": item.id, "code_list": [value::text(&verdict.output)]});
        Some(format!("{:#}\n", rows.iter().map(row).collect::<Value>()))
    }
}

struct Failure {
    status: Status,
    /// It may quote the test.
    detail: String,
}

async fn attempt(case: &Case, code: &str, test: Test) -> Result<Option<Failure>> {
    let function = &case.record.input["function"];
    let program = if function.is_null() {
        let files = [("solution.py".into(), code.into())].into();
        Program::Solver {
            source: DRIVER.into(),
            language: "python".into(),
            stdin: test.input,
            files,
        }
    } else {
        let mut files = Harness::single("driver.py", DRIVER);
        files.files.insert("solution.py".into(), code.into());
        Program::Call {
            code: files.into(),
            function: "call".into(),
            args: vec![function.clone(), test.input.into()],
        }
    };
    let outcome = case
        .kernel
        .sandbox
        .run(contest_job(case, program), Arc::new(NoHost))
        .await?;
    let (said, right) = match outcome.output.as_str() {
        _ if outcome.status != Status::Ok => {
            return Ok(Some(Failure {
                status: outcome.status,
                detail: reason(&outcome),
            }));
        }
        Some(result) => (result, compare::same_json(result, &test.output)),
        None => (
            &*outcome.stdout,
            function.is_null() && compare::same_lines(&outcome.stdout, &test.output),
        ),
    };
    let detail = || {
        format!(
            "expected {}, got {}",
            quote(test.output.trim()),
            quote(said.trim())
        )
    };
    Ok((!right).then(|| Failure {
        status: Status::Ok,
        detail: detail(),
    }))
}
