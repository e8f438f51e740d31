//! Candidates: committing each to the journal, and keeping track of the best.

use std::sync::Arc;

use coevo_core::evaluate::Evaluation;
use coevo_core::service::trainer::Turn;
use coevo_core::text::{cut, printable};
use coevo_core::{Error, Harness, Result, lock};
use serde::Serialize;
use serde_json::json;

use super::{Node, Rollout, Search};
use crate::record::{Best, Candidate, Outcome, StoredHarness};

/// The reward of a proposal that gives no valid harness.
pub const INVALID_REWARD: f64 = -1.0;

/// The most bytes kept of a candidate's reason.
const REASON_BYTES: usize = 2000;
/// The most bytes of an unusable reply that an error shows.
const SHOWN_REPLY_BYTES: usize = 1500;
/// The counts of replies that were cut short at which the user is warned.
const WARN_AT: [u64; 3] = [1, 5, 25];

/// A candidate on its way to [`Search::commit`].
#[derive(Clone, Debug)]
pub struct Child {
    pub record: Candidate,
    pub parent: Option<Node>,
    /// Set where the edit applied, even if the child was then rejected.
    pub harness: Option<Arc<Harness>>,
    /// Its verdicts, once it is scored.
    pub evaluation: Evaluation,
    /// What the model wrote: the reply, then each repair.
    pub turns: Vec<Turn>,
    /// The edit that applied, as if it had been the first reply.
    pub recovered: Option<Turn>,
}

impl Child {
    fn new(id: u64, parent: Option<Node>) -> Self {
        Self {
            record: Candidate {
                id,
                parent: parent.as_ref().map(|parent| parent.id),
                ..Candidate::default()
            },
            parent,
            harness: None,
            evaluation: Evaluation::default(),
            turns: Vec::new(),
            recovered: None,
        }
    }

    /// A child that is asked of `role`, and so counts against the budget. It has no harness yet.
    pub fn proposal(id: u64, parent: &Node, role: &str) -> Self {
        let mut child = Self::new(id, Some(parent.clone()));
        child.record.role = Some(role.into());
        child
    }

    pub fn set_harness(&mut self, harness: Option<Arc<Harness>>) {
        self.record.sha256 = harness.as_ref().map(|harness| harness.sha256());
        self.harness = harness;
    }

    /// Its harness, unless it has been rejected.
    pub fn valid_harness(&self) -> Option<&Arc<Harness>> {
        let is_valid = self.record.outcome.is_valid();
        self.harness.as_ref().filter(|_| is_valid)
    }

    /// Adds one of the method's own labels to its record.
    pub fn set_detail(&mut self, key: &str, value: impl Serialize) {
        self.record.details.insert(key.into(), json!(value));
    }

    /// Makes the child invalid. It will not be scored, and adds no node.
    pub fn reject(&mut self, outcome: Outcome, reason: &str) {
        self.record.outcome = outcome;
        self.record.reason = cut(reason, REASON_BYTES).into();
        self.record.reward = Some(INVALID_REWARD);
    }

    pub fn reward(&self) -> f64 {
        self.record.reward.unwrap_or(INVALID_REWARD)
    }

    /// Its turns and reward, for a reinforcement step.
    pub fn rollout(&self) -> Rollout {
        Rollout {
            turns: self.turns.clone(),
            reward: self.reward(),
            advantage: 0.0,
            truncated: self.record.outcome == Outcome::Truncated,
        }
    }
}

impl Search {
    /// Checks, scores and commits the initial harness.
    pub(crate) async fn score_initial(&self, initial: Arc<Harness>) -> Result<Node> {
        let refuse = |cause: String| {
            Error::input(format!("the initial harness {cause}"))
                .hint("mend it; `coevo eval` shows what each item does")
        };
        if let Some(fault) = self.services.evaluator.check(&initial).await? {
            return Err(refuse(format!("cannot be loaded: {fault}")));
        }
        let items = self.validation();
        if items.is_empty() {
            return Err(Error::input("the validation split is empty")
                .hint("set `data.validation` to 1 or more"));
        }
        // This runs the items under a progress bar, and `score` then finds their verdicts stored.
        let progress = &self.services.progress;
        let show_progress = |done| progress.bar("initial harness", done, items.len() as u64);
        self.evaluate_with(&initial, items, show_progress).await?;

        let mut child = Child::new(0, None);
        child.set_harness(Some(initial));
        let child = self.score(child, items).await?;
        let Some(root) = self.node(&child) else {
            return Err(refuse(format!("has no score: {}", child.record.reason)));
        };
        lock(&self.state).initial_score = root.score;
        self.commit(&child)?;
        Ok(root)
    }

    /// A child that no model was asked for, ready to be scored. It spends no budget.
    pub fn assemble(&self, parent: &Node, harness: Arc<Harness>) -> Child {
        let mut child = Child::new(self.next_ids(1).start, Some(parent.clone()));
        child.set_harness(Some(harness));
        child
    }

    /// The node of a valid child with a score, even if it is a duplicate.
    pub fn node(&self, child: &Child) -> Option<Node> {
        let harness = child.valid_harness()?.clone();
        let score = child.record.validation.or(child.record.train)?;
        Some(Node {
            id: child.record.id,
            harness,
            score,
            fitness: self.fitness(score),
            metrics: child.record.metrics.clone(),
            usage: child.evaluation.usage(),
            depth: child.parent.as_ref().map_or(0, |parent| parent.depth + 1),
        })
    }

    /// Stores `child`, and gives its node if it is valid and not a duplicate. A strictly better
    /// validation score makes it the run's best.
    pub fn commit(&self, child: &Child) -> Result<Option<Node>> {
        let mut record = child.record.clone();
        let node = self.node(child);
        if node.is_some() {
            self.mark_if_duplicate(&mut record);
        }
        let was_stored = self.is_stored(&record.id.to_string(), &record)?;
        if !was_stored {
            self.store_candidate(&mut record, child.harness.as_deref())?;
        }
        // The reason is not logged, because it may quote a reply or an item.
        tracing::debug!(
            id = record.id,
            parent = record.parent,
            outcome = %record.outcome,
            train = record.train,
            validation = record.validation,
            was_stored,
            "committed a candidate"
        );
        let is_proposal = record.role.is_some();
        {
            let mut state = lock(&self.state);
            state.committed += 1;
            state.proposals += u64::from(is_proposal);
        }

        if let Some(node) = &node
            && record.validation.is_some()
            && self.best().is_none_or(|best| node.fitness > best.fitness)
        {
            self.set_best(node)?;
        }
        let budget = lock(&self.budget).newest();
        let progress = &self.services.progress;
        progress.bar("proposals", self.proposals(), budget);

        // Only new candidates are watched, so a run that ended on unusable replies can be resumed.
        if is_proposal && !was_stored && !self.is_offline() {
            self.warn_if_cut_short(child);
            self.fail_if_always_unusable(child)?;
        }
        Ok(node.filter(|_| record.outcome == Outcome::Scored))
    }

    /// Makes `node`, whose score must be from the validation split, the run's best.
    pub fn set_best(&self, node: &Node) -> Result<()> {
        let mut state = lock(&self.state);
        let best = Best {
            id: node.id,
            after: state.proposals,
            sha256: node.harness.sha256(),
            validation: node.score,
            metrics: node.metrics.clone(),
            usage: node.usage,
        };
        self.store_once(&state.leaders.to_string(), &best)?;
        state.leaders += 1;
        state.best = Some(node.clone());
        tracing::info!(id = node.id, validation = node.score, "a new best harness");
        self.services.progress.status(&format!(
            "validation {:.4} -> {:.4} (candidate {})",
            state.initial_score, node.score, node.id
        ));
        Ok(())
    }

    fn mark_if_duplicate(&self, record: &mut Candidate) {
        let Some(sha256) = record.sha256.clone() else {
            return;
        };
        let mut state = lock(&self.state);
        let first = *state.first_with_hash.entry(sha256).or_insert(record.id);
        if first != record.id {
            record.outcome = Outcome::Duplicate;
            record.reason = format!("the same as candidate {first}");
        }
    }

    /// The harness goes first, so that a stored candidate never names a missing one.
    fn store_candidate(&self, record: &mut Candidate, harness: Option<&Harness>) -> Result<()> {
        if let Some(sha256) = &record.sha256
            && let Some(harness) = harness.cloned()
        {
            self.journal().put(sha256, &StoredHarness { harness })?;
        }
        record.spend = self.services.gateway.spend();
        self.journal().put(&record.id.to_string(), record)
    }

    fn warn_if_cut_short(&self, child: &Child) {
        let is_cut_short = match child.record.outcome {
            Outcome::Truncated => true,
            Outcome::Malformed => last_reply(child).trim().is_empty(),
            _ => false,
        };
        if !is_cut_short {
            return;
        }
        let mut state = lock(&self.state);
        state.cut_short += 1;
        if WARN_AT.contains(&state.cut_short) {
            self.services.progress.warn(&format!(
                "replies that were empty or cut at the token limit: {}. Raise `max_tokens` (under \
                 `[search.prompt]` or the model), or turn the model's reasoning mode off with \
                 `thinking = false`",
                state.cut_short
            ));
        }
    }

    /// Ends a run that has had `search.max_unusable` unusable replies in a row.
    fn fail_if_always_unusable(&self, child: &Child) -> Result<()> {
        let mut state = lock(&self.state);
        if child.record.outcome.is_unusable() {
            state.unusable += 1;
        } else {
            state.unusable = 0;
        }
        let count = state.unusable;
        if count < self.settings.max_unusable {
            return Ok(());
        }
        let reason = printable(&child.record.reason);
        let reply = printable(&cut(&last_reply(child), SHOWN_REPLY_BYTES));
        Err(Error::outage(format!(
            "{count} replies in a row were unusable. In the last, {reason}:\n\n{reply}"
        ))
        .hint(
            "try a stronger policy, a higher `max_tokens`, or a simpler `search.edit`: `rewrite` \
             or `block`",
        ))
    }
}

/// The last thing that a model wrote for `child`, with its prefill.
fn last_reply(child: &Child) -> String {
    match child.turns.last() {
        Some(turn) => format!("{}{}", turn.prefill, turn.text),
        None => String::new(),
    }
}
