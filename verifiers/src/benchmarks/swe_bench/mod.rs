//! SWE-bench: a patch resolves an instance when the tests that it should mend or keep all pass.

mod container;
mod grade;
mod instance;
mod workspace;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use coevo_core::abi::{Answer, Status};
use coevo_core::dispatch::{Kernel, Tools};
use coevo_core::service::sandbox::{Answered, Halt};
use coevo_core::service::verifier::{Item, Verdict};
use coevo_core::{Error, Limits, Result, text};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{Benchmark, arguments, json_lines, not_text};
use crate::data::{Format, Record};
use crate::kinds::{About, Case, Kind, marked, reason, wrong};
use crate::value::{self, Fields, string};
use instance::Instance;
use workspace::{Site, Workspace};

pub const BENCHMARK: Benchmark = Benchmark {
    name: "swe-bench",
    kind: |task| {
        Ok(Box::new(SweBench {
            site: Site::new(task)?.into(),
        }))
    },
    format: |_| Ok(Box::new(Instances)),
    download: (
        "curl -fL -o swe-bench-verified.parquet https://raw.githubusercontent.com/SWE-bench/SWE-bench/52b72b35d5b4/data/SWE-bench_Verified/test.parquet",
        "swe-bench-verified.parquet",
    ),
};

/// Applies the patch on standard input, as leniently as the official evaluator does.
const APPLY: &str = "cat >.git/candidate.patch && \
    { git apply .git/candidate.patch || patch --batch --fuzz=5 -p1 -i .git/candidate.patch; }";

struct Instances;

impl Format for Instances {
    fn record(&self, fields: Fields) -> Result<Record> {
        let Instance { id, repo, .. } = Instance::new(&fields)?;
        let input = value::object(
            json!({"repo": repo, "problem_statement": string(&fields, "problem_statement")?}),
        );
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
    site: Arc<Site>,
}

impl SweBench {
    /// The tests' log, or why there is none. A fresh copy keeps out all that the harness's shell did.
    async fn test(
        &self,
        case: &Case,
        instance: &Instance,
        patch: &str,
    ) -> Result<Result<String, String>> {
        let workspace = self.site.open(case, instance).await?;
        let patch = if patch.ends_with('\n') {
            patch.into()
        } else {
            format!("{patch}\n")
        };
        let applied = workspace.run(APPLY, patch, case.limits).await?;
        if applied.status != Status::Ok {
            return Ok(Err(format!(
                "the patch does not apply: {}",
                text::cut(applied.stdout.trim(), 600)
            )));
        }
        let tested = workspace
            .run(
                "eval \"$(cat)\"",
                instance.script(workspace.is_container()),
                case.limits,
            )
            .await?;
        Ok(match tested.status {
            Status::Ok | Status::Error => Ok(tested.stdout),
            _ => Err(format!("the tests did not finish: {}", reason(&tested))),
        })
    }
}

#[async_trait]
impl Kind for SweBench {
    fn about(&self) -> About {
        About {
            tools: &["shell"],
            ..About::default().within(1800.0, 8 << 30).in_shared_process()
        }
    }

    async fn ready(&self, _: &Kernel) -> Result<()> {
        self.site.ready().await
    }

    async fn tools(&self, case: &Case) -> Result<Option<Box<dyn Tools>>> {
        Ok(Some(Box::new(Shell {
            site: self.site.clone(),
            case: case.clone(),
            workspace: OnceCell::new(),
        })))
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let Some(patch) = output.as_str() else {
            return Ok(not_text("a patch, as `git diff` prints it"));
        };
        if patch.trim().is_empty() {
            return Ok(wrong("the patch is empty"));
        }
        let instance = Instance::new(&case.record.fields)?;
        let results = match self.test(case, &instance, patch).await? {
            Ok(log) => grade::parse(&instance.repo, &log),
            Err(fault) => return Ok(wrong(fault)),
        };
        if results.is_empty() {
            // Where the instance's own patch fares no better, the environment is to blame.
            if let Ok(log) = self
                .test(case, &instance, &value::text(&case.record.answer))
                .await?
                && grade::parse(&instance.repo, &log).is_empty()
            {
                return Err(Error::input(format!(
                    "the tests of `{}` do not run: {}",
                    instance.id,
                    text::cut(log.trim(), 900)
                ))
                .hint("give the environment the repository's packages and test runner, as in `sandbox.packages`"));
            }
            return Ok(wrong("with the patch, no test runs"));
        }
        let (unmended, broken) = grade::failures(&instance, &results);
        Ok(match (unmended.len(), broken.len()) {
            (0, 0) => marked(true),
            (unmended, broken) => wrong(format!(
                "{unmended} of {} tests that should now pass do not, and {broken} of {} that passed before now fail",
                instance.fail_to_pass.len(),
                instance.pass_to_pass.len()
            )),
        })
    }

    fn predictions(&self, model: &str, rows: &[(Item, Verdict)]) -> Option<String> {
        Some(json_lines(
            rows,
            |id, patch| json!({"instance_id": id, "model_name_or_path": model, "model_patch": patch}),
        ))
    }
}

/// The `shell` tool. Files last from call to call; the working folder and variables do not.
struct Shell {
    site: Arc<Site>,
    case: Case,
    workspace: OnceCell<Workspace>,
}

#[async_trait]
impl Tools for Shell {
    async fn call(&self, _: &str, args: Fields, limits: Limits) -> Result<Answered, Halt> {
        const LONGEST: Duration = Duration::from_secs(300);
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            command: String,
        }
        let command = match arguments::<Arguments>(args) {
            Ok(arguments) => arguments.command,
            Err(error) => return Ok(Err(error).into()),
        };
        let open = || async {
            let workspace = self
                .site
                .open(&self.case, &Instance::new(&self.case.record.fields)?)
                .await?;
            workspace
                .forget_history(self.case.limits)
                .await
                .map(|()| workspace)
        };
        let limits = Limits {
            seconds: limits.seconds.min(LONGEST.as_secs_f64()),
            ..self.case.limits
        };
        let outcome = self
            .workspace
            .get_or_try_init(open)
            .await?
            .run("eval \"$(cat)\"", command, limits)
            .await?;
        let result =
            json!({"status": outcome.status, "output": text::cut(&outcome.stdout, 1 << 19)});
        Ok(Answered {
            answer: Ok(Answer::Tool(result)),
            used: outcome.used,
        })
    }
}
