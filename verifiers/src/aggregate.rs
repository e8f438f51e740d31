//! `verifier.aggregate`: the scores that need all of a harness's results at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::dispatch::Kernel;
use coevo_core::evaluate::mean;
use coevo_core::json::Json;
use coevo_core::service::progress::Progress;
use coevo_core::service::sandbox::{Job, NoHost};
use coevo_core::service::verifier::{Aggregate, Aggregates, Item, Split, Verdict};
use coevo_core::{Error, Limits, Result, text};
use serde_json::json;

use crate::data::Record;
use crate::fields::FieldValue;
use crate::kinds::{About, Labels, reason};
use crate::scripts::{Scripts, Signature, VERIFIER, verifier_defines};
use crate::value::quote;
use crate::{Loaded, Task, reply};

const FUNCTION: &str = "aggregate";
/// The most bytes kept of why `aggregate` failed.
const MAX_FAULT: usize = 1000;
/// A part of a split tells harnesses apart once this many of its answers are not its commonest.
const LEAST_UNCOMMON_ANSWERS: usize = 5;

/// Refuses an aggregate that the task cannot have, and warns of one that it does not use.
pub fn check_settings(task: &Task, about: About, progress: &dyn Progress) -> Result<()> {
    match task.verifier.aggregate {
        Some(Aggregate::MacroF1) if !about.has_labels => Err(Error::input(
            "`macro-f1` needs labels, which only `choice`, `exact` and `set` have, and not with \
             `verifier.alternatives`",
        )
        .hint("choose one of those, or set `verifier.aggregate = \"script\"` and write your own")),
        Some(Aggregate::Script) if !task.scripts.contains_key(VERIFIER) => Err(Error::input(
            "`verifier.aggregate = \"script\"` needs a `verifier.py` beside `task.toml`",
        )
        .hint("add one that defines `aggregate(results)`")),
        None if verifier_defines(task, FUNCTION) => {
            progress.warn(
                "`verifier.py` defines `aggregate`, and the score is the mean; set \
                 `verifier.aggregate` to `\"script\"` to use the function, or to `\"mean\"`",
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Fails where the task has its own aggregate, and that cannot be called.
pub async fn check_script(task: &Task, kernel: &Kernel) -> Result<()> {
    if task.verifier.aggregate != Some(Aggregate::Script) {
        return Ok(());
    }
    let signature = Signature {
        file: VERIFIER,
        function: FUNCTION,
        positional: 1,
        keywords: &["options"],
    };
    Scripts::new(task, "")
        .check(kernel, signature, limits(task))
        .await
}

fn limits(task: &Task) -> Limits {
    task.verifier.limits.over(About::default().limits)
}

/// What a harness did on one record.
pub struct ItemResult<'a> {
    pub record: Arc<Record>,
    pub verdict: &'a Verdict,
}

impl Loaded {
    /// The task's aggregate of each of `samples`, which list indices into `results`.
    pub(crate) async fn aggregate(
        &self,
        kernel: &Kernel,
        results: &[ItemResult<'_>],
        samples: &[Vec<usize>],
    ) -> Result<Aggregates> {
        let scores = match self.manifest.aggregate {
            Aggregate::Script => return self.call_script(kernel, results, samples).await,
            Aggregate::MacroF1 => {
                let labels: Vec<_> = results.iter().map(|result| self.labels(result)).collect();
                let of_sample = |sample: &Vec<_>| macro_f1(sample.iter().map(|at| &labels[*at]));
                samples.iter().map(of_sample).collect()
            }
            Aggregate::Mean => {
                let of_sample = |sample: &Vec<usize>| {
                    let scores = sample.iter().map(|at| results[*at].verdict.score);
                    mean(&scores.collect::<Option<Vec<_>>>()?)
                };
                samples.iter().map(of_sample).collect()
            }
        };
        Ok(Aggregates {
            scores,
            fault: None,
        })
    }

    /// A harness that failed has given no label.
    fn labels(&self, result: &ItemResult<'_>) -> Labels {
        let output = FieldValue::of(&result.verdict.output);
        let mut labels = self.kind.labels(&result.record, &output);
        if result.verdict.status != Status::Ok {
            labels.given.clear();
        }
        labels
    }

    async fn call_script(
        &self,
        kernel: &Kernel,
        results: &[ItemResult<'_>],
        samples: &[Vec<usize>],
    ) -> Result<Aggregates> {
        let describe = |result: &ItemResult| {
            let Labels { expected, given } = self.labels(result);
            let verdict = result.verdict;
            json!({
                "item": result.record.fields,
                "output": verdict.output,
                "status": verdict.status,
                "score": verdict.score,
                "metrics": verdict.metrics,
                "expected": expected,
                "given": given,
            })
        };
        let results: Vec<Json> = results.iter().map(|it| describe(it).into()).collect();
        let scripts = Scripts::new(&self.task, include_str!("scripts/aggregate.py"));
        let job = Job {
            program: scripts.call(vec![Json::of(&results), Json::of(&samples)]),
            limits: limits(&self.task),
            seed: 0,
            backend: None,
        };
        let outcome = kernel.sandbox.run(job, Arc::new(NoHost)).await?;
        let mut aggregates = outcome.output.get().unwrap_or_else(|| Aggregates {
            scores: vec![None; samples.len()],
            fault: Some(reason(&outcome)),
        });
        self.keep_in_range(&mut aggregates);
        let explain =
            |fault: String| format!("`aggregate` failed: {}", text::cut(&fault, MAX_FAULT));
        aggregates.fault = aggregates.fault.map(explain);
        Ok(aggregates)
    }

    /// A score outside the range is a fault. It would pass for the best or the worst that there is.
    fn keep_in_range(&self, aggregates: &mut Aggregates) {
        const ROUNDING: f64 = 1e-9;
        let Some((low, high)) = self.manifest.range else {
            return;
        };
        for slot in &mut aggregates.scores {
            let Some(score) = slot.take() else { continue };
            let nearest = score.clamp(low, high);
            if (score - nearest).abs() <= ROUNDING * (high - low) {
                *slot = Some(nearest);
            } else {
                let fault = format!("it returned {score}; scale that to lie from {low} to {high}");
                aggregates.fault.get_or_insert(fault);
            }
        }
    }

    /// Warns of the training split's labels that macro-F1 on the validation split does not cover.
    pub(crate) fn warn_of_unscored_labels(&self, progress: &dyn Progress) -> Result<()> {
        if self.manifest.aggregate != Aggregate::MacroF1 {
            return Ok(());
        }
        let labels_of = |split| -> Result<BTreeSet<String>> {
            let mut labels = BTreeSet::new();
            for item in self.items(split) {
                labels.extend(
                    self.kind
                        .labels(&self.read(item)?, &FieldValue::default())
                        .expected,
                );
            }
            Ok(labels)
        };
        let unscored = &labels_of(Split::Train)? - &labels_of(Split::Validation)?;
        if let Some(first) = unscored.first() {
            progress.warn(&format!(
                "macro-F1 leaves out the labels that no validation item has ({}, such as {}); a \
                 larger split or `data.stratify = true` may bring them in",
                unscored.len(),
                quote(first)
            ));
        }
        Ok(())
    }

    /// Whether `items` hold enough of the rarer answers for the task's aggregate.
    pub(crate) fn can_compare_on(&self, items: &[Item]) -> Result<bool> {
        if self.manifest.aggregate == Aggregate::Mean || self.task.data.answer.is_none() {
            return Ok(true);
        }
        let mut counts = BTreeMap::<String, usize>::new();
        for item in items {
            let answer = self.kind.answer(&self.read(item)?);
            *counts
                .entry(reply::folded(&answer.to_string()))
                .or_default() += 1;
        }
        let commonest = counts.into_values().max().unwrap_or(0);
        Ok(items.len() - commonest >= LEAST_UNCOMMON_ANSWERS)
    }
}

/// The mean F1 of the labels that are expected of some item. No harness can change which those are.
fn macro_f1<'a>(items: impl Iterator<Item = &'a Labels>) -> Option<f64> {
    #[derive(Default)]
    struct Counts {
        expected: usize,
        given: usize,
        right: usize,
    }
    let mut by_label = BTreeMap::<&str, Counts>::new();
    for Labels { expected, given } in items {
        for label in expected {
            let counts = by_label.entry(label).or_default();
            counts.expected += 1;
            counts.right += usize::from(given.contains(label));
        }
        for label in given {
            by_label.entry(label).or_default().given += 1;
        }
    }
    let labels = by_label.values().filter(|counts| counts.expected > 0);
    let f1 = |counts: &Counts| 2.0 * counts.right as f64 / (counts.expected + counts.given) as f64;
    mean(&labels.map(f1).collect::<Vec<_>>())
}
