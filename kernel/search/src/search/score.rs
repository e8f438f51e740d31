//! Scoring drafts, and turning scores into rewards.

use std::collections::HashSet;

use coevo_core::abi::Status;
use coevo_core::evaluate::Evaluation;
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
        child.record.status = evaluation.failure().map(|verdict| verdict.status);

        let verdicts = evaluation.verdicts.iter();
        let failed = verdicts.filter(|v| v.status != Status::Ok).count();
        match score {
            Some(score) if failed < items.len() => {
                let parent = child.parent.as_ref();
                child.record.reward = parent.map(|old| self.value(score) - self.value(old.score));
            }
            _ => child.reject(Outcome::Failed, &why_failed(&evaluation, failed)),
        }
        child.evaluation = evaluation;
        Ok(child)
    }

    /// Scores `drafts` side by side, and gives them back in their order.
    pub async fn score_all(&self, drafts: Vec<Child>, items: &[Item]) -> Result<Vec<Child>> {
        // A harness that occurs twice must run once, so its copies wait for its stored verdicts.
        let mut hashes = HashSet::new();
        let mut originals = Vec::new();
        let mut copies = Vec::new();
        for (index, draft) in drafts.into_iter().enumerate() {
            if hashes.insert(draft.record.sha256.clone()) {
                originals.push((index, draft));
            } else {
                copies.push((index, draft));
            }
        }
        let mut children = Vec::new();
        for wave in [originals, copies] {
            let (indices, drafts): (Vec<_>, Vec<_>) = wave.into_iter().unzip();
            let scoring = drafts.into_iter().map(|draft| self.score(draft, items));
            let scored = try_join_all(scoring).await?;
            children.extend(indices.into_iter().zip(scored));
        }
        children.sort_by_key(|(index, _)| *index);
        Ok(children.into_iter().map(|(_, child)| child).collect())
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

fn why_failed(evaluation: &Evaluation, failed: usize) -> String {
    let total = evaluation.verdicts.len();
    let mut reason = format!("it failed on {failed} of {total} items");
    if let Some(first) = evaluation.failure() {
        reason += &format!(", first with `{}`: {}", first.status, first.feedback);
    }
    reason
}
