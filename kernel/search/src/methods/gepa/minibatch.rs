//! The order in which training items are dealt into minibatches.

use rand::Rng;
use rand::seq::SliceRandom;

/// Deals the indices of the training items in epochs. An epoch holds each of them, shuffled.
pub struct Minibatches {
    items: usize,
    size: usize,
    /// What is left of the current epoch. Its length is a multiple of `size`.
    left: Vec<usize>,
}

impl Minibatches {
    /// There must be at least one item, and `size` must be at least 1.
    pub fn new(items: usize, size: usize) -> Self {
        Self {
            items,
            size: size.min(items),
            left: Vec::new(),
        }
    }

    pub fn per_epoch(&self) -> usize {
        self.items.div_ceil(self.size)
    }

    /// The next minibatch, in which no index is repeated. Only a new epoch draws from `rng`.
    pub fn deal(&mut self, rng: &mut impl Rng) -> Vec<usize> {
        if self.left.is_empty() {
            self.left = (0..self.items).collect();
            self.left.shuffle(rng);
            // One minibatch may be short, and is filled with items from another.
            let missing = self.per_epoch() * self.size - self.items;
            self.left.extend_from_within(..missing);
        }
        self.left.split_off(self.left.len() - self.size)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn an_epoch_holds_every_item_and_a_minibatch_repeats_none() {
        let mut rng = coevo_core::hash::rng(1, "test");
        for items in 1..12 {
            let mut minibatches = Minibatches::new(items, 3);
            for _epoch in 0..3 {
                let mut dealt = BTreeSet::new();
                for _ in 0..minibatches.per_epoch() {
                    let minibatch = BTreeSet::from_iter(minibatches.deal(&mut rng));
                    assert_eq!(minibatch.len(), items.min(3));
                    dealt.extend(minibatch);
                }
                assert_eq!(dealt, (0..items).collect());
            }
        }
    }
}
