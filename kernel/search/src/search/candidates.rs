//! Candidates: committing each to the journal, and keeping track of the best.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use coevo_core::evaluate::{Evaluation, FailedItems};
use coevo_core::score_format::ScoreFormat;
use coevo_core::service::trainer::Turn;
use coevo_core::text::cut;
use coevo_core::usage::ItemUsage;
use coevo_core::{Error, Harness, Result, lock};
use serde::Serialize;
use serde_json::json;

use super::attempt::Attempt;
use super::check::Check;
use super::race::Estimate;
use super::score::why_failed;
use super::{Attempts, Item, Merit, Node, Rollout, Search};
use crate::edit::unified_diff;
use crate::record::{Best, Candidate, Outcome, Screening, StoredHarness};
use crate::test_split::reserve;

/// The reward of a proposal that gives no valid harness.
pub const INVALID_REWARD: f64 = -1.0;

/// The most bytes kept of a candidate's reason.
const REASON_BYTES: usize = 2000;
/// The most bytes kept of what a proposer said of its edit.
const NOTE_BYTES: usize = 500;

/// A candidate on its way to [`Search::commit`].
#[derive(Clone, Debug)]
pub struct Child {
    pub record: Candidate,
    pub parent: Option<Node>,
    /// Set where the edit applied, even if the child was then rejected.
    pub harness: Option<Arc<Harness>>,
    /// Its verdicts, once it is scored.
    pub evaluation: Evaluation,
    /// What the model wrote: the reply and then each repair, or each of an agent's turns.
    pub turns: Vec<Turn>,
    /// The turns to imitate: the edit that applied as if it had been the first reply, or all of an
    /// agent's.
    pub recovered: Vec<Turn>,
    /// From the parent's harness to this one.
    pub(super) diff: String,
    /// What its proposer said of it.
    pub(super) note: String,
    pub(super) check: Check,
    /// See [`Attempt::group`].
    pub group: Attempts,
    /// The fitness that its reward is for, unless it is invalid.
    pub rewarded_fitness: Option<f64>,
    /// The items that gave that fitness.
    pub rewarded_items: Vec<Item>,
    /// Whether its reward is from its group's draw, so that further scoring leaves it as it is.
    pub(super) is_reward_final: bool,
    /// Set if it left the race level with its rival.
    pub(super) estimate: Option<Estimate>,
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
            recovered: Vec::new(),
            diff: String::new(),
            note: String::new(),
            check: Check::default(),
            group: Attempts::All,
            rewarded_fitness: None,
            rewarded_items: Vec::new(),
            is_reward_final: false,
            estimate: None,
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
        self.diff = match (&self.parent, &harness) {
            (Some(parent), Some(harness)) => unified_diff(&parent.harness, harness),
            _ => String::new(),
        };
        self.check = Check::default();
        self.harness = harness;
    }

    pub(super) fn set_evaluation(&mut self, evaluation: Evaluation) {
        self.record.metrics = evaluation.metrics();
        self.record.status = evaluation.failure().map(|verdict| verdict.status);
        self.record.failed_items = evaluation.failed_items();
        self.evaluation = evaluation;
    }

    /// Keeps `words` as the proposer's account of the edit, on one short line.
    pub(super) fn set_note(&mut self, words: &str) {
        let words: Vec<_> = words.split_whitespace().collect();
        self.note = cut(&words.join(" "), NOTE_BYTES).into();
    }

    /// Its harness, unless it has been rejected.
    pub fn valid_harness(&self) -> Option<&Arc<Harness>> {
        let is_valid = self.record.outcome.is_valid();
        self.harness.as_ref().filter(|_| is_valid)
    }

    /// Whether its harness ran on any item. If so, its reason may quote one, and no model sees it.
    pub fn has_run(&self) -> bool {
        let outcome = self.record.outcome;
        !self.evaluation.verdicts.is_empty()
            || matches!(outcome, Outcome::Failed | Outcome::Dropped)
    }

    /// Adds one of the method's own labels to its record.
    pub fn set_detail(&mut self, key: &str, value: impl Serialize) {
        self.record.details.insert(key.into(), json!(value));
    }

    /// Makes the child invalid. It will not be scored, and adds no node.
    pub fn reject(&mut self, outcome: Outcome, reason: &str) {
        self.record.outcome = outcome;
        self.record.reason = cut(reason, REASON_BYTES).into();
        // Only a child that does well on its group's draw meets the items that could fail it later.
        if !self.is_reward_final {
            self.record.reward = Some(INVALID_REWARD);
            self.rewarded_fitness = None;
        }
    }

    /// Ends the child's scoring, for what was `seen` of it. It adds no node, and counts as having
    /// gained nothing, unless its group's draw has rewarded it.
    pub fn drop_out(&mut self, seen: Screening) {
        let Screening {
            split,
            items,
            score,
            rival,
            rival_score,
        } = seen;
        self.record.outcome = Outcome::Dropped;
        self.record.reason = format!(
            "on {items} items of the {split} split it scored {score:.4}, and candidate {rival} \
             scored {rival_score:.4}"
        );
        self.record.screening = Some(seen);
        if !self.is_reward_final {
            self.record.reward = Some(0.0);
            self.rewarded_fitness = self.parent.as_ref().map(|parent| parent.fitness);
        }
    }

    /// Undoes [`reject`](Self::reject).
    pub(super) fn reinstate(&mut self) {
        self.record.outcome = Outcome::Scored;
        self.record.reason.clear();
        self.record.reward = None;
    }

    /// Whether its reward is the penalty for an invalid proposal.
    pub fn is_penalised(&self) -> bool {
        self.rewarded_fitness.is_none()
    }

    pub fn reward(&self) -> f64 {
        self.record.reward.unwrap_or(INVALID_REWARD)
    }

    pub(super) fn as_node(&self, harness: Arc<Harness>, merit: Merit) -> Node {
        Node {
            id: self.record.id,
            harness,
            score: merit.score,
            fitness: merit.fitness,
            is_estimate: false,
            metrics: self.record.metrics.clone(),
            usage: merit.usage,
            depth: self.parent.as_ref().map_or(0, |parent| parent.depth + 1),
            attempt: Arc::new(Attempt::of(self)),
        }
    }

    /// Its turns and reward, for a reinforcement step.
    pub fn rollout(&self) -> Rollout {
        Rollout {
            turns: self.turns.clone(),
            reward: self.reward(),
            advantage: 0.0,
            invalid: self.is_penalised(),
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
        let evaluation = self.evaluate_with(&initial, items, show_progress).await?;
        if self.revisions.prompting > 1 && self.stored_candidates == 0 {
            check_replies_have_answers(&evaluation)?;
        }
        if let Some(verdict) = evaluation.verdicts.first() {
            self.services.evaluator.verifier().set_initial(verdict);
        }

        let mut child = Child::new(0, None);
        child.set_harness(Some(initial));
        let child = self.score(child, items).await?;
        let Some(root) = self.node(&child) else {
            let reason = why_failed(&evaluation, "items");
            let error = refuse(format!("has no score: {reason}"));
            return Err(match remedy_for_no_score(&evaluation) {
                Some(hint) => error.hint(hint),
                None => error,
            });
        };
        lock(&self.state).initial_score = root.score;
        lock(&self.state).initial_usage = root.usage;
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
        Some(child.as_node(harness, self.merit(score, child.record.usage)))
    }

    /// Stores `child`, and gives its node if it is valid and not a duplicate. It becomes the run's
    /// best if it [`is_better`](Self::is_better) on the whole validation split.
    pub fn commit(&self, child: &Child) -> Result<Option<Node>> {
        let mut record = child.record.clone();
        let node = self.node(child);
        if node.is_some() {
            self.mark_if_duplicate(&mut record);
        }
        let stored = self.stored_like(&record.id.to_string(), &record)?;
        let was_stored = stored.is_some();
        match stored {
            // Later prompts quote the reason, so it keeps the words that it first had.
            Some(stored) => record.reason = stored.reason,
            None => self.store_candidate(&mut record, child.harness.as_deref())?,
        }
        self.add_to_history(Attempt::committed(child, record.outcome, &record.reason));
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
        let proposals = &self.shared.proposals;
        proposals.fetch_add(is_proposal.into(), Ordering::SeqCst);
        {
            let mut state = lock(&self.state);
            state.committed += 1;
            if node.is_some() && record.validation.is_some() {
                state.validated.extend(record.sha256.clone());
            }
        }

        if let Some(node) = &node
            && record.validation.is_some()
            && self
                .best()
                .is_none_or(|best| self.is_better(node.merit(), best.merit()))
        {
            self.set_best(node)?;
        }
        let budget = lock(&self.shared.budget).newest();
        if is_proposal || self.task.is_none() {
            let progress = &self.services.progress;
            progress.bar("proposals", self.proposals(), budget);
        }

        if is_proposal {
            self.watch_replies(child, !was_stored && !self.is_offline())?;
        }
        Ok(node.filter(|_| record.outcome == Outcome::Scored))
    }

    /// Makes `node`, whose score must be from the validation split, the run's best.
    pub fn set_best(&self, node: &Node) -> Result<()> {
        let mut state = lock(&self.state);
        let best = Best {
            id: node.id,
            after: self.proposals(),
            sha256: node.harness.sha256(),
            validation: node.score,
            metrics: node.metrics.clone(),
            usage: node.usage,
        };
        let has_caught_up = state.committed >= self.stored_candidates;
        // A training run opens no test split, and has no one best score to show.
        let is_alone = self.task.is_none();
        if is_alone {
            reserve::follow(&self.services, &best, state.leaders, has_caught_up)?;
        }
        self.store_once(&state.leaders.to_string(), &best)?;
        state.leaders += 1;
        state.best = Some(node.clone());
        tracing::info!(id = node.id, validation = node.score, "a new best harness");
        if is_alone {
            let scores = [state.initial_score, node.score].map(Some);
            let format = ScoreFormat::telling_apart(scores);
            let [initial, best] = scores.map(|score| format.write(score));
            self.services.progress.status(&format!(
                "validation {initial} -> {best} (candidate {})",
                node.id
            ));
        }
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
        self.add_record(&record.id.to_string(), record)
    }
}

/// What to do about an initial harness without a score, where mending it may not be the way.
fn remedy_for_no_score(evaluation: &Evaluation) -> Option<&'static str> {
    let failure = evaluation.failure();
    if failure.is_some_and(|verdict| verdict.unanswered().refused > 0) {
        return Some(
            "the model's server would not answer its requests, for the reason above; mend the \
             server or the requests, and start a new run",
        );
    }
    if evaluation.aggregate_fault.is_some() {
        return Some("mend `aggregate` in `verifier.py`, and start a new run");
    }
    let FailedItems { count, total } = evaluation.failed_items()?;
    (count < total).then_some(
        "set `verifier.range = [LOWEST, HIGHEST]`, so that a failed item gets the worst score, or \
         mend the failure; `coevo eval` shows what each item does",
    )
}

/// Refuses to search where most replies to the initial harness were cut before any answer. The
/// search would be paid to find a higher token limit.
fn check_replies_have_answers(evaluation: &Evaluation) -> Result<()> {
    let mut usage = ItemUsage::default();
    for verdict in &evaluation.verdicts {
        usage.add(&verdict.usage.unwrap_or_default());
    }
    let cut = usage.unanswered.cut;
    if 2 * cut <= usage.calls {
        return Ok(());
    }
    let calls = usage.calls;
    Err(Error::input(format!(
        "{cut} of the {calls} replies to the initial harness were cut before any answer"
    ))
    .hint(
        "a model that reasons spends `max_tokens` on that first; start a new run with \
         `--set models.executor.reasoning_tokens=4096` or `--set models.executor.thinking=false`",
    ))
}
