//! The state that every method shares: the budget, the candidates seen, and the best one.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use coevo_core::hash::{self, Rng};
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::{Item, Manifest, Split};
use coevo_core::{Error, Harness, Result, lock, text};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::propose::Child;
use crate::record::{Best, Candidate, Ending, Event, Outcome, Start, StoredHarness};
use crate::{Plan, Services, Settings};

/// A harness with a score. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Node {
    pub id: u64,
    pub harness: Arc<Harness>,
    pub score: f64,
    /// The score with the sign that makes more better. Selection compares this.
    pub fitness: f64,
    pub metrics: BTreeMap<String, f64>,
    /// Edits since the initial harness.
    pub depth: u64,
}

pub struct Search {
    pub goal: String,
    pub settings: Settings,
    pub services: Services,
    seed: u64,
    /// The budgets that the run has had. There is at least one, and none is below an earlier one.
    budgets: Vec<u64>,
    /// The candidates that the journal held at the start.
    stored: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The place in `budgets`.
    leg: usize,
    taken: u64,
    last_id: u64,
    committed: u64,
    proposals: u64,
    events: u64,
    leaders: u64,
    /// New unusable replies in a row.
    unusable: u64,
    /// New replies that were cut short or empty.
    cut_short: u64,
    /// The first valid candidate with each hash. It is never iterated.
    seen: HashMap<String, u64>,
    initial_score: f64,
    best: Option<Node>,
}

/// A value that timing decided.
#[derive(Serialize, Deserialize)]
struct Memory(Value);

impl Entry for Memory {
    const KIND: &'static str = "memory";
}

impl Search {
    pub(crate) fn new(plan: Plan, services: Services) -> Result<Self> {
        let Plan {
            goal,
            initial,
            settings,
            seed,
            mut budgets,
            ..
        } = plan;
        if budgets.is_empty() {
            budgets.push(settings.budget);
        }
        // A budget that was lowered before it was spent never shaped the run.
        for leg in (1..budgets.len()).rev() {
            budgets[leg - 1] = budgets[leg - 1].min(budgets[leg]);
        }
        let journal = &*services.journal;
        let stored = journal.keys(Candidate::KIND)?.len() as u64;
        let budget = budgets[budgets.len() - 1];
        if stored > budget.saturating_add(1) {
            let made = crate::summary(journal)?.proposals;
            if made > budget {
                return Err(Error::input(format!(
                    "the run has made {made} proposals, more than a budget of {budget}"
                ))
                .hint(format!("give a budget of at least {made}")));
            }
        }
        let start = Start {
            method: settings.method.to_string(),
            sha256: initial.sha256(),
            direction: services.evaluator.verifier().manifest().direction,
            untrained: settings.untrained(services.trainer.is_some()),
        };
        let search = Self {
            goal,
            settings,
            services,
            seed,
            budgets,
            stored,
            state: Mutex::default(),
        };
        // Until a proposal is stored, nothing depends on how the search began.
        if stored > 1 {
            search.record("", &start)?;
        } else {
            search.journal().put("", &start)?;
        }
        search
            .journal()
            .put(&start.sha256, &StoredHarness { harness: initial })?;
        Ok(search)
    }

    /// Checks, scores and commits the initial harness.
    pub(crate) async fn root(&self, initial: Arc<Harness>) -> Result<Node> {
        let refuse = |cause: String| {
            Error::input(format!("the initial harness {cause}"))
                .hint("mend it; `coevo eval` shows what each item does")
        };
        if let Some(fault) = self.services.evaluator.check(&initial).await? {
            return Err(refuse(format!("cannot be loaded: {fault}")));
        }
        let items = self.items(Split::Validation);
        if items.is_empty() {
            return Err(Error::input("the validation split is empty")
                .hint("set `data.validation` to 1 or more"));
        }
        self.evaluate_visibly("initial harness", &initial, items)
            .await?;
        let child = self.score(Child::unasked(0, None, initial), items).await?;
        let root = self
            .node(&child)
            .ok_or_else(|| refuse(format!("has no score: {}", child.record.reason)))?;
        lock(&self.state).initial_score = root.score;
        self.commit(&child)?;
        Ok(root)
    }

    pub fn journal(&self) -> &dyn Journal {
        &*self.services.journal
    }

    pub fn manifest(&self) -> &Manifest {
        self.services.evaluator.verifier().manifest()
    }

    pub fn items(&self, split: Split) -> &[Item] {
        self.services.evaluator.verifier().items(split)
    }

    pub fn is_replay(&self) -> bool {
        self.services.evaluator.is_offline()
    }

    /// The random stream for one named draw.
    pub fn rng(&self, label: &str) -> Rng {
        hash::rng(self.seed, &format!("search/{label}"))
    }

    /// Whether there is budget for another pass of the method's loop. Only this call moves on to
    /// an extended budget.
    pub fn more(&self) -> bool {
        let mut state = lock(&self.state);
        while state.taken >= self.budgets[state.leg] && state.leg + 1 < self.budgets.len() {
            state.leg += 1;
        }
        state.taken < self.budgets[state.leg]
    }

    /// The budget that the run had when it first came this far.
    pub fn budget(&self) -> u64 {
        self.budgets[lock(&self.state).leg]
    }

    /// The proposals that [`take`](Self::take) can still give.
    pub fn left(&self) -> u64 {
        self.budget() - lock(&self.state).taken
    }

    /// Spends budget on the ids of up to `count` proposals, each of which must be committed. It
    /// stops the search once the target score is reached.
    pub fn take(&self, count: u64) -> Result<Range<u64>> {
        let count = count.min(self.left());
        let mut state = lock(&self.state);
        if let (Some(target), Some(best)) = (self.settings.target, &state.best)
            && count > 0
            // A target that was lowered since does not undo stored work.
            && state.committed >= self.stored
            && best.fitness >= self.manifest().direction.fitness(target)
        {
            return Err(Error::stopped(format!(
                "the target score of {target} was reached"
            )));
        }
        state.taken += count;
        state.last_id += count;
        Ok(state.last_id + 1 - count..state.last_id + 1)
    }

    /// A child that no model was asked for, ready to be scored. It spends no budget.
    pub fn assemble(&self, parent: &Node, harness: Arc<Harness>) -> Child {
        let mut state = lock(&self.state);
        state.last_id += 1;
        Child::unasked(state.last_id, Some(parent.clone()), harness)
    }

    /// The proposals committed so far.
    pub fn proposals(&self) -> u64 {
        lock(&self.state).proposals
    }

    /// The run's winner so far.
    pub fn best(&self) -> Option<Node> {
        lock(&self.state).best.clone()
    }

    /// `score` on a scale from 0 (worst) to 1. Without a range, the initial score is 0.5, and a
    /// gain as large as that score is 0.75.
    pub fn value(&self, score: f64) -> f64 {
        let manifest = self.manifest();
        if let Some((worst, perfect)) = manifest
            .worst()
            .zip(manifest.perfect())
            .filter(|(a, b)| a != b)
        {
            return ((score - worst) / (perfect - worst)).clamp(0.0, 1.0);
        }
        let initial = lock(&self.state).initial_score;
        let scale = if initial == 0.0 { 1.0 } else { initial.abs() };
        let gain = manifest
            .direction
            .fitness((score - initial) / scale)
            .clamp(-1e15, 1e15);
        0.5 + 0.5 * gain / (1.0 + gain.abs())
    }

    /// The node of a valid child, even if it is a duplicate.
    pub fn node(&self, child: &Child) -> Option<Node> {
        let record = &child.record;
        let score = record
            .validation
            .or(record.train)
            .filter(|_| record.outcome.is_valid())?;
        Some(Node {
            id: record.id,
            harness: child.harness.clone()?,
            score,
            fitness: self.manifest().direction.fitness(score),
            metrics: record.metrics.clone(),
            depth: child.parent.as_ref().map_or(0, |parent| parent.depth + 1),
        })
    }

    /// Stores `child`, and gives its node if it is valid and new. A strictly better validation
    /// score makes it the run's best.
    pub fn commit(&self, child: &Child) -> Result<Option<Node>> {
        let mut record = child.record.clone();
        let node = self.node(child);
        if let (Some(sha256), Some(_)) = (&record.sha256, &node) {
            let first = *lock(&self.state)
                .seen
                .entry(sha256.clone())
                .or_insert(record.id);
            if first != record.id {
                (record.outcome, record.reason) =
                    (Outcome::Duplicate, format!("the same as candidate {first}"));
            }
        }

        let key = record.id.to_string();
        let stored = self.journal().get::<Candidate>(&key)?;
        match &stored {
            Some(stored) => {
                record.spend = stored.spend.clone();
                if *stored != record {
                    return Err(diverged(Candidate::KIND, &key));
                }
            }
            None => {
                if let (Some(sha256), Some(harness)) = (&record.sha256, &child.harness) {
                    self.journal().put(
                        sha256,
                        &StoredHarness {
                            harness: (**harness).clone(),
                        },
                    )?;
                }
                record.spend = self.services.gateway.spend();
                self.journal().put(&key, &record)?;
            }
        }
        let mut state = lock(&self.state);
        state.committed += 1;
        state.proposals += u64::from(record.role.is_some());
        drop(state);

        if let Some(node) = node.as_ref().filter(|_| record.validation.is_some())
            && self.best().is_none_or(|best| node.fitness > best.fitness)
        {
            self.crown(node)?;
        }
        self.services.progress.bar(
            "proposals",
            self.proposals(),
            self.budgets[self.budgets.len() - 1],
        );
        if stored.is_none() && record.role.is_some() {
            self.watch_replies(child)?;
        }
        Ok(node.filter(|_| record.outcome == Outcome::Scored))
    }

    /// Warns of replies that are cut short, and ends a run that gets nothing of use. Stored replies
    /// do not count, so such a run can be resumed.
    fn watch_replies(&self, child: &Child) -> Result<()> {
        let Candidate {
            outcome, reason, ..
        } = &child.record;
        let reply = child
            .turns
            .last()
            .map(|turn| format!("{}{}", turn.prefill, turn.text))
            .unwrap_or_default();
        let mut state = lock(&self.state);
        if *outcome == Outcome::Truncated
            || (*outcome == Outcome::Malformed && reply.trim().is_empty())
        {
            state.cut_short += 1;
            if [1, 5, 25].contains(&state.cut_short) {
                self.services.progress.warn(&format!(
                    "replies that were empty or cut at the token limit: {}. Raise `max_tokens` (under \
                     `[search.prompt]` or the model), or turn the model's reasoning mode off with `thinking = false`",
                    state.cut_short
                ));
            }
        }
        state.unusable = if outcome.is_unusable() {
            state.unusable + 1
        } else {
            0
        };
        if state.unusable < self.settings.max_unusable {
            return Ok(());
        }
        let (count, reply) = (state.unusable, text::printable(&text::cut(&reply, 1500)));
        let reason = text::printable(reason);
        Err(Error::outage(format!("{count} replies in a row were unusable. In the last, {reason}:\n\n{reply}"))
            .hint("try a stronger policy, a higher `max_tokens`, or a simpler `search.edit`: `rewrite` or `block`"))
    }

    /// Makes `node`, whose score must be from the validation split, the run's best.
    pub fn crown(&self, node: &Node) -> Result<()> {
        let mut state = lock(&self.state);
        let best = Best {
            id: node.id,
            after: state.proposals,
            sha256: node.harness.sha256(),
            validation: node.score,
            metrics: node.metrics.clone(),
        };
        self.record(&state.leaders.to_string(), &best)?;
        state.leaders += 1;
        state.best = Some(node.clone());
        let initial = state.initial_score;
        self.services.progress.status(&format!(
            "validation {initial:.4} -> {:.4} (candidate {})",
            node.score, node.id
        ));
        Ok(())
    }

    /// Stores an [`Event`]. Events are numbered, so call this at a barrier.
    pub fn note(&self, kind: &str, data: impl Serialize) -> Result<()> {
        let mut state = lock(&self.state);
        let event = Event {
            after: state.proposals,
            kind: kind.into(),
            data: json!(data),
        };
        self.record(&state.events.to_string(), &event)?;
        state.events += 1;
        Ok(())
    }

    /// What [`remember`](Self::remember) stored under `key` in an earlier execution.
    pub fn recall<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let stored = self.journal().get::<Memory>(key)?;
        stored
            .map(|memory| serde_json::from_value(memory.0).map_err(|_| diverged(Memory::KIND, key)))
            .transpose()
    }

    /// Stores what timing decided, such as which worker finished first, before it is acted on.
    pub fn remember(&self, key: &str, value: impl Serialize) -> Result<()> {
        self.journal().put(key, &Memory(json!(value)))
    }

    /// Stores `entry`, or checks that it is the one already stored.
    fn record<E: Entry + PartialEq>(&self, key: &str, entry: &E) -> Result<()> {
        match self.journal().get::<E>(key)? {
            None => self.journal().put(key, entry),
            Some(stored) if stored == *entry => Ok(()),
            Some(_) => Err(diverged(E::KIND, key)),
        }
    }

    /// Whether this execution has come as far as the journal had.
    pub(crate) fn has_caught_up(&self) -> bool {
        lock(&self.state).committed >= self.stored
    }

    pub(crate) fn end(&self, stop: Option<Error>) -> Result<()> {
        if !self.has_caught_up() {
            let error = diverged(Candidate::KIND, &lock(&self.state).committed.to_string());
            return Err(stop.map_or(error.clone(), |stop| error.context(stop.cause)));
        }
        let after = self.proposals();
        self.services.progress.bar("proposals", after, after);
        // A replay stops where the journal does, and that is not why the run stopped.
        if self.is_replay()
            && self
                .journal()
                .get::<Ending>("")?
                .is_some_and(|ending| ending.after == after)
        {
            return Ok(());
        }
        self.journal().put(
            "",
            &Ending {
                after,
                stopped: stop.map(|stop| stop.cause),
            },
        )
    }
}

pub(crate) fn diverged(kind: &str, key: &str) -> Error {
    let entry = format!("{kind} {key}");
    Error::input(format!("the search no longer follows its journal: the stored {} differs", entry.trim_end()))
        .hint("resume with the settings, task files and version of coevo that began the run, or start a new run")
}
