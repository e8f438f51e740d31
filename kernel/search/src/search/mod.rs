//! [`Search`], which is all that a method is handed.
//!
//! Its services are private to this module and the ones inside it. None of their functions gives
//! out a service or a test item, so the compiler keeps every method from the test split.

pub mod agent;
mod attempt;
mod budget;
mod candidates;
mod cases;
mod check;
mod history;
mod items;
mod merit;
mod models;
mod propose;
mod race;
mod records;
mod repair;
mod scope;
mod score;
mod screen;
mod shared;
mod steering;
mod trace;
mod training;
mod unusable;
mod view;

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use coevo_core::hash::{self, Rng};
use coevo_core::recipe::Revisions;
use coevo_core::service::journal::{Entry, Journal};
use coevo_core::service::verifier::{Direction, Manifest, Split};
use coevo_core::usage::MeanUsage;
use coevo_core::{Error, Harness, Limits, Result, lock};

use self::attempt::Attempt;
pub use self::candidates::{Child, INVALID_REWARD};
pub use self::cases::{ItemResult, OUTPUT_SHARE};
pub use self::history::Past;
pub use self::items::Item;
pub use self::merit::Merit;
pub use self::models::{AdviceRequest, POLICY, Refusal};
pub use self::propose::EditRequest;
pub use self::race::{Bar, FIRST_BLOCK};
pub use self::records::diverged;
pub use self::scope::{Attempts, Scope};
pub use self::screen::{LEAST_TRAINING_ITEMS, Rival};
pub use self::shared::Shared;
pub use self::training::{Policy, Rollout, TRAINER_KINDS, centred, numbered_options};
use crate::edit::Editable;
use crate::record::Candidate;
use crate::templates::Templates;
use crate::{LocalSampling, Plan, Screen, Services, Settings, Steering};

/// How the label of each of a search's draws and requests begins.
const LABEL_PREFIX: &str = "search/";

/// A harness with a score. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Node {
    /// The id of its candidate.
    pub id: u64,
    pub harness: Arc<Harness>,
    pub score: f64,
    /// See [`Merit::fitness`]. Selection compares this.
    pub fitness: f64,
    /// Whether its score is worked out from only a part of the validation split.
    pub is_estimate: bool,
    pub metrics: BTreeMap<String, f64>,
    /// On the items that gave its score.
    pub usage: Option<MeanUsage>,
    /// Edits since the initial harness.
    pub depth: u64,
    /// The edit that made it.
    pub attempt: Arc<Attempt>,
}

pub struct Search {
    pub goal: String,
    pub settings: Settings,
    /// The revisions that the run began with. A method keeps to the behaviour of its own.
    pub revisions: Revisions,
    pub templates: Templates,

    services: Services,
    seed: u64,
    /// The screening that applies to this run.
    screen: Screen,
    local_sampling: LocalSampling,
    /// The variables that any of the run's templates reads. The dear ones are made only for that.
    used_variables: HashSet<String>,
    limits: Limits,
    editable: Editable,
    steering: Steering,
    train: Arc<[Item]>,
    validation: Arc<[Item]>,
    /// How many candidates the journal held when this execution began.
    stored_candidates: u64,
    /// The index of its task, if it is one of the searches of a training run.
    task: Option<usize>,
    shared: Arc<Shared>,
    state: Mutex<State>,
}

/// What this execution has done so far, whether it was new or came from the journal.
#[derive(Default)]
struct State {
    last_id: u64,
    committed: u64,
    events: u64,
    /// How often a candidate has taken the lead.
    leaders: u64,
    /// The latest candidates, oldest first.
    attempts: VecDeque<Arc<Attempt>>,
    /// How many of the user's hints, and of the user's harnesses, have taken effect.
    hints: usize,
    added: usize,
    /// The id of the first valid candidate with each hash. It is never iterated.
    first_with_hash: HashMap<String, u64>,
    /// The hashes of the candidates that have a validation score. It is never iterated.
    validated: HashSet<String>,
    initial_score: f64,
    initial_usage: Option<MeanUsage>,
    best: Option<Node>,
}

impl Search {
    /// The only search of a run.
    pub(crate) fn new(plan: Plan, services: Services) -> Result<Self> {
        let shared = Shared::new(&plan, &*services.journal)?;
        Self::sharing(shared, None, plan, services)
    }

    /// The search on the task with this `index` in a training run.
    pub(crate) fn among(
        index: usize,
        shared: &Arc<Shared>,
        plan: Plan,
        services: Services,
    ) -> Result<Self> {
        Self::sharing(shared.clone(), Some(index), plan, services)
    }

    fn sharing(
        shared: Arc<Shared>,
        task: Option<usize>,
        plan: Plan,
        services: Services,
    ) -> Result<Self> {
        let journal = &*services.journal;
        let shows_environment = plan.settings.prompt.environment;
        let environment = if shows_environment {
            plan.environment.as_str()
        } else {
            ""
        };
        let validation = Item::all(&services, Split::Validation);
        let is_trainable = services.trainer.is_some();
        let search = Self {
            screen: plan.settings.screen(is_trainable, validation.len()),
            editable: Editable::new(plan.settings.editable.as_deref())?,
            used_variables: view::used_variables(&plan.settings, &plan.prompts),
            limits: plan.limits,
            steering: plan.steering,
            goal: plan.goal,
            settings: plan.settings,
            revisions: plan.revisions,
            templates: Templates::new(plan.prompts, environment),
            seed: plan.seed,
            local_sampling: plan.local_sampling,
            train: Item::all(&services, Split::Train),
            validation,
            stored_candidates: journal.keys(Candidate::KIND)?.len() as u64,
            task,
            shared,
            state: Mutex::default(),
            services,
        };
        search.check_budget_covers_journal()?;
        search.record_start(plan.initial)?;
        tracing::info!(
            method = %search.settings.method,
            revision = search.revisions.method,
            budget = lock(&search.shared.budget).newest(),
            stored_candidates = search.stored_candidates,
            offline = search.is_offline(),
            "the search is ready"
        );
        Ok(search)
    }

    /// Refuses a budget below what the run has already spent.
    fn check_budget_covers_journal(&self) -> Result<()> {
        let budget = lock(&self.shared.budget).newest();
        // Counting proposals reads every candidate, so do it only if there could be too many.
        if self.stored_candidates.saturating_sub(1) <= budget {
            return Ok(());
        }
        let made = crate::summary(self.journal())?.proposals;
        if made <= budget {
            return Ok(());
        }
        Err(Error::input(format!(
            "the run has made {made} proposals, more than a budget of {budget}"
        ))
        .hint(format!("give a budget of at least {made}")))
    }

    fn journal(&self) -> &dyn Journal {
        &*self.services.journal
    }

    fn manifest(&self) -> &Manifest {
        self.services.evaluator.verifier().manifest()
    }

    /// Whether the search only retraces its journal, as in a replay, and stops where that ends.
    pub fn is_offline(&self) -> bool {
        self.services.evaluator.is_offline()
    }

    /// The random stream for one named draw.
    pub fn rng(&self, label: &str) -> Rng {
        hash::rng(self.seed, &self.whole_label(label))
    }

    /// `label` as the run knows it, apart from those of guests and of other tasks.
    fn whole_label(&self, label: &str) -> String {
        match self.task {
            Some(index) => format!("{LABEL_PREFIX}task/{index}/{label}"),
            None => format!("{LABEL_PREFIX}{label}"),
        }
    }

    /// Warns the user. A search that only retraces its journal has done so before.
    pub fn warn(&self, text: &str) {
        if !self.is_offline() {
            self.services.progress.warn(text);
        }
    }

    /// Whether there is budget for another pass of the method's loop. Only this call moves on to
    /// an extended budget.
    pub fn has_budget(&self) -> bool {
        !self.has_found_perfect() && lock(&self.shared.budget).advance()
    }

    /// How many ids [`take_ids`](Self::take_ids) can still give.
    pub fn budget_left(&self) -> u64 {
        if self.has_found_perfect() {
            return 0;
        }
        lock(&self.shared.budget).left()
    }

    /// Whether the search is over because its best score is perfect. It goes on where it can
    /// still train the policy or lower the cost.
    fn has_found_perfect(&self) -> bool {
        self.settings.stop_at_perfect
            && self.settings.cost_weight == 0.0
            && !self.is_trained()
            && self.best().is_some_and(|best| self.is_perfect(best.score))
    }

    /// Whether a perfect score leaves some of the budget unspent.
    pub(crate) fn ends_on_perfect(&self) -> bool {
        self.has_found_perfect() && self.proposals() < lock(&self.shared.budget).newest()
    }

    /// Whether the method trains the policy in this run.
    pub fn is_trained(&self) -> bool {
        self.settings.is_trained(self.policy_is_trainable())
    }

    /// Whether drafts race on validation items in this run.
    pub fn races(&self) -> bool {
        self.screen == Screen::Race
    }

    /// The budget that the run began with.
    pub fn first_budget(&self) -> u64 {
        lock(&self.shared.budget).first()
    }

    /// Spends budget on the ids of up to `count` proposals, each of which must be committed. It
    /// stops the search once the target score is reached.
    pub fn take_ids(&self, count: u64) -> Result<Range<u64>> {
        let count = count.min(self.budget_left());
        if count > 0 {
            self.stop_at_target()?;
            self.take_hints()?;
        }
        lock(&self.shared.budget).spend(count);
        Ok(self.next_ids(count))
    }

    fn next_ids(&self, count: u64) -> Range<u64> {
        let mut state = lock(&self.state);
        let first = state.last_id + 1;
        state.last_id += count;
        first..first + count
    }

    pub(crate) fn stop_at_target(&self) -> Result<()> {
        // A target that was lowered since the run began does not undo stored work.
        if let Some(target) = self.settings.target
            && self.has_caught_up()
            && let Some(best) = self.best()
            && self.fitness(best.score) >= self.fitness(target)
        {
            return Err(Error::stopped(format!(
                "the target score of {target} was reached"
            )));
        }
        Ok(())
    }

    /// The proposals that the run has committed so far.
    pub fn proposals(&self) -> u64 {
        self.shared.proposals.load(Ordering::SeqCst)
    }

    /// The run's winner so far.
    pub fn best(&self) -> Option<Node> {
        lock(&self.state).best.clone()
    }

    pub fn direction(&self) -> Direction {
        self.manifest().direction
    }

    /// `score` with the sign that makes more better.
    pub fn fitness(&self, score: f64) -> f64 {
        self.direction().fitness(score)
    }

    /// The best possible score, where the task has a range.
    pub fn perfect_score(&self) -> Option<f64> {
        self.manifest().perfect()
    }

    /// Whether `score`, which may be a rounded mean, is the best possible.
    pub fn is_perfect(&self, score: f64) -> bool {
        const ROUNDING: f64 = 1e-12;
        let reaches = |perfect: f64| self.fitness(perfect - score) <= ROUNDING * perfect.abs();
        self.perfect_score().is_some_and(reaches)
    }

    /// The nearest score to `score` that the task's range allows.
    fn within_range(&self, score: f64) -> f64 {
        match self.manifest().range {
            Some((low, high)) => score.min(high).max(low),
            None => score,
        }
    }
}
