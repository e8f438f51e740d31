//! Scoring drafts, and turning scores into rewards.

use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::evaluate::Evaluation;
use coevo_core::service::verifier::Verdict;
use coevo_core::{Harness, Result};
use futures::future::try_join_all;

use super::{Child, Item, Search};
use crate::record::Outcome;

/// How many items run before any others, where one failure would settle the outcome.
const FIRST_AT_RISK: usize = 2;
/// How many times as many items have run after each further block of those.
const GROWTH_AT_RISK: usize = 4;

impl Search {
    /// Scores a draft on `items`, which are all of one split, and rewards its gain over its parent.
    /// A rejected draft comes back as it is. Nothing is screened; see [`validate`](Self::validate).
    pub async fn score(&self, mut child: Child, items: &[Item]) -> Result<Child> {
        let Some(harness) = child.valid_harness() else {
            return Ok(child);
        };
        let evaluation = self.evaluate_until_failure(harness, items).await?;
        let score = evaluation.score();
        if items.first().is_some_and(Item::is_validation) {
            child.record.validation = score;
        } else {
            child.record.train = score;
        }
        child.record.usage = evaluation.usage();
        match self.merit_of(&evaluation) {
            Some(merit) if is_usable(&evaluation) => {
                self.reward(&mut child, merit.fitness, items);
            }
            _ => child.reject(Outcome::Failed, &why_failed(&evaluation, "items")),
        }
        child.set_evaluation(evaluation);
        Ok(child)
    }

    /// Scores `drafts` side by side, and gives them back in their order.
    pub async fn score_all(&self, drafts: Vec<Child>, items: &[Item]) -> Result<Vec<Child>> {
        try_join_all(drafts.into_iter().map(|draft| self.score(draft, items))).await
    }

    /// Rewards `child` for the gain from its parent's fitness to `fitness`, which `items` gave.
    fn reward(&self, child: &mut Child, fitness: f64, items: &[Item]) {
        if child.is_reward_final {
            return;
        }
        let parent = child.parent.as_ref();
        child.record.reward = parent.map(|old| self.value(fitness) - self.value(old.fitness));
        child.rewarded_fitness = Some(fitness);
        child.rewarded_items = items.into();
    }

    /// The fitness of `verdict`. One without a score is below any other.
    pub fn fitness_of(&self, verdict: &Verdict) -> f64 {
        verdict.score.map_or(f64::MIN, |score| self.fitness(score))
    }

    /// The verdicts of `harness` on `items`. In a task with no range, one failed item leaves the
    /// harness without a score, so the verdicts may end soon after it.
    pub(super) async fn evaluate_until_failure(
        &self,
        harness: &Arc<Harness>,
        items: &[Item],
    ) -> Result<Evaluation> {
        let has_failed = |evaluation: &Evaluation| evaluation.item_scores().is_none();
        self.evaluate_at_risk(harness, items, has_failed).await
    }

    /// The verdicts of `harness` on `items`. In a task with no range they run in growing blocks,
    /// until one after which the harness `has_failed`. Revision 1 ran them all, and stored that.
    pub(super) async fn evaluate_at_risk(
        &self,
        harness: &Arc<Harness>,
        items: &[Item],
        has_failed: impl Fn(&Evaluation) -> bool,
    ) -> Result<Evaluation> {
        if self.manifest().worst().is_some() || self.revisions.prompting == 1 {
            return self.evaluate(harness, items).await;
        }
        let ends = std::iter::successors(Some(FIRST_AT_RISK), |end| Some(end * GROWTH_AT_RISK));
        self.evaluate_in_blocks(harness, items, ends, has_failed)
            .await
    }

    /// Runs `harness` on the `items` up to each of `ends` in turn, until its verdicts `are_enough`.
    /// A block runs whole, so the result does not depend on the number of workers.
    pub(super) async fn evaluate_in_blocks(
        &self,
        harness: &Arc<Harness>,
        items: &[Item],
        ends: impl Iterator<Item = usize>,
        are_enough: impl Fn(&Evaluation) -> bool,
    ) -> Result<Evaluation> {
        let mut evaluation = Evaluation::default();
        for end in ends {
            let so_far = &items[..end.min(items.len())];
            let mut verdicts = evaluation.verdicts;
            let block = self.evaluate(harness, &so_far[verdicts.len()..]).await?;
            verdicts.extend(block.verdicts);
            evaluation = self.combine(so_far, verdicts).await?;
            if end >= items.len() || are_enough(&evaluation) {
                break;
            }
        }
        Ok(evaluation)
    }
}

/// Whether each item of `evaluation` has a score, and the harness did not fail on all of them.
pub(super) fn is_usable(evaluation: &Evaluation) -> bool {
    let has_succeeded = evaluation.verdicts.iter().any(|v| v.status == Status::Ok);
    let has_scores = !evaluation.verdicts.is_empty() && evaluation.item_scores().is_some();
    has_scores && (has_succeeded || evaluation.failure().is_none())
}

/// Why `evaluation` earns no score. `items` says what kind of items it is about.
pub(super) fn why_failed(evaluation: &Evaluation, items: &str) -> String {
    if let Some(fault) = &evaluation.aggregate_fault
        && is_usable(evaluation)
    {
        return fault.clone();
    }
    let failed = evaluation.failed_items().map_or(0, |failed| failed.count);
    let total = evaluation.verdicts.len();
    let mut reason = format!("it failed on {failed} of {total} {items}");
    if let Some(first) = evaluation.failure() {
        reason += &format!(", first with `{}`: {}", first.status, first.feedback);
    }
    reason
}
