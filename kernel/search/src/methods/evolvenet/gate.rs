//! Comparing two harnesses item by item, as the gate does.

use coevo_core::evaluate::Evaluation;
use coevo_core::service::verifier::Direction;

/// The indices of the items on which a new harness does better, and worse, than an old one.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Flips {
    pub fixed: Vec<usize>,
    pub broke: Vec<usize>,
    /// Whether the total is no worse. Where items are right or wrong, that is `broke <= fixed`.
    pub is_no_worse: bool,
}

impl Flips {
    pub fn between(old: &Evaluation, new: &Evaluation, direction: Direction) -> Self {
        // A missing score compares as worse than any score.
        let fitness = |score: Option<f64>| score.map(|score| direction.fitness(score));
        let is_no_worse = new.score().is_some() && fitness(new.score()) >= fitness(old.score());
        let mut flips = Self {
            is_no_worse,
            ..Self::default()
        };
        for (index, (old, new)) in old.verdicts.iter().zip(&new.verdicts).enumerate() {
            if fitness(new.score) > fitness(old.score) {
                flips.fixed.push(index);
            } else if fitness(new.score) < fitness(old.score) {
                flips.broke.push(index);
            }
        }
        flips
    }
}

#[cfg(test)]
mod tests {
    use coevo_core::service::verifier::Verdict;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn scored<T: Into<f64>>(scores: impl IntoIterator<Item = T>) -> Evaluation {
        let verdict = |score: T| Verdict {
            score: Some(score.into()),
            ..Verdict::default()
        };
        Evaluation::averaged(scores.into_iter().map(verdict).collect())
    }

    #[test]
    fn two_fixed_outweigh_one_broken() {
        let old = scored([1, 1, 0, 0]);
        let new = scored([0, 1, 1, 1]);
        let flips = Flips::between(&old, &new, Direction::Maximize);
        assert_eq!(
            flips,
            Flips {
                fixed: vec![2, 3],
                broke: vec![0],
                is_no_worse: true
            }
        );
        assert!(!Flips::between(&old, &new, Direction::Minimize).is_no_worse);
    }

    #[test]
    fn an_item_without_a_score_is_broken() {
        let crashed = Evaluation::averaged(vec![Verdict::default()]);
        let flips = Flips::between(&scored([5]), &crashed, Direction::Minimize);
        assert_eq!(
            flips,
            Flips {
                fixed: vec![],
                broke: vec![0],
                is_no_worse: false
            }
        );
    }

    proptest! {
        #[test]
        fn right_or_wrong_items_pass_when_no_more_break_than_are_fixed(
            pairs in vec(any::<(bool, bool)>(), 1..200),
        ) {
            let (old, new): (Vec<bool>, Vec<bool>) = pairs.into_iter().unzip();
            let flips = Flips::between(&scored(old), &scored(new), Direction::Maximize);
            prop_assert_eq!(flips.is_no_worse, flips.broke.len() <= flips.fixed.len());
        }

        #[test]
        fn the_gate_never_lowers_the_total(
            pairs in vec((-50..50i32, -50..50i32), 1..50),
            minimize: bool,
        ) {
            let (old, new): (Vec<i32>, Vec<i32>) = pairs.into_iter().unzip();
            let gain = new.iter().sum::<i32>() - old.iter().sum::<i32>();
            let direction = if minimize { Direction::Minimize } else { Direction::Maximize };
            let flips = Flips::between(&scored(old), &scored(new), direction);
            prop_assert_eq!(flips.is_no_worse, direction.fitness(gain.into()) >= 0.0);
        }
    }
}
