//! The population: islands with a grid each, and an archive of the best. No I/O happens here.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::hash::Rng;
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde::Serialize;

use super::features::{Cell, Program};
use super::settings::{Settings, Variant};

/// The least weight of a program when parents are drawn by fitness.
const LEAST_WEIGHT: f64 = 0.001;
/// How many bins away on each axis a cell is still near.
const NEAR: u32 = 2;

/// A program on one island.
#[derive(Clone)]
struct Member {
    program: Arc<Program>,
    island: usize,
    is_migrant: bool,
    holds_cell: bool,
}

impl Member {
    fn key(&self) -> (usize, u64) {
        (self.island, self.program.node.id)
    }

    fn fitness(&self) -> f64 {
        self.program.node.fitness
    }
}

#[derive(Default)]
struct Island {
    /// Best first, and oldest first among equals.
    members: Vec<Member>,
    grid: BTreeMap<Cell, Arc<Program>>,
    generation: u64,
}

pub(super) struct Islands<'a> {
    settings: &'a Settings,
    islands: Vec<Island>,
    /// The best members of all islands, best first.
    archive: Vec<Member>,
    /// The highest generation at the last migration.
    migrated: u64,
}

/// How a parent was drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Draw {
    Explore,
    Exploit,
    Weighted,
}

/// One copy that a migration made.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Move {
    pub candidate: u64,
    pub from: usize,
    pub to: usize,
}

impl<'a> Islands<'a> {
    /// Islands that each hold `root`.
    pub fn new(settings: &'a Settings, root: Program) -> Self {
        let islands = (0..settings.islands()).map(|_| Island::default()).collect();
        let (mut this, root) = (
            Self {
                settings,
                islands,
                archive: Vec::new(),
                migrated: 0,
            },
            Arc::new(root),
        );
        (0..settings.islands()).for_each(|island| this.join(island, root.clone(), false));
        this
    }

    /// The programs of `island`, best first. There is always one.
    pub fn programs(&self, island: usize) -> impl Iterator<Item = &Arc<Program>> {
        self.islands[island]
            .members
            .iter()
            .map(|member| &member.program)
    }

    pub fn parent(&self, island: usize, rng: &mut Rng) -> (&Arc<Program>, Draw) {
        let Settings {
            variant,
            exploration,
            exploitation,
            ..
        } = *self.settings;
        let (members, luck) = (&self.islands[island].members, rng.random::<f64>());
        let (member, draw) = match variant {
            Variant::AgentDescent if luck < exploitation => (members.first(), Draw::Exploit),
            Variant::OpenEvolve if luck >= exploration + exploitation => {
                // The shift gives negative fitnesses their order.
                let floor = members.last().map_or(0.0, |worst| worst.fitness().min(0.0));
                let weight =
                    |member: &Member| (member.fitness() - floor).clamp(LEAST_WEIGHT, 1e100);
                (members.choose_weighted(rng, weight).ok(), Draw::Weighted)
            }
            Variant::OpenEvolve if luck >= exploration => {
                let archived: Vec<_> = self
                    .archive
                    .iter()
                    .filter(|member| member.island == island)
                    .collect();
                (archived.choose(rng).copied(), Draw::Exploit)
            }
            _ => (members.choose(rng), Draw::Explore),
        };
        (&member.unwrap_or(&members[0]).program, draw)
    }

    /// The programs to show beside `parent`: the island's best, and then inspirations.
    pub fn companions(
        &self,
        island: usize,
        parent: &Program,
        rng: &mut Rng,
    ) -> [Vec<&Arc<Program>>; 2] {
        let is_other = |program: &&Arc<Program>| program.node.id != parent.node.id;
        let mut rest: Vec<_> = self.programs(island).filter(is_other).collect();
        let top: Vec<_> = rest
            .drain(..self.settings.top_programs().min(rest.len()))
            .collect();
        let wanted = self.settings.inspirations();

        if self.settings.variant == Variant::AgentDescent {
            let archived = self
                .archive
                .iter()
                .map(|member| &member.program)
                .filter(is_other);
            let mut far: Vec<_> = archived
                .map(|other| (parent.sketch.token_distance(&other.sketch), other))
                .collect();
            far.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.node.id.cmp(&b.1.node.id)));
            far.dedup_by_key(|(_, other)| other.node.id);
            return [
                top,
                far.into_iter()
                    .take(wanted)
                    .map(|(_, other)| other)
                    .collect(),
            ];
        }

        let elites = ((wanted as f64 * self.settings.elite_share) as usize)
            .max(1)
            .min(wanted);
        let mut inspirations: Vec<_> = rest.drain(..elites.min(rest.len())).collect();
        let is_near = |other: &&Arc<Program>| match (&parent.cell, &other.cell) {
            (Some(own), Some(cell)) => {
                own != cell && own.iter().zip(cell).all(|(a, b)| a.abs_diff(*b) <= NEAR)
            }
            _ => false,
        };
        let (near, far): (Vec<_>, Vec<_>) = rest.into_iter().partition(is_near);
        for pool in [near, far] {
            let missing = wanted - inspirations.len();
            inspirations.extend(pool.sample(rng, missing));
        }
        [top, inspirations]
    }

    /// Whether `program` would take its cell on `island`: the cell is empty, or it is strictly fitter.
    pub fn wins_cell(&self, island: usize, program: &Program) -> bool {
        let holder = program
            .cell
            .as_ref()
            .map(|cell| self.islands[island].grid.get(cell));
        holder.is_some_and(|holder| {
            holder.is_none_or(|holder| program.node.fitness > holder.node.fitness)
        })
    }

    /// Adds a child, which is one generation of its island.
    pub fn insert(&mut self, island: usize, program: Program) {
        self.islands[island].generation += 1;
        self.join(island, Arc::new(program), false);
    }

    fn join(&mut self, island: usize, program: Arc<Program>, is_migrant: bool) {
        let holds_cell = self.wins_cell(island, &program);
        let member = Member {
            program: program.clone(),
            island,
            is_migrant,
            holds_cell,
        };
        if let Some(cell) = program.cell.clone().filter(|_| holds_cell)
            && let Some(beaten) = self.islands[island].grid.insert(cell, program)
        {
            self.remove((island, beaten.node.id));
        }
        for ranking in [&mut self.islands[island].members, &mut self.archive] {
            ranking.insert(
                ranking.partition_point(|other| other.fitness() >= member.fitness()),
                member.clone(),
            );
        }
        self.archive.truncate(self.settings.archive());
        self.make_room(member.key());
    }

    /// Removes the worst members that hold no cell, but not the `newest` or the best of an island.
    fn make_room(&mut self, newest: (usize, u64)) {
        while self
            .islands
            .iter()
            .map(|island| island.members.len())
            .sum::<usize>()
            > self.settings.population
        {
            let is_spare = |member: &&Member| !member.holds_cell && member.key() != newest;
            let spare = self
                .islands
                .iter()
                .filter_map(|island| island.members.iter().skip(1).rfind(is_spare));
            let Some(worst) = spare.min_by(|a, b| a.fitness().total_cmp(&b.fitness())) else {
                return;
            };
            self.remove(worst.key());
        }
    }

    fn remove(&mut self, key: (usize, u64)) {
        self.islands[key.0]
            .members
            .retain(|member| member.key() != key);
        self.archive.retain(|member| member.key() != key);
    }

    /// Copies each island's best along the ring, if a migration is due.
    pub fn migrate(&mut self) -> Vec<Move> {
        let generation = self
            .islands
            .iter()
            .map(|island| island.generation)
            .max()
            .unwrap_or(0);
        if generation - self.migrated < self.settings.migration_interval() {
            return Vec::new();
        }
        self.migrated = generation;

        // All leave before any arrives, so no program crosses two borders at once.
        let count = self.islands.len();
        let mut leaving = Vec::new();
        for (from, Island { members, .. }) in self.islands.iter().enumerate() {
            let (next, previous) = ((from + 1) % count, (from + count - 1) % count);
            if self.settings.variant == Variant::AgentDescent {
                leaving.push((members[0].clone(), next));
                continue;
            }
            let top = ((members.len() as f64 * self.settings.migration_rate) as usize).max(1);
            for member in members.iter().take(top).filter(|member| !member.is_migrant) {
                leaving.extend([(member.clone(), next), (member.clone(), previous)]);
            }
        }
        let mut moves = Vec::new();
        for (
            Member {
                program,
                island: from,
                ..
            },
            to,
        ) in leaving
        {
            let candidate = program.node.id;
            if to != from && self.programs(to).all(|other| other.node.id != candidate) {
                self.join(to, program, true);
                moves.push(Move {
                    candidate,
                    from,
                    to,
                });
            }
        }
        moves
    }
}
