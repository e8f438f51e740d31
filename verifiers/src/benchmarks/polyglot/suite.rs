//! Runs one exercise's tests on a solution, for the scorer and for the `test` tool.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use coevo_core::abi::{Answer, HostError, Status};
use coevo_core::dispatch::Tools;
use coevo_core::service::sandbox::{Answered, Halt, NoHost, Outcome, Program};
use coevo_core::{Allowance, Limits, Result, text};
use serde::Deserialize;
use serde_json::json;

use super::exercise::{Exercise, Files};
use super::language::Language;
use super::toolchains::Toolchains;
use crate::benchmarks::arguments;
use crate::benchmarks::host;
use crate::kinds::{Case, reason};
use crate::value::{self, ToolArguments};

/// The most bytes of a log that the `test` tool returns.
const TOOL_LOG_BYTES: usize = 16_000;

pub struct Suite {
    pub case: Case,
    pub toolchains: Arc<Toolchains>,
}

pub struct Report {
    pub passed: bool,
    /// What the build and the tests printed, and then why they failed, if they did.
    pub log: String,
    used: Allowance,
    was_interrupted: bool,
}

impl Suite {
    /// Runs the tests with `solution` in place of the exercise's stubs. If they fail after a signal
    /// or a pause, they run once more.
    pub async fn run(&self, solution: Files, limits: Limits) -> Result<Report> {
        let first = self.run_in_fresh_copy(solution.clone(), limits).await?;
        if !first.was_interrupted {
            return Ok(first);
        }
        self.run_in_fresh_copy(solution, limits).await
    }

    async fn run_in_fresh_copy(&self, solution: Files, limits: Limits) -> Result<Report> {
        let mut exercise: Exercise = value::nested(&self.case.record.fields, "exercise")?;
        exercise.accept(solution);
        let language = exercise.language;
        let files = &mut exercise.tree.files;
        // The solution could exit with 0 before the tests are done. So a last test gets a name that
        // no solution can guess, and the log must hold that name.
        let canary = format!("zzz_{:032x}", rand::random::<u128>());
        let end_markers = language.prepare_tests(files, &exercise.tests, &canary);

        let script = language.test_script();
        let mut command = self.toolchains.command(language, script).await?;
        if let Some(vendored) = self.toolchains.crates.provide(files).await? {
            command.readable.push(vendored);
        }
        let scratch = host::Scratch::new()?;
        // CMake finds the sources by the folder's name.
        let folder = scratch.path().join(&exercise.name);
        exercise.tree.write(&folder)?;
        command.folder = Some(folder.clone());

        let mut job = self.case.job(Program::Command(command));
        job.limits = limits;
        let outcome = self.case.kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        let failure = failure(language, &outcome, &end_markers);

        // The canary and the folder's path differ from run to run, so they stay out of the log.
        let mut lines: Vec<_> = outcome.stdout.lines().collect();
        lines.retain(|line| !line.contains(&canary));
        lines.push(failure.as_deref().unwrap_or_default());
        Ok(Report {
            passed: failure.is_none(),
            log: lines.join("\n").replace(&*folder.to_string_lossy(), "."),
            used: outcome.used,
            was_interrupted: outcome.was_interrupted,
        })
    }
}

/// Why the suite did not pass, if it did not.
fn failure(language: Language, outcome: &Outcome, end_markers: &[String]) -> Option<String> {
    let log = &outcome.stdout;
    let reached_the_end = end_markers.iter().all(|marker| log.contains(marker));
    match outcome.status {
        Status::Ok if language.reports_failure(log) => Some("the tests failed".into()),
        Status::Ok if reached_the_end => None,
        Status::Ok => Some("the tests stopped before their end".into()),
        Status::Error => Some("the tests failed".into()),
        _ => Some(reason(outcome)),
    }
}

/// The `test` tool. Aider shows a model the tests' output once and lets it try again, so a harness
/// may call this once for an item.
pub struct TestTool {
    suite: Suite,
    was_called: AtomicBool,
}

impl TestTool {
    pub fn new(suite: Suite) -> Self {
        Self {
            suite,
            was_called: false.into(),
        }
    }
}

#[async_trait]
impl Tools for TestTool {
    async fn call(&self, _: &str, args: ToolArguments, limits: Limits) -> Result<Answered, Halt> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            files: Files,
        }
        let files = match arguments::<Arguments>(args) {
            Ok(arguments) => arguments.files,
            Err(error) => return Ok(Err(error).into()),
        };
        if self.was_called.swap(true, Ordering::Relaxed) {
            let error = HostError::Denied("`test` can be called once for an item".into());
            return Ok(Err(error).into());
        }
        // The suite has the verifier's limits, but no more time than the harness has left.
        let mut suite_limits = self.suite.case.limits;
        suite_limits.seconds = suite_limits.seconds.min(limits.seconds);
        let report = self.suite.run(files, suite_limits).await?;
        let result = json!({
            "passed": report.passed,
            "output": text::cut(&report.log, TOOL_LOG_BYTES),
        });
        Ok(Answered {
            answer: Ok(Answer::Tool(result)),
            used: report.used,
        })
    }
}
