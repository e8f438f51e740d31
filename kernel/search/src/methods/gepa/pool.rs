//! The pool of validated harnesses, and its Pareto front over the validation items.

use std::collections::BTreeSet;

use rand::Rng;
use rand::seq::IndexedRandom;

use crate::search::Node;

/// A harness that was scored on the whole validation split.
pub struct Member {
    pub node: Node,
    /// Its fitness on each validation item.
    pub by_item: Vec<f64>,
    /// The indices of all the members that it descends from.
    pub ancestors: BTreeSet<usize>,
}

/// A member of the Pareto front.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Survivor {
    /// Its index in the pool.
    pub member: usize,
    /// On how many items no member is better.
    pub items_led: usize,
}

#[derive(Default)]
pub struct Pool {
    /// Oldest first. None is ever removed, since any may be the common ancestor in a merge.
    pub members: Vec<Member>,
    pub front: Vec<Survivor>,
}

impl Pool {
    /// Adds `node`, which was made from the members with the indices `parents`.
    pub fn add(&mut self, node: Node, by_item: Vec<f64>, parents: &[usize]) {
        let mut ancestors = BTreeSet::from_iter(parents.iter().copied());
        for parent in parents {
            ancestors.extend(&self.members[*parent].ancestors);
        }
        self.members.push(Member {
            node,
            by_item,
            ancestors,
        });
        self.front = pareto_front(&self.members);
    }

    /// The index of a survivor, drawn in proportion to the number of items that it leads.
    pub fn draw_from_front(&self, rng: &mut impl Rng) -> usize {
        let drawn = self.front.choose_weighted(rng, |one| one.items_led as u64);
        drawn.map_or(0, |survivor| survivor.member)
    }

    /// The index of the member whose candidate has this id.
    pub fn index_of(&self, id: u64) -> Option<usize> {
        self.members.iter().position(|member| member.node.id == id)
    }
}

/// From the lowest mean up, drops each member that is not the only remaining leader of any item.
/// So every item keeps a leader, and of two members that lead the same items the better one stays.
fn pareto_front(members: &[Member]) -> Vec<Survivor> {
    let item_count = members.first().map_or(0, |member| member.by_item.len());
    let mut items_led = vec![Vec::new(); members.len()];
    let mut leader_counts = vec![0; item_count];
    for (item, leader_count) in leader_counts.iter_mut().enumerate() {
        let fitnesses = members.iter().map(|member| member.by_item[item]);
        let best = fitnesses.fold(f64::NEG_INFINITY, f64::max);
        for (member, led) in members.iter().zip(&mut items_led) {
            if member.by_item[item] == best {
                led.push(item);
                *leader_count += 1;
            }
        }
    }

    let mut worst_first: Vec<usize> = (0..members.len()).collect();
    let mean = |member: usize| members[member].node.fitness;
    worst_first.sort_by(|a, b| mean(*a).total_cmp(&mean(*b)));
    let mut front = Vec::new();
    for member in worst_first {
        let led = &items_led[member];
        if led.iter().any(|item| leader_counts[*item] == 1) {
            front.push(Survivor {
                member,
                items_led: led.len(),
            });
        } else {
            for item in led {
                leader_counts[*item] -= 1;
            }
        }
    }
    front
}
