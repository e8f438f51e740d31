//! SWE-bench: the harness patches a real repository to resolve an issue.
//!
//! A patch resolves an instance when the tests that it should fix pass, and those that passed
//! before still do. The tests run in a container, or in the native sandbox on a local clone.
//!
//! Unlike the official harness, it tests an instance's gold patch first, and skips the instance if
//! that fails. The tests have no network unless the task asks for one.

mod container;
mod grade;
mod image;
mod instance;
mod log;
mod shell;
mod tester;
mod workspace;

use async_trait::async_trait;
use coevo_core::dispatch::{Kernel, Tools};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, Result, text};
use serde_json::json;

use super::{Benchmark, Download, GIB, json_lines, not_text};
use crate::ToolDescription;
use crate::data::{Format, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::{About, Case, Kind, marked, wrong};
use crate::recipe::FIRST_SCORER_REVISION;
use crate::references::{ReferenceCheck, ReferenceFailure};
use crate::value::{self, string};
use instance::Instance;
use shell::ShellTool;
use tester::{Fault, Report, Tester};
use workspace::Workspaces;

pub const BENCHMARK: Benchmark = Benchmark {
    name: "swe-bench",
    kind: |task| {
        let tester = Tester {
            workspaces: Workspaces::new(task)?.into(),
            is_first_revision: task.scorer_revision == FIRST_SCORER_REVISION,
        };
        Ok(Box::new(SweBench { tester }))
    },
    format: |_| Ok(Box::new(Instances)),
    download: Download {
        command: "curl -fL -o swe-bench-verified.parquet https://raw.githubusercontent.com/\
            SWE-bench/SWE-bench/52b72b35d5b4/data/SWE-bench_Verified/test.parquet",
        path: "swe-bench-verified.parquet",
    },
};

/// The most bytes of the tests' log that an error or a warning quotes.
const ERROR_BYTES: usize = 900;

/// The data format.
struct Instances;

impl Format for Instances {
    fn record(&self, fields: Fields) -> Result<Record> {
        let Instance { id, repo, .. } = Instance::new(&fields)?;
        let problem = string(&fields, "problem_statement")?;
        let input = Fields::of(json!({"repo": repo, "problem_statement": problem}));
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
    tester: Tester,
}

impl SweBench {
    /// Fails if no test runs even with the gold patch. The environment is then to blame.
    ///
    /// Only revision 1 needs this, because later ones have tested the gold patch beforehand.
    async fn check_environment(&self, case: &Case, instance: &Instance) -> Result<()> {
        let gold_patch = case.record.answer.text();
        let report = self.tester.test(case, instance, &gold_patch).await?;
        if !matches!(report.fault, Some(Fault::NoTestRuns)) {
            return Ok(());
        }
        let log = text::cut(report.log.trim(), ERROR_BYTES);
        let cause = format!("the tests of `{}` do not run: {log}", instance.id);
        Err(Error::input(cause).hint(self.tester.workspaces.remedy()))
    }

    /// Tests the gold patch. A lost container is an outage, since that patch does not stop it.
    async fn test_gold_patch(&self, case: &Case, instance: &Instance) -> Result<Report> {
        let gold_patch = case.record.answer.text();
        let report = self.tester.test(case, instance, &gold_patch).await?;
        if matches!(report.fault, Some(Fault::ContainerLost)) {
            let cause = format!(
                "the container of `{}` stopped during its tests",
                instance.id
            );
            return Err(Error::outage(cause)
                .hint("check that the container engine runs, and has memory and disk to spare"));
        }
        Ok(report)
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
            checks_references: !self.tester.is_first_revision,
            ..About::default().within(1800.0, 8 * GIB).in_shared_process()
        }
    }

    async fn ready(&self, _: &Kernel) -> Result<()> {
        self.tester.workspaces.ready().await
    }

    async fn tools(&self, case: &Case) -> Result<Option<Box<dyn Tools>>> {
        let shell = ShellTool::new(self.tester.workspaces.clone(), case.clone());
        Ok(Some(Box::new(shell)))
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let Some(patch) = output.as_str() else {
            return Ok(not_text("a patch, as `git diff` prints it"));
        };
        if patch.trim().is_empty() {
            return Ok(wrong("the patch is empty"));
        }
        let instance = Instance::new(&case.record.fields)?;
        let fault = self.tester.test(case, &instance, patch).await?.fault;
        if matches!(fault, Some(Fault::ContainerLost)) {
            self.tester.check_engine(case, &instance).await?;
        }
        if self.tester.is_first_revision && matches!(fault, Some(Fault::NoTestRuns)) {
            self.check_environment(case, &instance).await?;
        }
        Ok(match fault {
            Some(fault) => wrong(fault.to_string()),
            None => marked(true),
        })
    }

    async fn check_reference(&self, case: &Case) -> Result<ReferenceCheck> {
        // An instance without a gold patch is scored unchecked.
        if case.record.answer.text().trim().is_empty() {
            return Ok(ReferenceCheck { failure: None });
        }
        let instance = Instance::new(&case.record.fields)?;
        let mut report = self.test_gold_patch(case, &instance).await?;
        // One flaky test must not cost a run the instance.
        if report.fault.is_some() {
            report = self.test_gold_patch(case, &instance).await?;
        }
        let failure = report.fault.map(|fault| {
            let mut cause = fault.to_string();
            if !report.log.is_empty() {
                let end = text::cut(&log::last_lines(&report.log), ERROR_BYTES).into_owned();
                cause += &format!("; the tests' log ends:\n{}", text::printable(&end));
            }
            let remedy = self.tester.workspaces.remedy().into();
            ReferenceFailure { cause, remedy }
        });
        Ok(ReferenceCheck { failure })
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
