//! TestOpening the test split, after the search.

use std::sync::Arc;

use coevo_core::evaluate::{Evaluation, mean};
use coevo_core::service::verifier::{Item, Split};
use coevo_core::{Harness, Result};

use crate::record::{Gain, TestOpening};
use crate::{Node, Search};

impl Search {
    /// Scores the initial and the best harness on the test split.
    pub(crate) async fn open_test(&self, root: &Node) -> Result<()> {
        let items = self.items(Split::Test);
        let Some(best) = self
            .best()
            .filter(|_| !items.is_empty() && self.has_caught_up())
        else {
            return Ok(());
        };
        if self.has_nothing_unseen(root, &best).await? {
            return Ok(());
        }
        let mut opening = TestOpening {
            after: self.proposals(),
            sha256: best.harness.sha256(),
            ..TestOpening::default()
        };
        // An extension that found nothing better has nothing new to test.
        for earlier in self.journal().all::<TestOpening>()? {
            let earlier = earlier?;
            if earlier.sha256 == opening.sha256 {
                opening.after = earlier.after;
            }
        }
        let key = opening.after.to_string();
        if self.journal().get::<TestOpening>(&key)?.is_none() {
            if self.is_replay() {
                return Ok(());
            }
            // It counts from its first item, whether or not it is finished.
            self.services.gateway.admit()?;
            self.journal().put(&key, &opening)?;
        }

        let before = self
            .evaluate_visibly("test, initial harness", &root.harness, items)
            .await?;
        let after = self
            .evaluate_visibly("test, best harness", &best.harness, items)
            .await?;
        let direction = self.manifest().direction;
        let pairs = before.verdicts.iter().zip(&after.verdicts);
        let gains: Option<Vec<_>> = pairs
            .map(|(a, b)| Some(direction.fitness(b.score? - a.score?)))
            .collect();
        (opening.initial, opening.best) = (before.score(), after.score());
        opening.gain = gains.and_then(|gains| interval(&gains));
        self.journal().put(&key, &opening)
    }

    /// A task that trains and selects on one item has only fresh random numbers to test with, and
    /// those are nothing unseen to harnesses that score exactly as they did before.
    async fn has_nothing_unseen(&self, root: &Node, best: &Node) -> Result<bool> {
        let ([trained], [selected]) = (self.items(Split::Train), self.items(Split::Validation))
        else {
            return Ok(false);
        };
        if trained.hash != selected.hash {
            return Ok(false);
        }
        let tests = self.items(Split::Test);
        for node in [best, root] {
            let again = self
                .evaluate_visibly("scoring again", &node.harness, &tests[..tests.len().min(2)])
                .await?;
            if again
                .verdicts
                .iter()
                .any(|verdict| verdict.score != Some(node.score))
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Evaluates under a progress bar.
    pub async fn evaluate_visibly(
        &self,
        label: &str,
        harness: &Arc<Harness>,
        items: &[Item],
    ) -> Result<Evaluation> {
        let bar = |done| self.services.progress.bar(label, done, items.len() as u64);
        self.services
            .evaluator
            .evaluate_with(harness, items, bar)
            .await
    }
}

/// The mean of two or more `gains`, with Student's 95% interval.
pub fn interval(gains: &[f64]) -> Option<Gain> {
    let freedom = gains.len().checked_sub(1).filter(|freedom| *freedom > 0)?;
    let mean = mean(gains)?;
    let variance = gains.iter().map(|gain| (gain - mean).powi(2)).sum::<f64>() / freedom as f64;
    let margin = student(freedom) * (variance / gains.len() as f64).sqrt();
    let (low, high) = (mean - margin, mean + margin);
    (low.is_finite() && high.is_finite()).then_some(Gain { mean, low, high })
}

/// The 97.5th percentile of Student's t: a table, then the Cornish-Fisher series.
fn student(freedom: usize) -> f64 {
    const FIRST: [f64; 6] = [12.7062, 4.3027, 3.1824, 2.7764, 2.5706, 2.4469];
    let n = freedom as f64;
    let series = 1.959964
        + 2.372272 / n
        + 2.822499 / n.powi(2)
        + 2.555850 / n.powi(3)
        + 1.589534 / n.powi(4);
    FIRST.get(freedom - 1).copied().unwrap_or(series)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_is_students() {
        for (freedom, percentile) in [(1, 12.7062), (7, 2.3646), (30, 2.0423), (199, 1.9720)] {
            assert!((student(freedom) - percentile).abs() < 1e-3, "{freedom}");
        }
        let Gain { mean, low, high } = interval(&[1.0, 0.0, 1.0, 0.0]).unwrap();
        assert_eq!(mean, 0.5);
        assert!((low + 0.41868).abs() < 1e-4 && (high - 1.41868).abs() < 1e-4);
        assert_eq!(interval(&[1.0]), None);
    }
}
