//! The search: methods, and the parts that they share. Internal to coevo.
//!
//! # Resume is re-execution
//!
//! [`run`] always starts from the top. Replies, verdicts and training steps that the journal holds
//! are answered from it, so a method keeps plain state in memory and has no checkpoint code. In
//! return, a method must be a pure function of the seed and the replies:
//!
//! - Draw from [`Search::rng`], with a label that names the draw. Read no clock, and iterate no
//!   `HashMap`. Pass whatever timing decides through [`Search::recall`] and [`Search::remember`].
//! - Number candidates with [`Search::take`] before their work starts, and commit them in order.
//! - Loop on [`Search::more`]. Inside the loop, `take` stops at the budget that the run had when it
//!   first came there, so an extended run repeats its old course before it goes on.
//!
//! # Writing a method
//!
//! A method is a module of [`methods`] with a settings table in [`Settings`]. The least is:
//!
//! ```text
//! while search.more() {
//!     let mut orders = Vec::new();
//!     for id in search.take(search.settings.batch)? {
//!         let view = search.view(&parent, &id.to_string()).await?; // what the policy may see
//!         orders.push(search.order(id, &view)?);                   // the rendered prompt
//!     }
//!     for child in search.propose(orders).await? {                 // ask, apply, repair, score
//!         if let Some(node) = search.commit(&child)? { /* a new, valid harness */ }
//!     }
//! }
//! ```
//!
//! | Need | Part |
//! |---|---|
//! | More in the prompt | [`prompt::View`]'s `context` and `directive`, or an own template through [`prompt::render`] |
//! | Another role, an adapter, more repairs, a donor | The fields of [`propose::Order`] |
//! | No barrier, or other items, such as a shard | [`Search::view_on`], [`Search::draft`], [`Search::score`] |
//! | Another reward, gate or label | Change `child.record` before the commit; [`propose::Child::reject`] |
//! | A reply that is no edit | [`Search::ask`] |
//! | A harness that no model wrote, or another winner | [`Search::assemble`], [`Search::crown`] |
//! | Training, and choosing by log-probability | [`training::Policy`] |
//! | Something for the viewer | [`record::Candidate::details`], [`Search::note`] |
//! | Stopping early | Return `Error::stopped` |
//!
//! A [`Node`] holds no verdicts, and the search keeps only a hash for each candidate, so memory
//! follows the method's population and not the budget.

mod built_in;
pub mod edit;
pub mod methods;
mod opening;
pub mod prompt;
pub mod propose;
pub mod record;
mod search;
mod settings;
mod speech;
mod summary;
#[cfg(test)]
mod tests;
pub mod training;

use std::sync::Arc;

use coevo_core::evaluate::Evaluator;
use coevo_core::gateway::Gateway;
use coevo_core::recipe::{Prompts, Revisions};
use coevo_core::service::journal::Journal;
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::Trainer;
use coevo_core::service::verifier::Split;
use coevo_core::{Error, ErrorKind, Harness, Result};

pub use opening::interval;
pub use search::{Node, Search};
pub use settings::{Method, Settings};
pub use summary::{Standing, Summary, Training, summary};

#[derive(Clone)]
pub struct Services {
    pub gateway: Arc<Gateway>,
    pub evaluator: Arc<Evaluator>,
    pub journal: Arc<dyn Journal>,
    /// Unset for a remote policy or an ensemble.
    pub trainer: Option<Arc<dyn Trainer>>,
    pub progress: Arc<dyn Progress>,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub goal: String,
    pub initial: Harness,
    pub settings: Settings,
    pub seed: u64,
    /// Every budget that the run has had, oldest first. When empty, `settings.budget` is the only one.
    pub budgets: Vec<u64>,
    pub prompts: Prompts,
    pub revisions: Revisions,
    pub local_sampling: LocalSampling,
}

/// The newest revision of the code that turns a reply into an edit.
pub const EDIT_PARSER_REVISION: u32 = 1;

/// How a local model samples where its own settings are silent.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct LocalSampling {
    pub temperature: f64,
    pub top_p: f64,
    pub max_tokens: u32,
}

impl Default for LocalSampling {
    fn default() -> Self {
        Self {
            temperature: 0.8,
            top_p: 0.95,
            max_tokens: 1536,
        }
    }
}

/// Every built-in text that the search sends to a model, by name.
pub fn prompts() -> Prompts {
    Prompts::new(built_in::PROMPTS)
}

/// A search that has not begun, unless the method cannot work on this task. It calls no model and runs no guest.
pub fn admit(plan: Plan, services: Services) -> Result<Search> {
    plan.settings.validate(&plan.initial)?;
    let initial = plan.initial.clone();
    let search = Search::new(plan, services)?;
    methods::admit(&search, &initial).map(|()| search)
}

/// Runs, resumes or replays a search, and then opens the test split.
pub async fn run(plan: Plan, services: Services) -> Result<()> {
    let initial = Arc::new(plan.initial.clone());
    let search = admit(plan, services)?;
    let gateway = &search.services.gateway;

    let root = match until_stopped(search.root(initial).await)? {
        Ok(root) => root,
        Err(stop) => return search.end(Some(stop)),
    };
    let count = |split| search.items(split).len() as f64;
    gateway.reserve(2.0 * count(Split::Test) / count(Split::Validation))?;
    let searched = until_stopped(methods::run(&search, root.clone()).await)?;

    gateway.drain().await;
    gateway.release_reserve();
    let opened = until_stopped(search.open_test(&root).await)?;
    search.end(searched.and(opened).err())
}

/// Sets a clean stop apart from a failure.
fn until_stopped<T>(result: Result<T>) -> Result<Result<T>> {
    match result {
        Err(error) if error.kind != ErrorKind::Stopped => Err(error),
        result => Ok(result),
    }
}

/// The stored harness with this hash.
pub fn harness(journal: &dyn Journal, sha256: &str) -> Result<Harness> {
    let source = journal.get::<record::StoredHarness>(sha256)?;
    source.map(|source| source.harness).ok_or_else(|| {
        Error::input(format!("the run holds no harness with the hash `{sha256}`"))
            .hint("take the hash from the run's `result.json`")
    })
}
