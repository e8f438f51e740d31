//! What a harness did on some items, and the figures that follow from that.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::mean;
use crate::service::verifier::Verdict;
use crate::usage::MeanUsage;

/// A harness's verdicts on some items, in their order. [`Evaluator::combine`] makes one.
///
/// [`Evaluator::combine`]: super::Evaluator::combine
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evaluation {
    pub verdicts: Vec<Verdict>,
    pub(super) score: Option<f64>,
    /// Why the task's own `aggregate` gave no score.
    pub aggregate_fault: Option<String>,
}

/// A harness failed on `count` of the `total` items that it ran on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedItems {
    pub count: usize,
    pub total: usize,
}

impl Evaluation {
    /// The evaluation whose score is the mean of those of `verdicts`.
    pub fn averaged(verdicts: Vec<Verdict>) -> Self {
        let mut evaluation = Self {
            verdicts,
            ..Self::default()
        };
        evaluation.score = evaluation.item_scores().and_then(|scores| mean(&scores));
        evaluation
    }

    /// The task's aggregate of the items' scores. There is none without [`item_scores`], or where
    /// the aggregate is not defined on these items.
    ///
    /// [`item_scores`]: Self::item_scores
    pub fn score(&self) -> Option<f64> {
        self.score
    }

    /// The score of each item, unless one failed and the task has no range.
    pub fn item_scores(&self) -> Option<Vec<f64>> {
        self.verdicts.iter().map(|verdict| verdict.score).collect()
    }

    /// On how many items the harness failed, if it did on any.
    pub fn failed_items(&self) -> Option<FailedItems> {
        let count = self.verdicts.iter().filter(|it| it.is_failure()).count();
        let total = self.verdicts.len();
        (count > 0).then_some(FailedItems { count, total })
    }

    /// The mean of each metric, over the items that have it.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let mut values = BTreeMap::<&str, Vec<f64>>::new();
        for (name, value) in self.verdicts.iter().flat_map(|verdict| &verdict.metrics) {
            values.entry(name).or_default().push(*value);
        }
        values
            .into_iter()
            .filter_map(|(name, values)| Some((name.into(), mean(&values)?)))
            .collect()
    }

    /// The mean usage of an item, if every verdict has one.
    pub fn usage(&self) -> Option<MeanUsage> {
        let items: Option<Vec<_>> = self.verdicts.iter().map(|verdict| verdict.usage).collect();
        MeanUsage::of(&items?)
    }

    /// The first item on which the harness failed.
    pub fn failure(&self) -> Option<&Verdict> {
        self.verdicts.iter().find(|verdict| verdict.is_failure())
    }
}
