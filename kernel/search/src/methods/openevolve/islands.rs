//! The population: islands with a grid each, and an archive of the best. No I/O happens here.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::hash::Rng;
use rand::RngExt;
use rand::seq::IndexedRandom;
use serde::Serialize;

use super::features::{GridCell, Program};
use super::settings::{Settings, Variant};

/// The bounds of a program's weight when parents are drawn by fitness. The upper one keeps the sum
/// of the weights finite.
const LEAST_WEIGHT: f64 = 0.001;
const GREATEST_WEIGHT: f64 = 1e100;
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

/// Names a member. A migrant has the same id on two islands.
#[derive(Clone, Copy, PartialEq)]
struct MemberKey {
    island: usize,
    id: u64,
}

impl Member {
    fn key(&self) -> MemberKey {
        MemberKey {
            island: self.island,
            id: self.program.node.id,
        }
    }

    fn fitness(&self) -> f64 {
        self.program.node.fitness
    }
}

#[derive(Default)]
struct Island {
    /// Best first, and oldest first among equals.
    members: Vec<Member>,
    grid: BTreeMap<GridCell, Arc<Program>>,
    generation: u64,
}

pub(super) struct Islands<'a> {
    settings: &'a Settings,
    islands: Vec<Island>,
    /// The best members of all islands, best first.
    archive: Vec<Member>,
    /// The highest generation at the last migration.
    last_migration: u64,
}

/// How a parent was drawn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Draw {
    Explore,
    Exploit,
    Weighted,
}

/// The programs that a prompt shows beside the parent.
pub(super) struct Companions<'a> {
    /// The island's best.
    pub top: Vec<&'a Arc<Program>>,
    pub inspirations: Vec<&'a Arc<Program>>,
}

/// One copy that a migration made.
#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Move {
    pub candidate: u64,
    pub from: usize,
    pub to: usize,
}

impl<'a> Islands<'a> {
    /// Each island starts from `root`, unless it has a program of its `own`.
    pub fn new(settings: &'a Settings, root: Program, mut own: BTreeMap<usize, Program>) -> Self {
        let count = settings.islands();
        let mut islands = Self {
            settings,
            islands: (0..count).map(|_| Island::default()).collect(),
            archive: Vec::new(),
            last_migration: 0,
        };
        let root = Arc::new(root);
        for island in 0..count {
            let first = own.remove(&island).map_or_else(|| root.clone(), Arc::new);
            islands.join(island, first, false);
        }
        islands
    }

    /// Adds a program that is no island's child.
    pub fn insert_everywhere(&mut self, program: Program) {
        let program = Arc::new(program);
        for island in 0..self.islands.len() {
            self.join(island, program.clone(), false);
        }
    }

    /// The programs of `island`, best first. There is always one.
    pub fn programs(&self, island: usize) -> impl Iterator<Item = &Arc<Program>> {
        self.islands[island]
            .members
            .iter()
            .map(|member| &member.program)
    }

    /// Draws a parent from `island`, and says how.
    pub fn parent(&self, island: usize, rng: &mut Rng) -> (&Arc<Program>, Draw) {
        let members = &self.islands[island].members;
        let draw = self.kind_of_draw(rng.random());
        let member = match draw {
            Draw::Explore => members.choose(rng),
            Draw::Exploit if self.settings.variant == Variant::AgentDescent => members.first(),
            Draw::Exploit => {
                let is_resident = |member: &&Member| member.island == island;
                let archived: Vec<_> = self.archive.iter().filter(is_resident).collect();
                archived.choose(rng).copied()
            }
            Draw::Weighted => {
                // Fitnesses are shifted up, so that negative ones keep their order.
                let floor = members.last().map_or(0.0, |worst| worst.fitness().min(0.0));
                let weight = |member: &Member| {
                    (member.fitness() - floor).clamp(LEAST_WEIGHT, GREATEST_WEIGHT)
                };
                members.choose_weighted(rng, weight).ok()
            }
        };
        (&member.unwrap_or(&members[0]).program, draw)
    }

    /// The kind of draw that `roll`, a random number between 0 and 1, selects.
    fn kind_of_draw(&self, roll: f64) -> Draw {
        let exploration = self.settings.exploration;
        let exploitation = self.settings.exploitation;
        match self.settings.variant {
            Variant::AgentDescent if roll < exploitation => Draw::Exploit,
            Variant::AgentDescent => Draw::Explore,
            Variant::OpenEvolve if roll < exploration => Draw::Explore,
            Variant::OpenEvolve if roll < exploration + exploitation => Draw::Exploit,
            Variant::OpenEvolve => Draw::Weighted,
        }
    }

    pub fn companions(&self, island: usize, parent: &Program, rng: &mut Rng) -> Companions<'_> {
        let mut top: Vec<_> = self
            .programs(island)
            .filter(|program| program.node.id != parent.node.id)
            .collect();
        let rest = top.split_off(self.settings.top_programs().min(top.len()));
        let inspirations = match self.settings.variant {
            Variant::OpenEvolve => self.elites_then_neighbours(rest, parent, rng),
            Variant::AgentDescent => self.farthest_in_archive(parent),
        };
        Companions { top, inspirations }
    }

    /// Puts the best program of all islands first among the top ones, unless it is shown already.
    pub fn add_best<'s>(&'s self, companions: &mut Companions<'s>, parent: &Program) {
        let leaders = (0..self.islands.len()).filter_map(|island| self.programs(island).next());
        let Some(best) = leaders.max_by(|a, b| a.node.fitness.total_cmp(&b.node.fitness)) else {
            return;
        };
        let mut shown = companions.top.iter().chain(&companions.inspirations);
        let is_matched = shown.any(|program| program.node.fitness >= best.node.fitness);
        if !is_matched && parent.node.fitness < best.node.fitness {
            companions.top.insert(0, best);
            companions.top.truncate(self.settings.top_programs());
        }
    }

    /// OpenEvolve's inspirations: the first of `ranked`, then some near `parent`, then any.
    fn elites_then_neighbours<'p>(
        &self,
        mut ranked: Vec<&'p Arc<Program>>,
        parent: &Program,
        rng: &mut Rng,
    ) -> Vec<&'p Arc<Program>> {
        let wanted = self.settings.inspirations();
        let elites = ((wanted as f64 * self.settings.elite_share) as usize).max(1);
        let elites = elites.min(wanted).min(ranked.len());
        let mut inspirations: Vec<_> = ranked.drain(..elites).collect();
        let (near, far): (Vec<_>, Vec<_>) = ranked
            .into_iter()
            .partition(|other| are_neighbours(parent, other));
        for pool in [near, far] {
            let missing = wanted - inspirations.len();
            inspirations.extend(pool.sample(rng, missing));
        }
        inspirations
    }

    /// AgentDescent's inspirations: the archive's programs that share fewest tokens with `parent`.
    fn farthest_in_archive(&self, parent: &Program) -> Vec<&Arc<Program>> {
        let mut others = Vec::new();
        for Member { program, .. } in &self.archive {
            if program.node.id != parent.node.id {
                others.push((parent.sketch.token_distance(&program.sketch), program));
            }
        }
        others.sort_by(|(a_distance, a), (b_distance, b)| {
            let farthest_first = b_distance.total_cmp(a_distance);
            farthest_first.then(a.node.id.cmp(&b.node.id))
        });
        others.dedup_by_key(|(_, program)| program.node.id);
        others.truncate(self.settings.inspirations());
        others.into_iter().map(|(_, program)| program).collect()
    }

    /// Whether `program` would take its cell on `island`, which must be empty or held by a program
    /// that is strictly less fit.
    pub fn wins_cell(&self, island: usize, program: &Program) -> bool {
        let Some(cell) = &program.cell else {
            return false;
        };
        let holder = self.islands[island].grid.get(cell);
        holder.is_none_or(|holder| program.node.fitness > holder.node.fitness)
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
        if holds_cell && let Some(cell) = program.cell.clone() {
            let beaten = self.islands[island].grid.insert(cell, program);
            if let Some(beaten) = beaten {
                let id = beaten.node.id;
                self.remove(MemberKey { island, id });
            }
        }
        for ranking in [&mut self.islands[island].members, &mut self.archive] {
            let rank = ranking.partition_point(|other| other.fitness() >= member.fitness());
            ranking.insert(rank, member.clone());
        }
        self.archive.truncate(self.settings.archive());
        self.make_room(member.key());
    }

    fn population(&self) -> usize {
        self.islands.iter().map(|island| island.members.len()).sum()
    }

    /// Removes the worst members that hold no cell, but not the `newest` or the best of an island.
    fn make_room(&mut self, newest: MemberKey) {
        while self.population() > self.settings.population {
            let is_spare = |member: &&Member| !member.holds_cell && member.key() != newest;
            let worst = self
                .islands
                .iter()
                .filter_map(|island| island.members.iter().skip(1).rfind(is_spare))
                .min_by(|a, b| a.fitness().total_cmp(&b.fitness()));
            match worst {
                Some(worst) => self.remove(worst.key()),
                None => return,
            }
        }
    }

    fn remove(&mut self, key: MemberKey) {
        let members = &mut self.islands[key.island].members;
        members.retain(|member| member.key() != key);
        self.archive.retain(|member| member.key() != key);
    }

    /// Copies each island's best along the ring, if a migration is due.
    pub fn migrate(&mut self) -> Vec<Move> {
        let generations = self.islands.iter().map(|island| island.generation);
        let generation = generations.max().unwrap_or(0);
        if generation - self.last_migration < self.settings.migration_interval() {
            return Vec::new();
        }
        self.last_migration = generation;

        // All are chosen before any arrives, so no program moves two islands at once.
        let mut moves = Vec::new();
        for (migrant, to) in self.migrants() {
            let from = migrant.island;
            let candidate = migrant.program.node.id;
            if to != from && self.programs(to).all(|other| other.node.id != candidate) {
                self.join(to, migrant.program, true);
                moves.push(Move {
                    candidate,
                    from,
                    to,
                });
            }
        }
        moves
    }

    /// Each member that is due to be copied, with the island that it goes to.
    fn migrants(&self) -> Vec<(Member, usize)> {
        let count = self.islands.len();
        let mut migrants = Vec::new();
        for (from, Island { members, .. }) in self.islands.iter().enumerate() {
            let next = (from + 1) % count;
            let previous = (from + count - 1) % count;
            if self.settings.variant == Variant::AgentDescent {
                migrants.push((members[0].clone(), next));
                continue;
            }
            let top = ((members.len() as f64 * self.settings.migration_rate) as usize).max(1);
            for member in members.iter().take(top).filter(|member| !member.is_migrant) {
                migrants.push((member.clone(), next));
                migrants.push((member.clone(), previous));
            }
        }
        migrants
    }
}

/// Whether two programs have different cells that are near on every axis.
fn are_neighbours(one: &Program, other: &Program) -> bool {
    let (Some(one), Some(other)) = (&one.cell, &other.cell) else {
        return false;
    };
    one != other && one.iter().zip(other).all(|(a, b)| a.abs_diff(*b) <= NEAR)
}
