//! Hints and harnesses that the user gave when resuming.
//!
//! Each takes effect at the first chance after the search has caught up with its journal. That
//! point is remembered, so every later execution takes the same course.

use std::sync::Arc;

use coevo_core::text::printable;
use coevo_core::{Harness, Result, lock};

use super::{Child, Node, Search};

impl Search {
    /// The hints that have taken effect.
    pub(super) fn hints(&self) -> &[String] {
        &self.steering.hints[..lock(&self.state).hints]
    }

    /// Puts into effect the hints that are due before the next proposal.
    pub(super) fn take_hints(&self) -> Result<()> {
        let last_id = lock(&self.state).last_id;
        for index in self.hints().len()..self.steering.hints.len() {
            if !self.is_due(&format!("hint/{index}"), last_id)? {
                break;
            }
            lock(&self.state).hints += 1;
        }
        Ok(())
    }

    /// How many of the user's harnesses have been scored.
    pub fn added_count(&self) -> usize {
        lock(&self.state).added
    }

    /// Scores and commits the user's harnesses that are due, and gives the valid new ones. A method
    /// calls this as each pass of its loop begins, and takes them into its population.
    pub async fn take_added(&self) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        while let Some(harness) = self.steering.added.get(self.added_count()) {
            let committed = lock(&self.state).committed;
            if !self.is_due(&format!("added/{}", self.added_count()), committed)? {
                break;
            }
            nodes.extend(self.score_added(harness).await?);
            lock(&self.state).added += 1;
        }
        Ok(nodes)
    }

    /// Scores and commits a harness that the user wrote. It gives a node if that is valid and new.
    pub async fn score_added(&self, harness: &Harness) -> Result<Option<Node>> {
        let Some(best) = self.best() else {
            return Ok(None);
        };
        let mut child = self.assemble(&best, Arc::new(harness.clone()));
        child.set_detail("stage", "added");
        child.set_note(self.templates.text("history/added")?);
        let mut child = self.score(child, self.validation()).await?;
        child.record.reward = None;

        let is_new = self.has_caught_up() && !self.is_offline();
        let node = self.commit(&child)?;
        if is_new {
            self.tell_of_added(&child, node.as_ref(), &best);
        }
        Ok(node)
    }

    /// Says what became of an added harness. It has a `node` if it is valid and new.
    fn tell_of_added(&self, child: &Child, node: Option<&Node>, to_beat: &Node) {
        let progress = &self.services.progress;
        let subject = format!("The added harness, candidate {},", child.record.id);
        match node {
            Some(node) => progress.say(&format!(
                "{subject} scores {:.4} on validation. The best before it scored {:.4}.",
                node.score, to_beat.score
            )),
            None if child.record.outcome.is_valid() => {
                progress.say(&format!("{subject} is one that the run already has."));
            }
            None => {
                let reason = printable(&child.record.reason);
                progress.warn(&format!("the added harness has no score: {reason}"));
            }
        }
    }

    /// Tells the user of harnesses that the search stopped too early to score.
    pub(crate) fn warn_of_unscored_additions(&self) {
        if !self.is_offline() && self.added_count() < self.steering.added.len() {
            self.services.progress.warn(
                "the search stopped before it scored the added harness; raise the cap or the \
                 target that stopped it, and resume",
            );
        }
    }

    /// Whether what `key` names takes effect `now`, which is a count that only grows.
    fn is_due(&self, key: &str, now: u64) -> Result<bool> {
        if let Some(start) = self.recall::<u64>(key)? {
            return Ok(now >= start);
        }
        if self.is_offline() || !self.has_caught_up() {
            return Ok(false);
        }
        self.remember(key, now)?;
        Ok(true)
    }
}
