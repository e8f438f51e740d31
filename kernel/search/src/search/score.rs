//! Scoring drafts, and turning scores into rewards.

use coevo_core::abi::Status;
use coevo_core::evaluate::Evaluation;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Result, lock};
use futures::future::try_join_all;

use super::{Child, Item, Search};
use crate::record::Outcome;

/// Keeps a relative gain finite, however small the initial score is.
const MAX_RELATIVE_GAIN: f64 = 1e15;

impl Search {
    /// Scores a draft on `items`, which are all of one split, and rewards its gain over its parent.
    /// A rejected draft comes back as it is.
    pub async fn score(&self, mut child: Child, items: &[Item]) -> Result<Child> {
        let Some(harness) = child.valid_harness() else {
            return Ok(child);
        };
        let evaluation = self.evaluate(harness, items).await?;
        let score = evaluation.score();
        if items.first().is_some_and(Item::is_validation) {
            child.record.validation = score;
        } else {
            child.record.train = score;
        }
        child.record.metrics = evaluation.metrics();
        child.record.usage = evaluation.usage();
        child.record.status = evaluation.failure().map(|verdict| verdict.status);

        match score {
            Some(score) if is_usable(&evaluation) => {
                let parent = child.parent.as_ref();
                child.record.reward = parent.map(|old| self.value(score) - self.value(old.score));
            }
            _ => child.reject(Outcome::Failed, &why_failed(&evaluation, "items")),
        }
        child.evaluation = evaluation;
        Ok(child)
    }

    /// Scores `drafts` side by side, and gives them back in their order.
    pub async fn score_all(&self, drafts: Vec<Child>, items: &[Item]) -> Result<Vec<Child>> {
        try_join_all(drafts.into_iter().map(|draft| self.score(draft, items))).await
    }

    /// The fitness of `verdict`. One without a score is below any other.
    pub fn fitness_of(&self, verdict: &Verdict) -> f64 {
        verdict.score.map_or(f64::MIN, |score| self.fitness(score))
    }

    /// `score` on a scale from 0 (worst) to 1. Without a range, the initial score is 0.5, and a
    /// gain as large as that score is 0.75.
    pub fn value(&self, score: f64) -> f64 {
        if let Some(worst) = self.manifest().worst()
            && let Some(perfect) = self.perfect_score()
            && worst != perfect
        {
            return ((score - worst) / (perfect - worst)).clamp(0.0, 1.0);
        }
        let initial = lock(&self.state).initial_score;
        let scale = if initial == 0.0 { 1.0 } else { initial.abs() };
        let gain = self.fitness((score - initial) / scale);
        let gain = gain.clamp(-MAX_RELATIVE_GAIN, MAX_RELATIVE_GAIN);
        0.5 + 0.5 * gain / (1.0 + gain.abs())
    }
}

/// Whether `evaluation` has a score, and the harness ran to its end on at least one item.
pub(super) fn is_usable(evaluation: &Evaluation) -> bool {
    evaluation.score().is_some() && failed_count(evaluation) < evaluation.verdicts.len()
}

fn failed_count(evaluation: &Evaluation) -> usize {
    let verdicts = evaluation.verdicts.iter();
    verdicts.filter(|v| v.status != Status::Ok).count()
}

/// Why `evaluation` is not usable. `items` says what kind of items it is about.
pub(super) fn why_failed(evaluation: &Evaluation, items: &str) -> String {
    let failed = failed_count(evaluation);
    let total = evaluation.verdicts.len();
    let mut reason = format!("it failed on {failed} of {total} {items}");
    if let Some(first) = evaluation.failure() {
        reason += &format!(", first with `{}`: {}", first.status, first.feedback);
    }
    reason
}
