//! LiveCodeBench: the harness solves a contest problem, and must pass every test.
//!
//! Each test runs in a fresh sandbox that never holds its expected output. The host compares.

mod cases;
mod compare;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::json::Json;
use coevo_core::service::sandbox::{NoHost, Outcome, Program};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, Harness, Result};
use serde_json::{Value, json};

use super::{Benchmark, Download, GIB, contest_job, not_text};
use crate::data::{Format, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{About, Case, Kind, marked, reason, wrong};
use crate::read::{self, Reader, Sink};
use crate::value::{self, quote, string};
use cases::Test;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "livecodebench",
    kind: |_| Ok(Box::new(LiveCodeBench::default())),
    format: |_| Ok(Box::new(LiveCodeBench::default())),
    download: Download {
        command: "curl -fLO https://huggingface.co/datasets/livecodebench/code_generation_lite/\
            resolve/0fe84c3912ea0c4d4a78037083943e8f0c4dd505/test6.jsonl",
        path: "test6.jsonl",
    },
};

const DRIVER: &str = include_str!("driver.py");

#[derive(Default)]
struct LiveCodeBench {
    /// How many problems have only public tests.
    without_private_tests: usize,
}

impl Format for LiveCodeBench {
    /// A release is a folder of `test.jsonl`, `test2.jsonl` and so on.
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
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
        for name in names {
            reader.read(&path.join(name), &[], sink)?;
        }
        Ok(())
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let public_tests = cases::public(&fields)?;
        let starter_code = string(&fields, "starter_code")?;
        let difficulty = string(&fields, "difficulty")?;
        let input = json!({
            "question": string(&fields, "question_content")?,
            "difficulty": difficulty,
            "function": function_name(&fields, &starter_code),
            "starter_code": starter_code,
            "public_tests": public_tests,
        });
        Ok(Record {
            id: Some(string(&fields, "question_id")?),
            domain: Some(difficulty),
            input: Fields::of(input),
            answer: FieldValue::NULL,
            fields,
        })
    }
}

/// The method that the tests call. A problem that reads standard input has none.
fn function_name(fields: &Fields, starter_code: &str) -> Option<String> {
    let metadata: Value = value::nested(fields, "metadata").unwrap_or_default();
    if let Some(name) = metadata["func_name"].as_str() {
        return Some(name.into());
    }
    let (_, last_method) = starter_code.rsplit_once("    def ")?;
    let (name, _) = last_method.split_once('(')?;
    Some(name.into())
}

#[async_trait]
impl Kind for LiveCodeBench {
    fn expected_output(&self) -> Option<&'static str> {
        Some("a string with a bare Python program")
    }

    fn about(&self) -> About {
        About::default().within(6.0, 2 * GIB)
    }

    fn admit(&mut self, record: &Record) -> Result<FieldValue> {
        if cases::private_text(&record.fields).is_empty() {
            self.without_private_tests += 1;
            if cases::public(&record.fields)?.is_empty() {
                return Err(Error::input("the problem has no tests").hint("remove the record"));
            }
        }
        Ok(FieldValue::NULL)
    }

    fn admitted(&mut self, reader: &mut Reader) -> Result<()> {
        let count = self.without_private_tests;
        if count > 0 {
            reader.progress.warn(&format!(
                "{count} problems lack private tests, \
                 and are scored on tests that the harness sees"
            ));
        }
        Ok(())
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let Some(code) = output.as_str() else {
            return Ok(not_text("a Python program"));
        };
        for (test, number) in cases::public(&case.record.fields)?.into_iter().zip(1..) {
            if let Some(Failure { detail, .. }) = run_test(case, code, test).await? {
                return Ok(wrong(format!("public test {number}: {detail}")));
            }
        }
        for (test, number) in private_tests(case).await?.into_iter().zip(1..) {
            if let Some(Failure { status, .. }) = run_test(case, code, test).await? {
                let what = match status {
                    Status::Ok => "a wrong answer".into(),
                    _ => format!("the program ended with `{status}`"),
                };
                return Ok(wrong(format!("private test {number}: {what}")));
            }
        }
        Ok(marked(true))
    }

    fn predictions(&self, _: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        let prediction = |(item, verdict): &(Item, Verdict)| {
            let code = FieldValue::of(&verdict.output).text().into_owned();
            json!({"question_id": item.id, "code_list": [code]})
        };
        let predictions: Value = rows.iter().map(prediction).collect();
        Some(format!("{predictions:#}\n"))
    }
}

/// Unpacks the private tests, which can be very large, off the async threads.
async fn private_tests(case: &Case) -> Result<Vec<Test>> {
    let record = case.record.clone();
    let tests = tokio::task::spawn_blocking(move || cases::private(&record.fields)).await?;
    let id = case.record.id.as_deref().unwrap_or_default();
    tests.map_err(|e| e.context(format_args!("problem `{id}`")))
}

/// How a program failed a test.
struct Failure {
    /// `Ok` where the program ran to its end and gave a wrong answer.
    status: Status,
    /// It may quote the test, so it is feedback only for a public one.
    detail: String,
}

/// The program that gives `input` to `code`: as the arguments of `function`, or on standard input
/// where that is null. `driver.py` explains the `options`.
fn program(code: &str, function: &Value, input: &str, options: &[&str]) -> Program {
    let mut files = BTreeMap::from([("solution.py".to_owned(), code.to_owned())]);
    files.extend(
        options
            .iter()
            .map(|option| (option.to_string(), String::new())),
    );
    if function.is_null() {
        return Program::Solver {
            source: DRIVER.into(),
            language: "python".into(),
            stdin: input.into(),
            files,
        };
    }
    let mut driver = Harness::single("driver.py", DRIVER);
    driver.files.extend(files);
    Program::Call {
        code: driver.into(),
        function: "call".into(),
        args: vec![Json::of(function), input.into()],
    }
}

/// Runs `code` on `input`. Revision 1 gave the driver no options.
async fn run(case: &Case, code: &str, function: &Value, input: &str) -> Result<Outcome> {
    let run_with = |options: &[&str]| {
        let job = contest_job(case, program(code, function, input, options));
        case.kernel.sandbox.run(job, Arc::new(NoHost))
    };
    if case.has_first_scorer {
        return run_with(&[]).await;
    }
    let outcome = run_with(&["ignore-exit"]).await?;
    // WebAssembly's sizes have 32 bits, and a contest's machine has 64.
    if outcome.status == Status::Error && reason(&outcome).starts_with("OverflowError") {
        return run_with(&["ignore-exit", "widen"]).await;
    }
    Ok(outcome)
}

/// Runs `code` on one test, and gives `None` if it passes.
async fn run_test(case: &Case, code: &str, test: Test) -> Result<Option<Failure>> {
    let function = &case.record.input["function"].to_value();
    let outcome = run(case, code, function, &test.input).await?;
    if outcome.status != Status::Ok {
        return Ok(Some(Failure {
            status: outcome.status,
            detail: reason(&outcome),
        }));
    }
    let returned = outcome.output.get::<String>();
    let passed = match &returned {
        Some(json) => compare::same_json(json, &test.output),
        None => function.is_null() && compare::same_lines(&outcome.stdout, &test.output),
    };
    if passed {
        return Ok(None);
    }
    let expected = quote(test.output.trim());
    let actual = quote(returned.unwrap_or(outcome.stdout).trim());
    Ok(Some(Failure {
        status: Status::Ok,
        detail: format!("expected {expected}, got {actual}"),
    }))
}
