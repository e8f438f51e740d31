//! 95% intervals: of a mean, of a paired gain in it, and from a bootstrap.
//!
//! Items are not always independent: the repeats of a record belong together, and so do the records
//! of a group. Such a *cluster* counts as one draw.

use std::collections::BTreeMap;

use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};

use crate::evaluate::mean;
use crate::hash;
use crate::service::verifier::Item;

/// The 97.5th percentile of the normal distribution.
const Z: f64 = 1.959964;

/// The lowest and the highest score, where a task has them.
type Range = Option<(f64, f64)>;

/// An estimate, and its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    fn around(mean: f64, centre: f64, margin: f64) -> Option<Self> {
        let low = centre - margin;
        let high = centre + margin;
        (low.is_finite() && high.is_finite()).then_some(Self { mean, low, high })
    }

    /// The same, with each value multiplied by `scale` and then moved by `shift`.
    pub fn mapped(self, scale: f64, shift: f64) -> Self {
        let low = self.low * scale + shift;
        let high = self.high * scale + shift;
        Self {
            mean: self.mean * scale + shift,
            low: low.min(high),
            high: low.max(high),
        }
    }

    /// The same, cut to what is possible. It still holds its estimate.
    pub(crate) fn within(self, lowest: f64, highest: f64) -> Self {
        Self {
            low: self.low.max(lowest).min(self.mean),
            high: self.high.min(highest).max(self.mean),
            ..self
        }
    }

    pub fn includes_zero(self) -> bool {
        self.low <= 0.0 && self.high >= 0.0
    }
}

/// The indices of the values in each cluster.
pub struct Clusters(Vec<Vec<usize>>);

impl Clusters {
    pub fn of(items: &[Item]) -> Self {
        let mut by_first = BTreeMap::<usize, Vec<usize>>::new();
        for (index, item) in items.iter().enumerate() {
            let first = item.cluster.unwrap_or(item.index);
            by_first.entry(first).or_default().push(index);
        }
        Self(by_first.into_values().collect())
    }

    /// `count` values that are independent of each other.
    pub fn independent(count: usize) -> Self {
        Self((0..count).map(|index| vec![index]).collect())
    }

    /// `count` bootstrap samples, each of as many clusters as there are. The draws are always the
    /// same, so the samples of two harnesses are paired.
    pub fn resample(&self, count: usize) -> Vec<Vec<usize>> {
        let mut rng = hash::rng(0, "bootstrap");
        let mut draw = || {
            let drawn = self.0.iter().filter_map(|_| self.0.choose(&mut rng));
            drawn.flatten().copied().collect()
        };
        (0..count).map(|_| draw()).collect()
    }

    /// The squared standard error of the mean of `values`. It takes two clusters.
    fn squared_error(&self, values: &[f64]) -> Option<f64> {
        let centre = mean(values).filter(|_| self.0.len() > 1)?;
        let deviation = |cluster: &Vec<usize>| -> f64 {
            cluster.iter().map(|index| values[*index] - centre).sum()
        };
        let squares: f64 = self.0.iter().map(|it| deviation(it).powi(2)).sum();
        let clusters = self.0.len() as f64;
        Some(squares * clusters / (clusters - 1.0) / (values.len() as f64).powi(2))
    }

    /// How many independent values tell as much as `values` do, after Korn and Graubard.
    fn effective_count(&self, values: &[f64]) -> Option<f64> {
        let clustered = self.squared_error(values)?;
        if clustered == 0.0 {
            return Some(self.0.len() as f64);
        }
        let independent = Self::independent(values.len()).squared_error(values)?;
        let few_clusters = student_t(values.len() - 1) / student_t(self.0.len() - 1);
        let share = (independent / clustered).min(1.0) * few_clusters.powi(2);
        Some(values.len() as f64 * share)
    }
}

/// The mean of `values`, with Student's interval.
pub fn student(values: &[f64], clusters: &Clusters) -> Option<Interval> {
    let standard_error = clusters.squared_error(values)?.sqrt();
    let mean = mean(values)?;
    Interval::around(mean, mean, student_t(clusters.0.len() - 1) * standard_error)
}

/// The mean of `scores`. Where each is right or wrong, it has Wilson's interval, which holds for
/// few items too. Otherwise it has Student's.
pub fn of_mean(scores: &[f64], clusters: &Clusters, range: Range) -> Option<Interval> {
    let (low, high) = range.unwrap_or((0.0, 1.0));
    let Some(marks) = as_marks(scores, low, high) else {
        let (low, high) = range.unwrap_or((f64::MIN, f64::MAX));
        return Some(student(scores, clusters)?.within(low, high));
    };
    let count = clusters.effective_count(&marks)?;
    let share = mean(&marks)?;
    let padded = count + Z * Z;
    let centre = (count * share + Z * Z / 2.0) / padded;
    let margin = Z * (count * share * (1.0 - share) + Z * Z / 4.0).sqrt() / padded;
    let interval = Interval::around(share, centre, margin)?.within(0.0, 1.0);
    Some(interval.mapped(high - low, low))
}

/// The mean of `after` less `before`, item by item. Where each score is right or wrong, it has
/// Bonett and Price's interval, which holds for few items too. Otherwise it has Student's.
pub fn of_mean_gain(
    before: &[f64],
    after: &[f64],
    clusters: &Clusters,
    range: Range,
) -> Option<Interval> {
    let less = |after: &[f64], before: &[f64]| -> Vec<f64> {
        after.iter().zip(before).map(|(a, b)| a - b).collect()
    };
    let (low, high) = range.unwrap_or((0.0, 1.0));
    let marks = as_marks(before, low, high).zip(as_marks(after, low, high));
    let Some((before, after)) = marks else {
        let width = range.map_or(f64::MAX, |_| high - low);
        return Some(student(&less(after, before), clusters)?.within(-width, width));
    };
    let gains = less(&after, &before);
    let count = clusters.effective_count(&gains)?;
    // One more item counts as fixed, and one more as broken.
    let padded_share = |gain: f64| {
        let share = gains.iter().filter(|it| **it == gain).count() as f64 / gains.len() as f64;
        (share * count + 1.0) / (count + 2.0)
    };
    let fixed = padded_share(1.0);
    let broken = padded_share(-1.0);
    let centre = fixed - broken;
    let margin = Z * ((fixed + broken - centre * centre) / (count + 2.0)).sqrt();
    let interval = Interval::around(mean(&gains)?, centre, margin)?.within(-1.0, 1.0);
    Some(interval.mapped(high - low, 0.0))
}

/// `scores` as 0 for `low` and 1 for `high`, if none is anything else.
fn as_marks(scores: &[f64], low: f64, high: f64) -> Option<Vec<f64>> {
    let mark = |score: &f64| (*score == low || *score == high).then_some(f64::from(*score == high));
    scores.iter().map(mark).collect()
}

/// `estimate` with the middle 95% of its bootstrap `draws`, widened for their bias. There is none where most draws have no
/// value, or where all are alike, which says only that the items are too few.
pub fn percentile(estimate: f64, draws: &[Option<f64>]) -> Option<Interval> {
    let mut values: Vec<f64> = draws.iter().flatten().copied().collect();
    values.sort_by(f64::total_cmp);
    if 2 * values.len() < draws.len() || values.first() == values.last() {
        return None;
    }
    let tail = values.len() / 40;
    // The draws are biased against the estimate about as the estimate is against the truth.
    let correction = 2.0 * (estimate - mean(&values)?);
    Some(Interval {
        mean: estimate,
        low: (values[tail] + correction.min(0.0)).min(estimate),
        high: (values[values.len() - 1 - tail] + correction.max(0.0)).max(estimate),
    })
}

/// The standard deviation of the bootstrap `draws` that have a value.
pub fn standard_deviation(draws: &[Option<f64>]) -> Option<f64> {
    let values: Vec<f64> = draws.iter().flatten().copied().collect();
    let squared_error = Clusters::independent(values.len()).squared_error(&values)?;
    Some((squared_error * values.len() as f64).sqrt())
}

/// The 97.5th percentile of Student's t: from a table, or beyond it by the Cornish-Fisher series.
fn student_t(degrees_of_freedom: usize) -> f64 {
    const TABLE: [f64; 6] = [12.7062, 4.3027, 3.1824, 2.7764, 2.5706, 2.4469];
    if let Some(percentile) = TABLE.get(degrees_of_freedom - 1) {
        return *percentile;
    }
    let n = degrees_of_freedom as f64;
    Z + 2.372272 / n + 2.822499 / n.powi(2) + 2.555850 / n.powi(3) + 1.589534 / n.powi(4)
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNIT: Range = Some((0.0, 1.0));

    fn rounded(interval: Option<Interval>) -> [f64; 3] {
        let Interval { mean, low, high } = interval.unwrap();
        [mean, low, high].map(|value| (value * 1e3).round() / 1e3)
    }

    fn marks(right: usize, count: usize) -> Vec<f64> {
        (0..count).map(|index| f64::from(index < right)).collect()
    }

    #[test]
    fn a_mean_has_the_interval_that_suits_its_scores() {
        for (scores, range, expected) in [
            (marks(0, 6), UNIT, [0.0, 0.0, 0.39]),
            (marks(6, 6), None, [1.0, 0.61, 1.0]),
            (marks(81, 263), UNIT, [0.308, 0.255, 0.366]),
            (vec![0.0, 10.0], Some((0.0, 10.0)), [5.0, 0.945, 9.055]),
            (vec![2.0, 0.0, 2.0, 0.0], None, [1.0, -0.837, 2.837]),
            (vec![0.9, 0.1, 1.0], UNIT, [0.667, 0.0, 1.0]),
        ] {
            let clusters = Clusters::independent(scores.len());
            assert_eq!(rounded(of_mean(&scores, &clusters, range)), expected);
        }
        assert_eq!(of_mean(&[1.0], &Clusters::independent(1), UNIT), None);
    }

    #[test]
    fn a_gain_on_few_marks_is_neither_a_point_nor_impossible() {
        let gain = |before, after| {
            let clusters = Clusters::independent(6);
            rounded(of_mean_gain(
                &marks(before, 6),
                &marks(after, 6),
                &clusters,
                UNIT,
            ))
        };
        assert_eq!(gain(1, 5), [0.667, 0.01, 0.99]);
        assert_eq!(gain(3, 3), [0.0, -0.346, 0.346]);
        assert_eq!(gain(0, 6), [1.0, 0.292, 1.0]);
    }

    /// The exact chance that the interval of a gain on `count` items holds the true gain.
    fn coverage(count: usize, p_fixed: f64, p_broken: f64) -> f64 {
        let factorial = |n: usize| (1..=n).product::<usize>() as f64;
        let term = |p: f64, n: usize| p.powi(n as i32) / factorial(n);
        let mut covered = 0.0;
        for fixed in 0..=count {
            for broken in 0..=count - fixed {
                let mut before = marks(broken, count);
                before.reverse();
                let clusters = Clusters::independent(count);
                let gain = of_mean_gain(&before, &marks(fixed, count), &clusters, UNIT).unwrap();
                if (gain.low..=gain.high).contains(&(p_fixed - p_broken)) {
                    let same = term(1.0 - p_fixed - p_broken, count - fixed - broken);
                    covered += same * term(p_fixed, fixed) * term(p_broken, broken);
                }
            }
        }
        covered * factorial(count)
    }

    #[test]
    fn the_interval_of_a_gain_holds_the_truth_on_few_items() {
        for count in [6, 10, 20] {
            for (p_fixed, p_broken) in [(0.05, 0.05), (0.1, 0.0), (0.3, 0.1), (0.6, 0.05)] {
                let coverage = coverage(count, p_fixed, p_broken);
                assert!(coverage > 0.9, "{count} {p_fixed} {p_broken}: {coverage}");
            }
        }
    }

    #[test]
    fn repeats_that_agree_narrow_no_interval() {
        let width = |scores: &[f64], clusters| {
            let interval = of_mean(scores, &clusters, UNIT).unwrap();
            interval.high - interval.low
        };
        for right in [0, 12] {
            let once = marks(right, 30);
            let clusters = (0..30).map(|record| vec![record, 30 + record, 60 + record]);
            let thrice = width(&once.repeat(3), Clusters(clusters.collect()));
            assert!(thrice >= width(&once, Clusters::independent(30)));
        }
    }

    #[test]
    fn a_bootstrap_draws_whole_clusters_and_needs_draws_that_differ() {
        for sample in Clusters(vec![vec![0, 2], vec![1]]).resample(20) {
            let count = |index| sample.iter().filter(|it| **it == index).count();
            assert_eq!((count(0), count(0) + count(1)), (count(2), 2));
        }
        let draws: Vec<_> = (0..200).map(|draw| Some(f64::from(draw))).collect();
        assert_eq!(rounded(percentile(90.0, &draws)), [90.0, -14.0, 194.0]);
        assert_eq!(rounded(percentile(99.5, &draws)), [99.5, 5.0, 194.0]);
        assert_eq!(percentile(1.0, &[Some(1.0); 9]), None);
    }
}
