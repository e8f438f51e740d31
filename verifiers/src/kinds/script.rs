//! `script`: `score(item, output)` of the task's `verifier.py`, in a sandbox of its own.

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{Caller, GuestGrants, Kernel};
use coevo_core::json::Json;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Grants, Limits, Result, text};
use serde_json::{Value, json};

use super::{About, Case, Kind, invalid, judge, reason, scored};
use crate::Task;
use crate::fields::FieldValue;
use crate::scripts::{Scripts, Signature, VERIFIER};
use crate::value::{self, quote};

/// The most bytes of the reason for a failure that go into feedback.
const MAX_REASON: usize = 2_000;

struct Script {
    scripts: Scripts,
    /// Whether `score` is told the harness's run time.
    timed: bool,
    /// Whether a script names the judge, and so may call it.
    judged: bool,
    limits: Limits,
}

pub fn build(task: &Task) -> Result<Box<dyn Kind>> {
    if !task.scripts.contains_key(VERIFIER) {
        return Err(
            Error::input("the `script` verifier needs a `verifier.py` beside `task.toml`")
                .hint("add one that defines `score(item, output)`"),
        );
    }
    let names_judge = |source: &String| source.contains("\"judge\"") || source.contains("'judge'");
    Ok(Box::new(Script {
        scripts: Scripts::new(task, include_str!("../scripts/score.py")),
        timed: task.verifier.timed,
        judged: task.scripts.values().any(names_judge),
        limits: task.verifier.limits.over(About::default().limits),
    }))
}

#[async_trait]
impl Kind for Script {
    fn about(&self) -> About {
        About {
            range: None,
            needs_answer: false,
            judged: self.judged,
            reproducible: !self.timed,
            ..About::default()
        }
    }

    async fn ready(&self, kernel: &Kernel) -> Result<()> {
        let signature = Signature {
            file: VERIFIER,
            function: "score",
            positional: 2,
            keywords: if self.timed {
                &["options", "usage", "seconds"]
            } else {
                &["options", "usage"]
            },
        };
        self.scripts.check(kernel, signature, self.limits).await
    }

    async fn score(&self, case: &Case, output: &FieldValue) -> Result<Verdict> {
        let record = Json::of(&case.record.fields);
        let seconds = json!(self.timed.then_some(case.seconds));
        let usage = json!({
            "calls": case.usage.calls,
            "tokens": case.usage.tokens,
            "dollars": case.usage.dollars,
        });
        let program =
            self.scripts
                .call(vec![record, Json::of(output), seconds.into(), usage.into()]);
        let grants = GuestGrants {
            caller: Caller::Script {
                service_label: case.service_label("score"),
            },
            grants: Grants {
                models: vec![judge::ROLE.into()],
                tools: Vec::new(),
            },
            limits: case.limits,
            tools: None,
            label: case.scorer_label.clone(),
        };
        let outcome = case.kernel.run(program, grants).await?.outcome;
        if outcome.status != Status::Ok {
            tracing::debug!(status = %outcome.status, "`score` failed on an output");
            return Ok(failed(&reason(&outcome)));
        }
        Ok(returned(outcome.output.to_value()))
    }
}

/// The verdict where `score` failed for this `reason`.
pub(super) fn failed(reason: &str) -> Verdict {
    let reason = text::cut(reason, MAX_REASON);
    invalid(format!("`score` failed on the output: {reason}"))
}

/// The verdict where `score` returned `value`.
pub(super) fn returned(value: Value) -> Verdict {
    verdict(value).unwrap_or_else(|fault| invalid(format!("`score` returned {fault}")))
}

/// Reads what `score` returned. The driver has turned each number that is not finite into null.
fn verdict(returned: Value) -> Result<Verdict, String> {
    let mut fields = match returned {
        Value::Object(fields) => fields,
        score => value::object(json!({"score": score})),
    };
    let mut verdict = match fields.remove("score") {
        Some(Value::Number(score)) => scored(score.as_f64().unwrap_or_default()),
        Some(Value::Null) => return Err("a score that is None, NaN or infinite".into()),
        Some(other) => {
            let shown = quote(&other.to_string());
            return Err(format!("the score {shown}, which is not a number"));
        }
        None => return Err("a dict with no \"score\"".into()),
    };
    for (name, field) in fields {
        if field.is_null() {
            continue;
        }
        if name == "feedback" {
            verdict.feedback = value::text(&field).into();
        } else if name == "artifacts" {
            verdict.artifacts =
                serde_json::from_value(field).map_err(|_| "artifacts that are not named texts")?;
        } else if let Some(metric) = value::metric(&field) {
            verdict.metrics.insert(name, metric);
        } else {
            return Err(format!(
                "the metric {}, which is not a number; put text in \"artifacts\"",
                quote(&name)
            ));
        }
    }
    Ok(verdict)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_finite_number_is_a_score() {
        for returned in [
            json!(null),
            json!(true),
            json!("1"),
            json!({}),
            json!({"score": 1, "note": "text"}),
        ] {
            assert!(verdict(returned.clone()).is_err(), "{returned}");
        }
        let full = json!({
            "score": -2,
            "feedback": "ok",
            "ms": 3,
            "valid": true,
            "nan": null,
            "artifacts": {"a": "b"},
        });
        let verdict = verdict(full).unwrap();
        assert_eq!(verdict.score, Some(-2.0));
        assert_eq!(verdict.feedback, "ok");
        assert_eq!(json!(verdict.metrics), json!({"ms": 3.0, "valid": 1.0}));
        assert_eq!(json!(verdict.artifacts), json!({"a": "b"}));
    }
}
