//! What one proposer may know of a run.

use std::sync::Arc;

use coevo_core::service::verifier::Feedback;

use super::{Item, Search};

/// What a proposer may be shown, in its prompts and through an agent's tools alike.
#[derive(Clone, Debug)]
pub struct Scope {
    /// The training items that it may see and try.
    pub items: Arc<[Item]>,
    /// It is never above the task's level.
    pub feedback: Feedback,
    /// Without scores, it also gets no answers and nothing that the scorer said.
    pub shows_scores: bool,
    pub attempts: Attempts,
}

/// Which earlier attempts a proposer is told of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Attempts {
    /// All of them, and the run's best harness.
    #[default]
    All,
    /// Those that were made under this same group.
    OfGroup(usize),
    None,
}

impl Scope {
    /// The labels of those `items` that are in this scope.
    pub(super) fn labels(&self, items: &[Item]) -> Vec<String> {
        let known = items.iter().filter(|item| self.items.contains(item));
        known.map(Item::label).collect()
    }
}

impl Search {
    /// All that the task lets a policy see. A method may narrow it.
    pub fn scope(&self) -> Scope {
        Scope {
            items: self.train.clone(),
            feedback: self.settings.feedback,
            shows_scores: true,
            attempts: Attempts::All,
        }
    }
}
