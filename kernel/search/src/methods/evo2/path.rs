//! Stepping stones: edits that the race found level with the best harness, and that the search
//! builds on before it pays for a whole score.
//!
//! A small gain hides in the noise of a few items, and some gains need several edits. Taken
//! together, a few such edits are clearly ahead or clearly behind.

use coevo_core::service::verifier::Split;

use crate::search::{Bar, Child, Node, Search};

/// After this many stones in a row, the next edit is scored unless it is clearly behind.
const MOST_STONES: usize = 6;

/// The way from the best harness to the one that is edited next.
#[derive(Default)]
pub(super) struct Path {
    /// The last stone. Without one, the best harness is edited.
    end: Option<Node>,
    stones: usize,
}

impl Path {
    pub fn end(&self) -> Option<&Node> {
        self.end.as_ref()
    }

    /// What the next edits have to show in the race.
    pub fn bar(&self) -> Bar {
        if self.stones < MOST_STONES {
            Bar::Ahead
        } else {
            Bar::NotBehind
        }
    }

    /// Goes on from the best stone among `children`, unless one of them is the new best. Without a
    /// stone, a child that ran on validation items has shown that the path leads nowhere.
    pub fn follow(&mut self, search: &Search, children: &[Child]) {
        let best = search.best();
        let is_new_best = |child: &Child| {
            let merit = search.node(child).map(|node| node.merit());
            let pair = merit.zip(best.as_ref().map(Node::merit));
            pair.is_some_and(|(own, best)| search.is_better(own, best))
        };
        let stones = children
            .iter()
            .filter_map(|child| search.stepping_stone(child));
        let best_stone = stones.rev().max_by(|a, b| a.fitness.total_cmp(&b.fitness));

        if best_stone.is_some() && !children.iter().any(is_new_best) {
            self.end = best_stone;
            self.stones += 1;
        } else if children.iter().any(has_raced) {
            *self = Self::default();
        }
    }
}

fn has_raced(child: &Child) -> bool {
    let record = &child.record;
    let dropped_on = record.screening.map(|seen| seen.split);
    record.validation.is_some() || dropped_on == Some(Split::Validation)
}
