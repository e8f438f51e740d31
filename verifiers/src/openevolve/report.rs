//! What an evaluator reported, and the score that follows from it.

use coevo_core::abi::Status;
use coevo_core::evaluate::mean;
use coevo_core::service::verifier::Verdict;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::kinds::{invalid, scored};
use crate::value::{self, quote};

pub(super) const COMBINED: &str = "combined_score";
const ERROR: &str = "error";
/// The artifacts in which evaluators say what went wrong, the most telling first.
const ERROR_ARTIFACTS: [&str; 4] = [ERROR, "error_message", "stderr", "traceback"];
/// How the driver writes numbers that JSON lacks.
const NOT_FINITE: [&str; 3] = ["nan", "inf", "-inf"];

/// The results of the stages that ran. It is the output of an item.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub metrics: Map<String, Value>,
    pub artifacts: Map<String, Value>,
    /// The status and the reason of the last stage, if it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<(Status, String)>,
}

impl Report {
    /// Reads the driver's output, which is the metrics and the artifacts. An error says what the
    /// evaluator returned instead.
    pub fn read(output: Value) -> Result<Self, String> {
        match serde_json::from_value(output) {
            Ok((Value::Object(metrics), Value::Object(artifacts))) => Ok(Self {
                metrics,
                artifacts,
                failure: None,
            }),
            Ok((Value::Object(metrics), Value::Null)) => Ok(Self {
                metrics,
                ..Self::default()
            }),
            Ok((Value::Object(_), _)) => Err("artifacts that are not a dict".into()),
            Ok((other, _)) => Err(format!(
                "{}, and not a dict of metrics",
                quote(&value::text(&other))
            )),
            Err(_) => Err("nothing that can be read".into()),
        }
    }

    /// The error of an evaluator that caught a candidate's exception and gave it a score of 0.
    pub fn caught_error(&self) -> Option<&str> {
        let error = self.metrics.get(ERROR)?.as_str()?;
        let score = self.score(&[], false).unwrap_or(0.0);
        (!error.trim().is_empty() && score == 0.0).then_some(error)
    }

    /// What the artifacts say has gone wrong.
    pub fn error_artifact(&self) -> Option<&str> {
        let texts = ERROR_ARTIFACTS.map(|name| self.artifacts.get(name)?.as_str());
        texts
            .into_iter()
            .flatten()
            .find(|text| !text.trim().is_empty())
    }

    pub fn tells_of_error(&self) -> bool {
        self.metrics.contains_key(ERROR) || self.error_artifact().is_some()
    }

    /// The names of the metrics that its score is made of: `combined_score`, or else the numbers.
    /// `features` stay out, unless there are no other numbers.
    pub fn objective(&self, features: &[String]) -> Vec<&str> {
        if self.metrics.contains_key(COMBINED) {
            return vec![COMBINED];
        }
        let numbers = self.metrics.iter().filter(|(_, value)| is_number(value));
        let mut names: Vec<_> = numbers.map(|(name, _)| name).collect();
        if names.iter().any(|name| !features.contains(name)) {
            names.retain(|name| !features.contains(name));
        }
        names.into_iter().map(String::as_str).collect()
    }

    /// Adds a later stage, whose metrics replace those of the same name. As in OpenEvolve, the
    /// metrics that are texts are dropped.
    pub fn merge(&mut self, later: Self) {
        self.metrics.extend(later.metrics);
        self.artifacts.extend(later.artifacts);
        self.metrics.retain(|name, value| match name.as_str() {
            COMBINED => true,
            ERROR => false,
            _ => is_number(value) || value.is_boolean(),
        });
    }

    /// Whether the next stage of a cascade may run.
    pub fn passes(&self, threshold: f64) -> bool {
        self.score(&[ERROR.into()], false)
            .is_ok_and(|score| score >= threshold)
    }

    /// The mean of its [`objective`](Self::objective), or why it has no score.
    pub fn score(&self, features: &[String], requires_combined: bool) -> Result<f64, String> {
        if requires_combined && !self.metrics.contains_key(COMBINED) {
            return Err(format!(
                "there is no `{COMBINED}`, which the evaluator gives other programs"
            ));
        }
        let mut numbers = Vec::new();
        for name in self.objective(features) {
            numbers.push(finite(name, &self.metrics[name])?);
        }
        mean(&numbers).ok_or_else(|| "no metric is a number".into())
    }

    /// The item's verdict. A failure keeps the metrics of the stages before it, and has no score.
    pub fn verdict(self, features: &[String], requires_combined: bool) -> Verdict {
        let score = self.score(features, requires_combined);
        let mut verdict = match (self.failure, score) {
            (Some((status, feedback)), _) => Verdict {
                status,
                feedback,
                ..Verdict::default()
            },
            (None, Err(fault)) => invalid(fault),
            (None, Ok(score)) => scored(score),
        };
        for (name, artifact) in self.artifacts {
            let text = value::text(&artifact).into();
            verdict.artifacts.insert(name, text);
        }
        for (name, metric) in self.metrics {
            if let Some(number) = value::metric(&metric) {
                verdict.metrics.insert(name, number);
            } else if !metric.is_null() {
                // A metric that is not a number can still tell the policy something.
                let text = value::text(&metric).into();
                verdict.artifacts.entry(name).or_insert(text);
            }
        }
        verdict
    }
}

/// Whether `value` is a number, finite or not. A boolean is not one.
fn is_number(value: &Value) -> bool {
    match value {
        Value::String(text) => NOT_FINITE.contains(&text.as_str()),
        other => other.is_number(),
    }
}

/// The value of the metric `name`, which must be a finite number.
fn finite(name: &str, value: &Value) -> Result<f64, String> {
    value.as_f64().ok_or_else(|| {
        let shown = quote(&value::text(value));
        format!("`{name}` is {shown}, which is not a finite number")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report(metrics: Value) -> Report {
        Report::read(json!([metrics, {}])).unwrap()
    }

    #[test]
    fn the_score_is_combined_or_else_the_mean_of_what_is_no_flag_or_feature() {
        let score = |metrics| report(metrics).score(&["size".into()], false).ok();
        assert_eq!(score(json!({"combined_score": 0.9, "ms": 5000})), Some(0.9));
        assert_eq!(
            score(json!({"a": 1, "b": 0.5, "size": 900, "ok": true, "note": "text"})),
            Some(0.75)
        );
        assert_eq!(score(json!({"size": 900})), Some(900.0));
        for refused in [
            json!({"combined_score": true}),
            json!({"combined_score": "nan"}),
            json!({"a": 1, "b": "inf"}),
            json!({}),
        ] {
            assert_eq!(score(refused), None);
        }
        assert!(report(json!({"ms": 5000})).score(&[], true).is_err());
    }

    #[test]
    fn a_later_stage_overwrites_an_earlier_one() {
        let mut first =
            report(json!({"combined_score": 0.5, "runs": 1, "error": 0, "note": "text"}));
        assert!(first.passes(0.5) && !first.passes(0.51));
        first.merge(report(json!({"combined_score": 0.2})));
        assert_eq!(
            json!(first.metrics),
            json!({"combined_score": 0.2, "runs": 1})
        );
    }
}
