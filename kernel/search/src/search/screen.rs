//! Screening: deciding which drafts are worth a whole validation score.
//!
//! The gate reads the check that a draft has had on training items. The race is in `race.rs`.
//! Neither can make a harness the best; they only drop it.

use coevo_core::service::verifier::Split;
use coevo_core::{Result, lock};
use futures::future::try_join_all;

use super::race::{Bar, Race};
use super::{Child, Node, Search};
use crate::record::Screening;
use crate::settings::Screen;

/// With fewer training items, the same few would decide every time, so there is no gate.
pub const LEAST_TRAINING_ITEMS: usize = 16;

/// Whom a method's drafts race against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rival {
    /// The run's best harness, and each other.
    Best,
    /// Their own parents, which lets a population keep more than its leader's line.
    Parent,
}

impl Search {
    /// Screens `drafts`, scores those that remain on the validation split, and gives all of them
    /// back in their order. It reads the run's best when it is called, not when it is awaited.
    pub fn validate(&self, drafts: Vec<Child>) -> impl Future<Output = Result<Vec<Child>>> {
        self.validate_at(drafts, Bar::NotBehind)
    }

    /// Like [`validate`](Self::validate), where a draft must clear `bar` to stay in the race.
    pub fn validate_at(
        &self,
        mut drafts: Vec<Child>,
        bar: Bar,
    ) -> impl Future<Output = Result<Vec<Child>>> {
        let best = self.best();
        let are_new: Vec<_> = drafts.iter().map(|draft| self.is_new(draft)).collect();
        async move {
            if self.screen == Screen::None {
                return self.score_all(drafts, self.validation()).await;
            }
            let race = Race::new(self, &drafts, best, bar)?;
            if self.is_trained() {
                let rewarding = drafts.iter_mut().map(|draft| race.reward_on_draw(draft));
                try_join_all(rewarding).await?;
            }

            // A harness that the run has scored before costs nothing more.
            let mut entrants = Vec::new();
            for (draft, is_new) in drafts.iter_mut().zip(are_new) {
                if is_new {
                    self.gate(draft);
                    entrants.push(draft);
                }
            }
            if self.screen == Screen::Race {
                race.run(entrants).await?;
            }
            self.score_all(drafts, self.validation()).await
        }
    }

    fn is_new(&self, draft: &Child) -> bool {
        let state = lock(&self.state);
        let hash = draft.record.sha256.as_ref();
        draft.record.validation.is_none()
            && hash.is_some_and(|hash| !state.validated.contains(hash))
    }

    /// Drops `draft` unless its check found it better than its parent. Where the parent was
    /// perfect on those items, it is enough to be as good.
    pub fn gate(&self, draft: &mut Child) {
        // A check is of too few items for any aggregate but the mean, so a race goes without it.
        let has_gate = match self.screen {
            Screen::None => false,
            Screen::Gate => true,
            Screen::Race => self.services.evaluator.is_mean(),
        };
        let applies = has_gate
            && self.train().len() >= LEAST_TRAINING_ITEMS
            && draft.valid_harness().is_some();
        let Some(parent) = draft.parent.as_ref().filter(|_| applies) else {
            return;
        };
        let Some(merits) = draft.check.merits else {
            return;
        };
        let passes = if self.is_perfect(merits.parent.score) {
            merits.child.fitness >= merits.parent.fitness
        } else {
            self.is_better(merits.child, merits.parent)
        };
        if !passes {
            let seen = Screening {
                split: Split::Train,
                items: draft.check.items.len() as u64,
                score: merits.child.score,
                rival: parent.id,
                rival_score: merits.parent.score,
            };
            self.screen_out(draft, seen);
        }
    }

    /// Drops `draft`, with a reason that says so if more than the scores decided.
    pub(super) fn screen_out(&self, draft: &mut Child, seen: Screening) {
        draft.drop_out(seen);
        if self.settings.cost_weight > 0.0 {
            draft.record.reason += "; their costs were weighed too";
        }
    }

    /// The node of a child that left the race level with its rival. Its score is an estimate, so
    /// it may be a parent but never the run's best.
    pub fn stepping_stone(&self, child: &Child) -> Option<Node> {
        let harness = child.harness.clone()?;
        let estimate = child.estimate.as_ref()?;
        Some(Node {
            is_estimate: true,
            metrics: estimate.metrics.clone(),
            ..child.as_node(harness, estimate.merit)
        })
    }
}
