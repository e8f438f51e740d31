//! The tree of harnesses, and how a parent is drawn from it.

use coevo_core::hash::Rng;
use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Parents;
use crate::search::Node;

/// How many of each depth's best nodes are in the pool, and how many of its others.
const FROM_EACH_DEPTH: usize = 2;

/// The weight in a draw of a node whose value is 0.5.
const LEAST_WEIGHT: f64 = 0.05;

pub(super) struct Tree {
    /// The nodes of each depth, best first. The root is alone at depth 0.
    depths: Vec<Vec<WeightedNode>>,
}

struct WeightedNode {
    node: Node,
    weight: f64,
}

impl Tree {
    pub fn new(root: Node, value: f64) -> Self {
        let mut tree = Self { depths: Vec::new() };
        tree.insert(root, value);
        tree
    }

    /// Adds `node`, whose score is `value` on the scale of 0 to 1.
    pub fn insert(&mut self, node: Node, value: f64) {
        let depth = node.depth as usize;
        if self.depths.len() <= depth {
            self.depths.resize_with(depth + 1, Vec::new);
        }
        let nodes = &mut self.depths[depth];
        let rank = nodes.partition_point(|other| other.node.fitness >= node.fitness);
        let weight = weight(value);
        nodes.insert(rank, WeightedNode { node, weight });
    }

    pub fn draw(&self, parents: Parents, root_share: f64, rng: &mut Rng) -> &Node {
        let root = &self.depths[0][0].node;
        match parents {
            Parents::Best => self.best().unwrap_or(root),
            Parents::Published => {
                if rng.random_bool(root_share) {
                    root
                } else {
                    self.draw_descendant(rng).unwrap_or(root)
                }
            }
        }
    }

    /// Of equals this takes the deepest, so the search can cross a plateau.
    fn best(&self) -> Option<&Node> {
        self.depths
            .iter()
            .filter_map(|nodes| nodes.first())
            .map(|best| &best.node)
            .max_by(|a, b| a.fitness.total_cmp(&b.fitness))
    }

    /// Draws by weight from a pool that holds a few nodes of every depth below the root.
    fn draw_descendant(&self, rng: &mut Rng) -> Option<&Node> {
        let mut pool = Vec::new();
        for nodes in &self.depths[1..] {
            let (best, others) = nodes.split_at(nodes.len().min(FROM_EACH_DEPTH));
            pool.extend(best);
            pool.extend(others.sample(rng, FROM_EACH_DEPTH));
        }
        let drawn = *pool.choose_weighted(rng, |each| each.weight).ok()?;
        Some(&drawn.node)
    }
}

/// A node's share of the draws, which favours clear successes and clear failures.
fn weight(value: f64) -> f64 {
    LEAST_WEIGHT + (value - 0.5).abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A tree with a child of each depth and value.
    fn tree(children: &[(u64, f64)]) -> Tree {
        let node = |id, depth, score| Node {
            id,
            harness: Default::default(),
            score,
            fitness: score,
            is_estimate: false,
            metrics: Default::default(),
            usage: None,
            depth,
            attempt: Default::default(),
        };
        let mut tree = Tree::new(node(0, 0, 0.3), 0.3);
        for (id, &(depth, value)) in (1..).zip(children) {
            tree.insert(node(id, depth, value), value);
        }
        tree
    }

    fn shares(tree: &Tree, parents: Parents) -> [f64; 8] {
        let mut rng = coevo_core::hash::rng(1, "test");
        let mut counts = [0; 8];
        for _ in 0..20_000 {
            counts[tree.draw(parents, 0.2, &mut rng).id as usize] += 1;
        }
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
