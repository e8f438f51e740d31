//! An island: its best harnesses, its ideas, its momentum, and what it does when that runs out.

use coevo_core::hash::Rng;
use rand::seq::IndexedRandom;

use super::Settings;
use super::pool::Pool;
use crate::Node;

pub(super) struct Island {
    /// Best first, and never empty.
    elites: Vec<Node>,
    pub pool: Pool,
    pub momentum: f64,
    /// Iterations since the last intervention.
    since: u64,
    /// The start, and the island after each step in which it improved.
    snapshots: Vec<Snapshot>,
    detour: Option<Detour>,
}

#[derive(Clone)]
pub(super) struct Snapshot {
    pub node: Node,
    pub pool: Pool,
}

/// A backtrack under way.
struct Detour {
    /// The restored harness, or the best that has grown from it.
    node: Node,
    abandoned: Pool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Backtrack,
    /// With the island at this place.
    Crossover(usize),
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
            since: 0,
            snapshots,
            detour: None,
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
        let places: Vec<_> = (0..self.elites.len()).collect();
        let winner = places
            .sample(rng, settings.tournament)
            .min()
            .map_or(self.best(), |place| &self.elites[*place]);
        self.detour.as_ref().map_or(winner, |detour| &detour.node)
    }

    /// Counts one iteration, which gave `child` or failed. `progress` places a node between 0 and 1.
    pub fn iterate(
        &mut self,
        child: Option<Node>,
        settings: &Settings,
        progress: impl Fn(&Node) -> f64,
    ) {
        let before = progress(self.best());
        if let Some(child) = child {
            if let Some(detour) = self
                .detour
                .as_mut()
                .filter(|detour| child.fitness > detour.node.fitness)
            {
                detour.node = child.clone();
            }
            if self
                .elites
                .iter()
                .all(|elite| elite.harness != child.harness)
            {
                self.elites.insert(
                    self.elites
                        .partition_point(|elite| elite.fitness >= child.fitness),
                    child,
                );
                self.elites.truncate(settings.elites);
            }
        }
        self.momentum = momentum(
            self.momentum,
            before,
            progress(self.best()),
            settings.momentum_decay,
        );
        self.since += 1;
    }

    /// Ends a backtrack that has had its iterations, and takes the abandoned ideas back.
    pub fn end_detour(&mut self, settings: &Settings) {
        if let Some(detour) = self
            .detour
            .take_if(|_| self.since >= settings.backtrack_iterations)
        {
            self.pool.extend(detour.abandoned);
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
        self.detour.is_none()
            && self.momentum < settings.momentum_threshold
            && self.since > settings.patience
    }

    /// Restores a snapshot, more likely an old one. Gives its place and its harness.
    pub fn backtrack(&mut self, settings: &Settings, rng: &mut Rng) -> (usize, Node) {
        let place = draw(
            &snapshot_weights(self.snapshots.len(), settings.backtrack_power),
            rng,
        )
        .unwrap_or(0);
        let Snapshot { node, pool } = self.snapshots[place].clone();
        self.detour = Some(Detour {
            node: node.clone(),
            abandoned: std::mem::replace(&mut self.pool, pool),
        });
        self.since = 0;
        (place, node)
    }

    pub fn cross_over(&mut self, ideas: Pool) {
        self.pool.extend(ideas);
        self.since = 0;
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

/// Draws what the island at `stalled` does, given the progress of every island.
pub(super) fn action(progress: &[f64], stalled: usize, rng: &mut Rng) -> Action {
    draw(&action_weights(progress, stalled), rng)
        .filter(|place| *place != stalled)
        .map_or(Action::Backtrack, Action::Crossover)
}

/// The weight of a crossover with each other island and, at `stalled`, that of a backtrack.
fn action_weights(progress: &[f64], stalled: usize) -> Vec<f64> {
    let others = (0..progress.len()).filter(|place| *place != stalled);
    let Some(best) = others
        .rev()
        .max_by(|a, b| progress[*a].total_cmp(&progress[*b]))
    else {
        return vec![1.0];
    };
    let (own, rival) = (progress[stalled], progress[best]);
    let similarity = 1.0 - (own - rival).abs();
    let mut weights: Vec<_> = progress
        .iter()
        .map(|other| (other - own).max(0.0))
        .collect();
    weights[best] += similarity * own * rival;
    weights[stalled] = (own - rival).max(0.0) + similarity * (1.0 - own) * (1.0 - rival);
    weights
}

fn snapshot_weights(count: usize, power: f64) -> Vec<f64> {
    (1..=count).map(|age| (age as f64).powf(-power)).collect()
}

/// A place, in proportion to `weights`, unless they are all zero.
fn draw(weights: &[f64], rng: &mut Rng) -> Option<usize> {
    (0..weights.len())
        .collect::<Vec<_>>()
        .choose_weighted(rng, |place| weights[*place])
        .ok()
        .copied()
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
        assert_close(&action_weights(&[0.2, 0.6], 0), &[0.192, 0.472]);
        assert_close(&action_weights(&[0.6, 0.2, 0.3], 1), &[0.472, 0.192, 0.1]);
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
        assert_eq!(action(&[0.4], 0, rng), Action::Backtrack);
        assert_eq!(action(&[0.0, 0.0], 1, rng), Action::Backtrack);
        assert_eq!(action(&[1.0, 0.0], 1, rng), Action::Crossover(0));
    }
}
