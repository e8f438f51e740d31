//! How much work a search will be, counted before it begins: runs of a harness on an item, and
//! requests to the models that propose.
//!
//! Both counts are of a search that spends its whole budget. In the low one, each proposal takes
//! one reply and no new harness needs a new call. In the high one, each takes every turn that it
//! may, and is scored in full.

mod harness;
mod range;

use coevo_core::Result;
use coevo_core::service::verifier::Split;

pub use self::harness::HarnessCalls;
pub use self::range::Range;
use crate::search::Search;
use crate::{Plan, Screen, Services};

/// About the size of the built-in wording of a prompt, an agent's tools included.
const WORDING_BYTES: usize = 3000;

/// What a whole run does.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    /// Runs of a harness on an item that is new to it.
    pub item_runs: Range,
    pub conversations: Vec<Conversations>,
    /// The size of a first prompt with the initial harness in it.
    pub prompt_bytes: Range,
    /// The size of the initial harness's files in a prompt.
    pub program_bytes: f64,
}

/// Conversations of one kind with one role's model.
#[derive(Clone, Debug)]
pub struct Conversations {
    pub role: &'static str,
    pub purpose: Purpose,
    pub count: Range,
    /// The most replies in each. There is at least one.
    pub most_turns: f64,
    /// The most harnesses that a prompt shows beside the one that it is about.
    pub other_programs: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// The replies are an edit and its repairs.
    Edit,
    /// The replies are an agent's turns.
    Agent,
    /// The reply is prose. A local policy's has at most this many tokens.
    Advice { local_tokens: u32 },
    /// There is no reply. The policy's trainer scores one option of a choice.
    Weighing,
}

/// Counts the work of `plan`, and refuses it as [`admit`](crate::admit) does. It calls no model
/// and runs no guest. A `trainable` policy is one local or Tinker model.
pub fn estimate(plan: Plan, services: &Services, trainable: bool) -> Result<Estimate> {
    let initial = plan.initial.clone();
    let environment_bytes = plan.environment.len();
    let search = crate::prepare(plan, services)?;
    let counter = Counter {
        search: &search,
        trainable,
    };
    let mut work = Work::default();
    if search.settings.budget > 0 {
        work = search.settings.chosen().work(&counter)?;
    }

    // With one problem, the test split stays closed unless the score depends on the seed.
    let test = services.evaluator.verifier().items(Split::Test).len() as f64;
    let least_test = if counter.has_one_problem() { 0.0 } else { test };
    let initial_runs = Range::exactly(counter.validation());
    let test_runs = Range::new(least_test, 2.0 * test);

    let files = search.shown_files(&initial).files;
    let program_bytes = files.iter().map(|file| file.text.len()).sum();
    Ok(Estimate {
        item_runs: initial_runs + work.item_runs + test_runs,
        conversations: work.conversations,
        prompt_bytes: prompt_bytes(&search, environment_bytes, program_bytes),
        program_bytes: program_bytes as f64,
    })
}

/// From a prompt with no cases and no history, to one that fills the room for both.
fn prompt_bytes(search: &Search, environment_bytes: usize, program_bytes: usize) -> Range {
    let prompt = &search.settings.prompt;
    let mut fixed = search.goal.len() + program_bytes;
    if prompt.environment {
        fixed += environment_bytes;
    }
    let own_templates = [&prompt.system, &prompt.edit].into_iter().flatten();
    let wording = WORDING_BYTES + own_templates.map(String::len).sum::<usize>();
    let room = prompt.bytes as f64 + prompt.history_bytes as f64;
    // A task's own template may show none of the fixed parts.
    let least = if prompt.edit.is_some() { 0 } else { fixed };
    Range::new(least as f64, (fixed + wording) as f64 + room)
}

/// What a method does between the scoring of the initial harness and the test.
#[derive(Default)]
pub(crate) struct Work {
    pub item_runs: Range,
    pub conversations: Vec<Conversations>,
}

/// Counts the parts that methods share.
pub(crate) struct Counter<'a> {
    pub search: &'a Search,
    /// Whether the policy is one local or Tinker model.
    pub trainable: bool,
}

impl Counter<'_> {
    pub fn budget(&self) -> f64 {
        self.search.settings.budget as f64
    }

    pub fn train(&self) -> f64 {
        self.search.train().len() as f64
    }

    pub fn validation(&self) -> f64 {
        self.search.validation().len() as f64
    }

    /// Whether the one training item may be the validation item, whose verdict is known.
    fn has_one_problem(&self) -> bool {
        self.train() <= 1.0 && self.validation() == 1.0
    }

    /// The runs of the initial harness on `count` training items.
    pub fn first_feedback(&self, count: f64) -> f64 {
        if self.has_one_problem() {
            return 0.0;
        }
        count.min(self.train())
    }

    /// The item runs that give feedback to up to `views` prompts, about up to `parents` harnesses.
    pub fn feedback(&self, views: f64, parents: f64) -> Range {
        let settings = &self.search.settings;
        let items = self.train().min(settings.prompt.items as f64);
        let mut least = items;
        // A screened search stops running a parent once it has found a prompt's cases.
        if settings.screen(self.trainable, self.search.validation().len()) != Screen::None {
            least = items.min(settings.check_items.max(settings.prompt.cases) as f64);
        }
        let most = f64::min(views * items, parents * self.train());
        Range::new(self.first_feedback(least), most)
    }

    /// The training items on which a new harness is checked.
    pub fn check_items(&self) -> f64 {
        self.train().min(self.search.settings.check_items as f64)
    }

    /// The most item runs that go into one draft that gets `crash_repairs`.
    pub fn drafting(&self, crash_repairs: f64) -> f64 {
        let settings = &self.search.settings;
        // A parent has verdicts on the items of the check, unless it was run on no item.
        let of_parent = if settings.prompt.items == 0 { 1.0 } else { 0.0 };
        if !settings.has_agent() {
            return (of_parent + 1.0 + crash_repairs) * self.check_items();
        }
        // A trial runs both the parent and the draft.
        let trial = 2.0 * self.train().min(settings.prompt.items.max(1) as f64);
        (of_parent + 1.0) * self.check_items() + settings.agent_limits().trials as f64 * trial
    }

    /// The most item runs that go into one draft, under `search.repairs`.
    pub fn usual_drafting(&self) -> f64 {
        self.drafting(self.search.settings.repairs.into())
    }

    /// `count` edits by `role`, with the task's proposer.
    pub fn edits(&self, role: &'static str, count: Range) -> Conversations {
        let settings = &self.search.settings;
        let mut edits = Conversations {
            role,
            purpose: Purpose::Edit,
            count,
            most_turns: 1.0 + 2.0 * f64::from(settings.repairs),
            other_programs: 0.0,
        };
        if settings.has_agent() {
            edits.purpose = Purpose::Agent;
            edits.most_turns = settings.agent_limits().turns as f64;
        }
        edits
    }

    /// `count` questions to the policy, which may show a second harness.
    pub fn advice(&self, count: Range, local_tokens: u32) -> Conversations {
        Conversations {
            role: crate::search::POLICY,
            purpose: Purpose::Advice { local_tokens },
            count,
            most_turns: 1.0,
            other_programs: 1.0,
        }
    }

    /// Up to so many `options` that a trainable policy weighs. Any other weighs none.
    pub fn weighing(&self, options: f64) -> Conversations {
        let count = Range::up_to(if self.trainable { options } else { 0.0 });
        Conversations {
            purpose: Purpose::Weighing,
            ..self.advice(count, 0)
        }
    }

    /// A search in which the policy makes each edit, and each result may be validated. It has up to
    /// `views` prompts with feedback, about up to `parents` harnesses.
    pub fn plain_search(&self, views: f64, parents: f64) -> Work {
        let budget = self.budget();
        let scoring = Range::up_to(budget * (self.usual_drafting() + self.validation()));
        Work {
            item_runs: self.feedback(views, parents) + scoring,
            conversations: vec![self.edits(crate::search::POLICY, Range::exactly(budget))],
        }
    }
}
