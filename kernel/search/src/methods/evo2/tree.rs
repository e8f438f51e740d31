//! The tree of harnesses, and how a parent is drawn from it.

use coevo_core::hash::Rng;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::{Parents, Settings};
use crate::Node;

/// How many of each depth's best nodes are in the pool, and how many of its others.
const FROM_EACH_DEPTH: usize = 2;

pub(super) struct Tree {
    /// The nodes of each depth with their values, best first. The root is alone at depth 0.
    depths: Vec<Vec<(Node, f64)>>,
}

impl Tree {
    pub fn new(root: Node, value: f64) -> Self {
        Self {
            depths: vec![vec![(root, value)]],
        }
    }

    pub fn insert(&mut self, node: Node, value: f64) {
        let depth = node.depth as usize;
        self.depths
            .resize_with(self.depths.len().max(depth + 1), Vec::new);
        let place = self.depths[depth].partition_point(|(other, _)| other.fitness >= node.fitness);
        self.depths[depth].insert(place, (node, value));
    }

    pub fn draw(&self, settings: &Settings, rng: &mut Rng) -> &Node {
        let root = &self.depths[0][0];
        let drawn = match settings.parents {
            // Of equals this takes the deepest, so the search can cross a plateau.
            Parents::Best => self
                .depths
                .iter()
                .filter_map(|nodes| nodes.first())
                .max_by(|a, b| a.0.fitness.total_cmp(&b.0.fitness)),
            Parents::Published if rng.random_bool(settings.root_share) => None,
            Parents::Published => {
                let mut pool = Vec::new();
                for nodes in &self.depths[1..] {
                    let (best, others) = nodes.split_at(nodes.len().min(FROM_EACH_DEPTH));
                    pool.extend(best.iter().chain(others.sample(rng, FROM_EACH_DEPTH)));
                }
                pool.choose_weighted(rng, |(_, value)| weight(*value))
                    .ok()
                    .copied()
            }
        };
        &drawn.unwrap_or(root).0
    }
}

/// A node's share of the draws, which favours clear successes and clear failures.
fn weight(value: f64) -> f64 {
    0.05 + (value - 0.5).abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(children: &[(u64, f64)]) -> Tree {
        let node = |id, depth, score| Node {
            id,
            harness: Default::default(),
            score,
            fitness: score,
            metrics: Default::default(),
            depth,
        };
        let mut tree = Tree::new(node(0, 0, 0.3), 0.3);
        (1..)
            .zip(children)
            .for_each(|(id, (depth, value))| tree.insert(node(id, *depth, *value), *value));
        tree
    }

    fn shares(tree: &Tree, parents: Parents) -> [f64; 8] {
        let (settings, mut rng) = (
            Settings {
                parents,
                ..Settings::default()
            },
            coevo_core::hash::rng(1, "test"),
        );
        let mut counts = [0; 8];
        (0..20_000).for_each(|_| counts[tree.draw(&settings, &mut rng).id as usize] += 1);
        counts.map(|count| f64::from(count) / 20_000.0)
    }

    #[test]
    fn parents_are_drawn_as_published() {
        for (value, expected) in [(0.1, 0.45), (0.5, 0.05), (0.75, 0.30)] {
            assert!((weight(value) - expected).abs() < 1e-6);
        }
        assert_eq!(shares(&tree(&[]), Parents::Published)[0], 1.0);
        let shares = shares(&tree(&[(1, 0.1), (1, 0.5), (2, 0.75)]), Parents::Published);
        for (share, expected) in shares.iter().zip([0.2, 0.45, 0.05, 0.30]) {
            assert!((share - expected).abs() < 0.012, "{shares:?}");
        }
    }

    #[test]
    fn a_depth_offers_its_best_two_and_two_others() {
        let shares = shares(
            &tree(&[0.1, 0.9, 0.1, 0.1, 0.9, 0.1].map(|value| (1, value))),
            Parents::Published,
        );
        for (share, expected) in shares.iter().zip([0.2, 0.1, 0.2, 0.1, 0.1, 0.2, 0.1]) {
            assert!((share - expected).abs() < 0.012, "{shares:?}");
        }
    }

    #[test]
    fn the_best_parent_is_the_deepest_of_equals() {
        assert_eq!(
            shares(&tree(&[(1, 0.6), (2, 0.6), (3, 0.1)]), Parents::Best)[2],
            1.0
        );
    }
}
