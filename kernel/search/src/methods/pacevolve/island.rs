//! An island: its best harnesses, its ideas, its momentum, and what it does when that runs out.

use coevo_core::hash::Rng;
use rand::seq::IndexedRandom;

use super::Settings;
use super::advantage::Scale;
use super::pool::Pool;
use crate::search::Node;

pub(super) struct Island {
    /// Best first, and never empty.
    elites: Vec<Node>,
    pub pool: Pool,
    pub momentum: f64,
    /// Iterations since the last intervention.
    since_intervention: u64,
    /// The start, and the island after each step in which it improved.
    snapshots: Vec<Snapshot>,
    backtrack: Option<Backtrack>,
}

#[derive(Clone)]
pub(super) struct Snapshot {
    pub node: Node,
    pub pool: Pool,
}

/// A backtrack under way.
struct Backtrack {
    /// The restored harness, or the best that has grown from it.
    node: Node,
    /// The pool that the snapshot's replaced.
    abandoned: Pool,
}

/// What a stalled island does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Intervention {
    Backtrack,
    /// Takes the ideas of the island with the index `donor`.
    Crossover {
        donor: usize,
    },
}

impl Island {
    pub fn new(root: &Node) -> Self {
        let snapshots = vec![Snapshot {
            node: root.clone(),
            pool: Pool::default(),
        }];
        Self {
            elites: vec![root.clone()],
            pool: Pool::default(),
            momentum: 0.0,
            since_intervention: 0,
            snapshots,
            backtrack: None,
        }
    }

    pub fn best(&self) -> &Node {
        &self.elites[0]
    }

    pub fn best_snapshot(&self) -> &Snapshot {
        &self.snapshots[self.snapshots.len() - 1]
    }

    /// The winner of a tournament among the elites, unless the island is backtracking.
    pub fn parent(&self, settings: &Settings, rng: &mut Rng) -> &Node {
        if let Some(backtrack) = &self.backtrack {
            return &backtrack.node;
        }
        let ranks: Vec<_> = (0..self.elites.len()).collect();
        let winner = ranks.sample(rng, settings.tournament).min();
        winner.map_or(self.best(), |rank| &self.elites[*rank])
    }

    /// Counts one iteration, which gave `child` or failed.
    pub fn iterate(&mut self, child: Option<Node>, settings: &Settings, scale: Scale) {
        let before = scale.progress(self.best().fitness);
        if let Some(child) = child {
            self.admit(child, settings.elites);
        }
        let after = scale.progress(self.best().fitness);
        self.momentum = momentum(self.momentum, before, after, settings.momentum_decay);
        self.since_intervention += 1;
    }

    pub fn admit(&mut self, child: Node, most_elites: usize) {
        if let Some(backtrack) = &mut self.backtrack
            && child.fitness > backtrack.node.fitness
        {
            backtrack.node = child.clone();
        }
        let elites = &mut self.elites;
        if elites.iter().all(|elite| elite.harness != child.harness) {
            let rank = elites.partition_point(|elite| elite.fitness >= child.fitness);
            elites.insert(rank, child);
            elites.truncate(most_elites);
        }
    }

    /// Ends a backtrack that has had its iterations, and takes the abandoned ideas back.
    pub fn end_backtrack_if_due(&mut self, settings: &Settings) {
        if self.since_intervention >= settings.backtrack_iterations
            && let Some(backtrack) = self.backtrack.take()
        {
            self.pool.extend(backtrack.abandoned);
        }
    }

    pub fn snapshot_if_improved(&mut self) {
        if self.best().fitness > self.best_snapshot().node.fitness {
            self.snapshots.push(Snapshot {
                node: self.best().clone(),
                pool: self.pool.clone(),
            });
        }
    }

    pub fn has_stalled(&self, settings: &Settings) -> bool {
        self.backtrack.is_none()
            && self.momentum < settings.momentum_threshold
            && self.since_intervention > settings.patience
    }

    /// Restores a snapshot, more likely an old one. Gives its index and its harness.
    pub fn backtrack(&mut self, settings: &Settings, rng: &mut Rng) -> (usize, Node) {
        let weights = snapshot_weights(self.snapshots.len(), settings.backtrack_power);
        let index = draw_index(&weights, rng).unwrap_or(0);
        let Snapshot { node, pool } = self.snapshots[index].clone();
        self.backtrack = Some(Backtrack {
            node: node.clone(),
            abandoned: std::mem::replace(&mut self.pool, pool),
        });
        self.since_intervention = 0;
        (index, node)
    }

    pub fn cross_over(&mut self, ideas: Pool) {
        self.pool.extend(ideas);
        self.since_intervention = 0;
    }
}

/// The momentum after an iteration that took the island's progress from `before` to `after`.
fn momentum(old: f64, before: f64, after: f64, decay: f64) -> f64 {
    let gain = if after > before {
        (after - before) / (1.0 - before)
    } else {
        0.0
    };
    decay * old + (1.0 - decay) * gain
}

impl Intervention {
    /// Draws what the island with the index `stalled` does, given the progress of every island.
    pub fn draw(progress: &[f64], stalled: usize, rng: &mut Rng) -> Self {
        match draw_index(&intervention_weights(progress, stalled), rng) {
            Some(donor) if donor != stalled => Self::Crossover { donor },
            _ => Self::Backtrack,
        }
    }
}

/// The weight of a crossover with each other island and, at `stalled`, that of a backtrack.
fn intervention_weights(progress: &[f64], stalled: usize) -> Vec<f64> {
    let others = (0..progress.len()).filter(|index| *index != stalled);
    // In reverse, the first of equal islands is the best.
    let Some(best) = others
        .rev()
        .max_by(|a, b| progress[*a].total_cmp(&progress[*b]))
    else {
        return vec![1.0];
    };
    let own = progress[stalled];
    let rival = progress[best];
    let similarity = 1.0 - (own - rival).abs();
    let mut weights: Vec<_> = progress
        .iter()
        .map(|other| (other - own).max(0.0))
        .collect();
    weights[best] += similarity * own * rival;
    weights[stalled] = (own - rival).max(0.0) + similarity * (1.0 - own) * (1.0 - rival);
    weights
}

/// The weight of each snapshot in a backtrack, oldest first.
fn snapshot_weights(count: usize, power: f64) -> Vec<f64> {
    (1..=count)
        .map(|number| (number as f64).powf(-power))
        .collect()
}

/// An index, in proportion to `weights`, unless they are all zero.
fn draw_index(weights: &[f64], rng: &mut Rng) -> Option<usize> {
    let indices: Vec<_> = (0..weights.len()).collect();
    let drawn = indices.choose_weighted(rng, |index| weights[*index]);
    drawn.ok().copied()
}

#[cfg(test)]
mod tests {
    use super::super::advantage::tests::assert_close;
    use super::*;

    #[test]
    fn the_scaffold_has_its_known_values() {
        assert_close(
            &[momentum(0.1, 0.5, 0.6, 0.85), momentum(0.1, 1.0, 1.0, 0.85)],
            &[0.115, 0.085],
        );
        assert_close(&intervention_weights(&[0.2, 0.6], 0), &[0.192, 0.472]);
        assert_close(
            &intervention_weights(&[0.6, 0.2, 0.3], 1),
            &[0.472, 0.192, 0.1],
        );
        let weights = snapshot_weights(3, 1.5);
        let shares: Vec<_> = weights
            .iter()
            .map(|weight| weight / weights.iter().sum::<f64>())
            .collect();
        assert_close(&shares, &[0.646829, 0.228689, 0.124482]);
    }

    #[test]
    fn a_lone_island_backtracks_and_one_far_behind_crosses_over() {
        let rng = &mut coevo_core::hash::rng(0, "");
        assert_eq!(Intervention::draw(&[0.4], 0, rng), Intervention::Backtrack);
        assert_eq!(
            Intervention::draw(&[0.0, 0.0], 1, rng),
            Intervention::Backtrack
        );
        assert_eq!(
            Intervention::draw(&[1.0, 0.0], 1, rng),
            Intervention::Crossover { donor: 0 }
        );
    }
}
