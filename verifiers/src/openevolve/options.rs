//! The settings of an OpenEvolve evaluator.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use super::Places;

/// `[verifier.options]`.
#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Options {
    pub evaluator: String,
    /// The extension of the file in which the evaluator finds a candidate. Unset, it is the
    /// harness's own.
    pub suffix: Option<String>,
    pub cascade: bool,
    /// The score that each stage must reach for the next to run.
    pub thresholds: Vec<f64>,
    /// Further attempts at a native `evaluate` that raises.
    pub retries: u32,
    /// Metrics that describe a program, and stay out of a mean score.
    pub features: Vec<String>,
    /// Whether a score of 0 with an `error` text is a score, and not a failure.
    pub score_errors: bool,
    /// Environment variables that the evaluator is given.
    pub env: Vec<String>,
    /// Links to make beside the evaluator, by name, to paths of `sandbox.readable`.
    pub links: BTreeMap<String, PathBuf>,
    /// The keyword arguments of `evaluate`, as a JSON object, since TOML has no null.
    pub arguments: Option<String>,
    /// Without them, the evaluator works in a copy of its folder that has nothing around it.
    pub places: Option<Places>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            evaluator: "evaluator.py".into(),
            suffix: None,
            cascade: true,
            thresholds: vec![0.5, 0.75, 0.9],
            retries: 3,
            features: Vec::new(),
            score_errors: false,
            env: Vec::new(),
            links: BTreeMap::new(),
            arguments: None,
            places: None,
        }
    }
}
