//! SWE-bench: the harness patches a real repository to resolve an issue.
//!
//! A patch resolves an instance when the tests that it should fix pass, and those that passed
//! before still do. The tests run in a container, or in the native sandbox on a local clone.

mod container;
mod grade;
mod instance;
mod log;
mod shell;
mod workspace;

use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{Kernel, Tools};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, Result, text};
use serde_json::{Value, json};

use super::{Benchmark, Download, GIB, json_lines, not_text};
use crate::ToolDescription;
use crate::data::{Format, Record};
use crate::kinds::{About, Case, Kind, marked, reason, wrong};
use crate::value::{self, Fields, string};
use grade::Grade;
use instance::Instance;
use shell::ShellTool;
use workspace::Workspaces;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "swe-bench",
    kind: |task| {
        Ok(Box::new(SweBench {
            workspaces: Workspaces::new(task)?.into(),
        }))
    },
    format: |_| Ok(Box::new(Instances)),
    download: Download {
        command: "curl -fL -o swe-bench-verified.parquet https://raw.githubusercontent.com/\
            SWE-bench/SWE-bench/52b72b35d5b4/data/SWE-bench_Verified/test.parquet",
        path: "swe-bench-verified.parquet",
    },
};

/// Applies the patch on standard input, as leniently as the official evaluator does.
const APPLY: &str = "cat >.git/candidate.patch && \
    { git apply .git/candidate.patch || patch --batch --fuzz=5 -p1 -i .git/candidate.patch; }";

/// The most bytes of a command's output that a verdict and an error quote.
const FEEDBACK_BYTES: usize = 600;
const ERROR_BYTES: usize = 900;

/// The data format.
struct Instances;

impl Format for Instances {
    fn record(&self, fields: Fields) -> Result<Record> {
        let Instance { id, repo, .. } = Instance::new(&fields)?;
        let problem = string(&fields, "problem_statement")?;
        let input = value::object(json!({"repo": repo, "problem_statement": problem}));
        let answer = value::find(&fields, "patch").cloned().unwrap_or_default();
        Ok(Record {
            id: Some(id),
            domain: Some(repo),
            input,
            answer,
            fields,
        })
    }
}

struct SweBench {
    workspaces: Arc<Workspaces>,
}

impl SweBench {
    /// Applies `patch` and runs the tests. Returns their log, or why there is none.
    ///
    /// It uses a fresh copy of the repository, so nothing that the harness's shell did counts.
    async fn run_tests(
        &self,
        case: &Case,
        instance: &Instance,
        patch: &str,
    ) -> Result<Result<String, String>> {
        let workspace = self.workspaces.open(case, instance).await?;
        let mut patch = patch.to_owned();
        if !patch.ends_with('\n') {
            patch.push('\n');
        }
        let applied = workspace.run(APPLY, patch, case.limits).await?;
        if applied.status != Status::Ok {
            let output = text::cut(applied.stdout.trim(), FEEDBACK_BYTES);
            return Ok(Err(format!("the patch does not apply: {output}")));
        }
        let script = instance.test_script(workspace.is_container());
        let tested = workspace.run_long(script, case.limits).await?;
        Ok(match tested.status {
            Status::Ok | Status::Error => Ok(tested.stdout),
            _ => Err(format!("the tests did not finish: {}", reason(&tested))),
        })
    }

    /// Fails if no test runs even with the instance's own patch. The environment is then to blame.
    async fn check_environment(&self, case: &Case, instance: &Instance) -> Result<()> {
        let reference = value::text(&case.record.answer);
        match self.run_tests(case, instance, &reference).await? {
            Ok(log) if log::parse(&instance.repo, &log).is_empty() => {
                let log = text::cut(log.trim(), ERROR_BYTES);
                let cause = format!("the tests of `{}` do not run: {log}", instance.id);
                Err(Error::input(cause).hint(
                    "give the environment the repository's packages and test runner, \
                     as in `sandbox.packages`",
                ))
            }
            _ => Ok(()),
        }
    }
}

#[async_trait]
impl Kind for SweBench {
    fn expected_output(&self) -> Option<&'static str> {
        Some("a string with a patch, as `git diff` prints it")
    }

    fn describe_tools(&self) -> Vec<ToolDescription> {
        vec![ToolDescription {
            name: "shell".into(),
            signature: "(command: str) -> dict".into(),
            docstring: format!(
                "Runs Bash at the root of a private copy of the repository, for at most {} s. \
                 Gives `{{\"status\": str, \"output\": str}}`, where `status` is `ok` for exit \
                 code 0. Files last from call to call; the folder and variables do not.",
                shell::MAX_SECONDS
            ),
        }]
    }

    fn about(&self) -> About {
        About {
            tools: &["shell"],
            ..About::default().within(1800.0, 8 * GIB).in_shared_process()
        }
    }

    async fn ready(&self, _: &Kernel) -> Result<()> {
        self.workspaces.ready().await
    }

    async fn tools(&self, case: &Case) -> Result<Option<Box<dyn Tools>>> {
        let shell = ShellTool::new(self.workspaces.clone(), case.clone());
        Ok(Some(Box::new(shell)))
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let Some(patch) = output.as_str() else {
            return Ok(not_text("a patch, as `git diff` prints it"));
        };
        if patch.trim().is_empty() {
            return Ok(wrong("the patch is empty"));
        }
        let instance = Instance::new(&case.record.fields)?;
        let results = match self.run_tests(case, &instance, patch).await? {
            Ok(log) => log::parse(&instance.repo, &log),
            Err(fault) => return Ok(wrong(fault)),
        };
        if results.is_empty() {
            self.check_environment(case, &instance).await?;
            return Ok(wrong("with the patch, no test runs"));
        }
        let grade = Grade::new(&instance, &results);
        if grade.is_resolved() {
            return Ok(marked(true));
        }
        Ok(wrong(format!(
            "{} of {} tests that should now pass do not, and {} of {} that passed before now fail",
            grade.unfixed.len(),
            instance.fail_to_pass.len(),
            grade.broken.len(),
            instance.pass_to_pass.len()
        )))
    }

    fn predictions(&self, model: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        Some(json_lines(rows, |id, patch| {
            json!({
                "instance_id": id,
                "model_name_or_path": model,
                "model_patch": patch,
            })
        }))
    }
}
