//! What an evaluator reported, and the score that follows from it.

use coevo_core::abi::Status;
use coevo_core::evaluate::mean;
use coevo_core::service::verifier::Verdict;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::value::{self, quote};

pub(super) const COMBINED: &str = "combined_score";
const ERROR: &str = "error";
/// How the driver writes numbers that JSON lacks.
const NOT_FINITE: [&str; 3] = ["nan", "inf", "-inf"];

/// The results of the stages that ran. It is the output of an item.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Report {
    pub metrics: Map<String, Value>,
    pub artifacts: Map<String, Value>,
    /// How the last stage failed, if it did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<(Status, String)>,
}

impl Report {
    /// Reads the driver's output.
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

    /// The error of an evaluator that catches a candidate's exception and gives it a score of 0.
    pub fn caught_error(&self) -> Option<&str> {
        let error = self
            .metrics
            .get(ERROR)?
            .as_str()
            .filter(|error| !error.trim().is_empty())?;
        (self.score(&[], false).unwrap_or(0.0) == 0.0).then_some(error)
    }

    /// Adds a later stage, whose metrics replace those of the same name. As in OpenEvolve, only numbers remain.
    pub fn merge(&mut self, later: Self) {
        self.metrics.extend(later.metrics);
        self.artifacts.extend(later.artifacts);
        self.metrics.retain(|name, value| {
            name == COMBINED || (name != ERROR && (number(value).is_some() || value.is_boolean()))
        });
    }

    /// Whether the next stage of a cascade may run.
    pub fn passes(&self, threshold: f64) -> bool {
        self.score(&[ERROR.into()], false)
            .is_ok_and(|score| score >= threshold)
    }

    /// `combined_score`, or else, unless that is `required`, the mean of the numbers that are no `features`.
    pub fn score(&self, features: &[String], required: bool) -> Result<f64, String> {
        let finite = |(name, value): (&String, &Value)| {
            let fault = || {
                format!(
                    "`{name}` is {}, which is not a finite number",
                    quote(&value::text(value))
                )
            };
            value.as_f64().ok_or_else(fault)
        };
        match self.metrics.get_key_value(COMBINED) {
            Some(combined) => finite(combined),
            None if required => Err(format!(
                "there is no `{COMBINED}`, which the evaluator gives other programs"
            )),
            None => {
                let numbers = || {
                    self.metrics
                        .iter()
                        .filter(|(_, value)| number(value).is_some())
                };
                let only_features = numbers().all(|(name, _)| features.contains(name));
                let counted =
                    numbers().filter(|(name, _)| only_features || !features.contains(name));
                mean(&counted.map(finite).collect::<Result<Vec<_>, _>>()?)
                    .ok_or_else(|| "no metric is a number".into())
            }
        }
    }

    /// A failure keeps the metrics of the stages before it, and has no score.
    pub fn verdict(self, features: &[String], required: bool) -> Verdict {
        let mut verdict = Verdict::default();
        match (self.failure.clone(), self.score(features, required)) {
            (Some(failure), _) => (verdict.status, verdict.feedback) = failure,
            (None, Err(fault)) => {
                (verdict.status, verdict.feedback) = (Status::InvalidOutput, fault)
            }
            (None, Ok(score)) => verdict.score = Some(score),
        }
        // A metric that is no number can still tell the policy something.
        let mut texts = self.artifacts;
        for (name, value) in self.metrics {
            match value.as_f64().or(value.as_bool().map(f64::from)) {
                Some(number) => drop(verdict.metrics.insert(name, number)),
                None if value.is_null() => {}
                None => drop(texts.entry(name).or_insert(value)),
            }
        }
        verdict.artifacts = texts
            .into_iter()
            .map(|(name, text)| (name, value::text(&text).into()))
            .collect();
        verdict
    }
}

/// A number, finite or not. A flag is none.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| {
        value
            .as_str()
            .filter(|text| NOT_FINITE.contains(text))?
            .parse()
            .ok()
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
