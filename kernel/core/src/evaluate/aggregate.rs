//! From verdicts to one score, and to the doubt about it.
//!
//! A mean is worked out here. Any other aggregate needs the answers, so the verifier computes it,
//! the journal stores it, and its intervals come from a bootstrap.

use super::{Evaluation, Evaluator, Mode};
use crate::service::journal::Entry;
use crate::service::verifier::{Aggregate, Aggregates, Item, Verdict};
use crate::statistics::{self, Clusters, Interval};
use crate::{Error, Result, hash, lock};

/// The bootstrap samples for an interval, and those for a standard error.
const INTERVAL_SAMPLES: usize = 1000;
const ERROR_SAMPLES: usize = 100;
/// A large split gets fewer samples, so that they hold about this many items in all.
const MOST_SAMPLED_ITEMS: usize = 2_000_000;

impl Entry for Aggregates {
    const KIND: &'static str = "aggregate";
}

impl Evaluator {
    /// Whether the score of several items is the mean of theirs.
    pub fn is_mean(&self) -> bool {
        self.verifier.manifest().aggregate == Aggregate::Mean
    }

    /// The evaluation that consists of one of `verdicts` for each of `items`.
    pub async fn combine(&self, items: &[Item], verdicts: Vec<Verdict>) -> Result<Evaluation> {
        let mut evaluation = Evaluation::averaged(verdicts);
        if self.is_mean() || evaluation.score.is_none() {
            return Ok(evaluation);
        }
        let all = [Vec::from_iter(0..items.len())];
        let aggregates = self.aggregates(items, &evaluation, &all).await?;
        evaluation.score = aggregates.scores.first().copied().flatten();
        evaluation.aggregate_fault = aggregates.fault;
        Ok(evaluation)
    }

    /// The score of `evaluation`, which is of `items`, with its interval.
    pub async fn interval(
        &self,
        items: &[Item],
        evaluation: &Evaluation,
    ) -> Result<Option<Interval>> {
        let Some((score, scores)) = evaluation.score.zip(evaluation.item_scores()) else {
            return Ok(None);
        };
        let clusters = Clusters::of(items);
        let range = self.verifier.manifest().range;
        if self.is_mean() {
            return Ok(statistics::of_mean(&scores, &clusters, range));
        }
        let samples = clusters.resample(interval_samples(items));
        let draws = self.aggregates(items, evaluation, &samples).await?.scores;
        let (low, high) = range.unwrap_or((f64::MIN, f64::MAX));
        Ok(statistics::percentile(score, &draws).map(|interval| interval.within(low, high)))
    }

    /// How much better `after` is than `before` on `items`, with a paired interval. It is positive
    /// for an improvement, whichever way the task's score points.
    pub async fn gain(
        &self,
        items: &[Item],
        before: &Evaluation,
        after: &Evaluation,
    ) -> Result<Option<Interval>> {
        let Some((old, new)) = before.score.zip(after.score) else {
            return Ok(None);
        };
        let manifest = self.verifier.manifest();
        let rise = if self.is_mean() {
            let before = before.item_scores().unwrap_or_default();
            let after = after.item_scores().unwrap_or_default();
            statistics::of_mean_gain(&before, &after, &Clusters::of(items), manifest.range)
        } else {
            let samples = interval_samples(items);
            let draws = self.resampled_rises(items, before, after, samples).await?;
            let width = manifest.range.map_or(f64::MAX, |(low, high)| high - low);
            statistics::percentile(new - old, &draws).map(|rise| rise.within(-width, width))
        };
        Ok(rise.map(|rise| rise.mapped(manifest.direction.fitness(1.0), 0.0)))
    }

    /// The standard error of the difference between two scores on `items`, by a bootstrap.
    pub async fn resampled_error(
        &self,
        items: &[Item],
        one: &Evaluation,
        other: &Evaluation,
    ) -> Result<Option<f64>> {
        let draws = self.resampled_rises(items, one, other, ERROR_SAMPLES);
        Ok(statistics::standard_deviation(&draws.await?))
    }

    /// The score of `after` less that of `before`, on each of `count` bootstrap samples.
    async fn resampled_rises(
        &self,
        items: &[Item],
        before: &Evaluation,
        after: &Evaluation,
        count: usize,
    ) -> Result<Vec<Option<f64>>> {
        let samples = Clusters::of(items).resample(count);
        let before = self.aggregates(items, before, &samples).await?.scores;
        let after = self.aggregates(items, after, &samples).await?.scores;
        let pairs = before.into_iter().zip(after);
        Ok(pairs.map(|(old, new)| Some(new? - old?)).collect())
    }

    /// The aggregate of each of `samples`, from the journal where it has them.
    async fn aggregates(
        &self,
        items: &[Item],
        evaluation: &Evaluation,
        samples: &[Vec<usize>],
    ) -> Result<Aggregates> {
        let verdicts = &evaluation.verdicts;
        let key = key(items, verdicts, samples.len());
        let compute = self.verifier.aggregate(items, verdicts, samples);
        let Some(stored) = self.journal.get::<Aggregates>(&key)? else {
            if self.is_offline() {
                return Err(Error::stopped("the journal holds no more aggregates"));
            }
            return self.store(&key, compute.await?);
        };
        let is_audited = self.mode == Mode::Replay
            && self.verifier.manifest().reproducible
            && lock(&self.replay).audited.insert(key);
        if is_audited && compute.await?.scores != stored.scores {
            let line = format!("the aggregate of {} items differs", items.len());
            lock(&self.replay).audit.differences.push(line);
        }
        Ok(stored)
    }
}

fn interval_samples(items: &[Item]) -> usize {
    (MOST_SAMPLED_ITEMS / items.len().max(1)).clamp(ERROR_SAMPLES, INTERVAL_SAMPLES)
}

/// Covers all that an aggregate can read. The samples follow from the items and their own count.
fn key(items: &[Item], verdicts: &[Verdict], samples: usize) -> String {
    let mut parts = Vec::new();
    for (item, verdict) in items.iter().zip(verdicts) {
        let Verdict {
            status,
            score,
            output,
            metrics,
            ..
        } = verdict;
        parts.push((&item.hash, status, score, output, metrics));
    }
    hash::of(&(parts, samples))
}
