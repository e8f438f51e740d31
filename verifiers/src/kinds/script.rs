//! `script`: `score(item, output)` of the task's `verifier.py`, in a sandbox of its own.

use async_trait::async_trait;
use coevo_core::abi::Status;
use coevo_core::dispatch::{GuestGrants, Kernel};
use coevo_core::service::verifier::Verdict;
use coevo_core::{Error, Grants, Limits, Result, text};
use serde_json::{Value, json};

use super::{About, Case, Kind, invalid, reason, scored};
use crate::Task;
use crate::scripts::{Scripts, VERIFIER};
use crate::value::quote;

struct Script {
    scripts: Scripts,
    timed: bool,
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
    Ok(Box::new(Script {
        scripts: Scripts::new(task, include_str!("../scripts/score.py")),
        timed: task.verifier.timed,
        judged: task
            .scripts
            .values()
            .any(|source| source.contains("\"judge\"") || source.contains("'judge'")),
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
        self.scripts
            .check(kernel, VERIFIER, "score", 2, &self.offered(), self.limits)
            .await
    }

    async fn score(&self, case: &Case, output: &Value) -> Result<Verdict> {
        let seconds = self.timed.then_some(case.seconds);
        let program = self.scripts.call(vec![
            case.record.fields.clone().into(),
            output.clone(),
            json!(seconds),
        ]);
        let grants = Grants {
            models: vec!["judge".into()],
            tools: Vec::new(),
        };
        let charter = GuestGrants {
            grants,
            limits: case.limits,
            tools: None,
            label: format!("{}/scorer", case.label),
        };
        let (outcome, _) = case.kernel.run(program, charter).await?;
        Ok(match outcome.status {
            Status::Ok => verdict(outcome.output)
                .unwrap_or_else(|fault| invalid(format!("`score` returned {fault}"))),
            _ => invalid(format!(
                "`score` failed on the output: {}",
                text::cut(&reason(&outcome), 2_000)
            )),
        })
    }
}

impl Script {
    /// The keyword-only parameters that `score` may have.
    fn offered(&self) -> Vec<&'static str> {
        ["options"]
            .into_iter()
            .chain(self.timed.then_some("seconds"))
            .collect()
    }
}

/// Reads what `score` returned, where null stands for a number that is not finite.
fn verdict(returned: Value) -> Result<Verdict, String> {
    let mut fields = match returned {
        Value::Object(fields) => fields,
        score => crate::value::object(json!({"score": score})),
    };
    let mut verdict = match fields.remove("score") {
        Some(Value::Number(score)) => scored(score.as_f64().unwrap_or_default()),
        Some(Value::Null) => return Err("a score that is None, NaN or infinite".into()),
        Some(other) => {
            return Err(format!(
                "the score {}, which is not a number",
                quote(&other.to_string())
            ));
        }
        None => return Err("a dict with no \"score\"".into()),
    };
    for (name, field) in fields {
        match (name.as_str(), field) {
            (_, Value::Null) => {}
            ("feedback", field) => verdict.feedback = crate::value::text(&field).into(),
            ("artifacts", field) => {
                verdict.artifacts = serde_json::from_value(field)
                    .map_err(|_| "artifacts that are not named texts")?;
            }
            (_, Value::Number(number)) => verdict
                .metrics
                .extend(number.as_f64().map(|number| (name, number))),
            (_, Value::Bool(flag)) => drop(verdict.metrics.insert(name, flag.into())),
            _ => {
                return Err(format!(
                    "the metric {}, which is not a number; put text in \"artifacts\"",
                    quote(&name)
                ));
            }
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
        let full = json!({"score": -2, "feedback": "ok", "ms": 3, "valid": true, "nan": null, "artifacts": {"a": "b"}});
        let verdict = verdict(full).unwrap();
        assert_eq!(
            (verdict.score, verdict.feedback.as_str()),
            (Some(-2.0), "ok")
        );
        assert_eq!(
            json!([verdict.metrics, verdict.artifacts]),
            json!([{"ms": 3.0, "valid": 1.0}, {"a": "b"}])
        );
    }
}
