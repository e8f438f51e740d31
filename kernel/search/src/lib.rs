//! The search: methods, and the parts that they share. Internal to coevo.
//!
//! [`run`] scores the initial harness, hands a `Search` to the chosen method, and opens the test
//! split when the method has ended. [`train`] has one policy learn from the searches of many tasks.
//! [`summary`] reads the results from the journal.
//!
//! | Module | Job |
//! |---|---|
//! | `methods` | The `SearchMethod` trait, the list of methods, and a module for each |
//! | `search` | All that a method can reach: the budget, models, items, candidates and training |
//! | `edit`, `reply` | Reading a model's reply: as an edit, or as labelled lines |
//! | `prompt`, `templates`, `excerpt` | What a policy may see, in words that fit a prompt |
//! | `cost` | Which of two harnesses is cheaper |
//! | `many_tasks` | A training run: one search for each task, in sections of one journal |
//! | `record`, `summary`, `curve` | What the journal holds, and the results that follow from it |
//! | `estimate` | The item runs and requests of a search, counted before it begins |
//! | `test_split` | The only code that reads test items |
//!
//! # Resume is re-execution
//!
//! [`run`] always starts from the top. Replies, verdicts and training steps that the journal holds
//! are answered from it, so a method keeps plain state in memory and has no checkpoint code. In
//! return, a method must be a pure function of the plan and the replies:
//!
//! - Draw from `Search::rng`, with a label that names the draw. Read no clock, and iterate no
//!   `HashMap`. Pass whatever timing decides through `Search::recall` and `Search::remember`.
//! - Number candidates with `Search::take_ids` before their work starts, and commit them in order.
//! - Finish the work that may be missing from the journal before you commit anything that follows
//!   it. A replay stops at the first missing reply, and must have met every candidate by then.
//! - Loop on `Search::has_budget`. Inside the loop, `take_ids` stops at the budget that the run had
//!   when it first came there, so an extended run repeats its old course before it goes on.
//! - Begin each pass of that loop with `Search::take_added`, which gives the user's harnesses.
//! - Take every text for a model from `Search::templates`, never from a string literal.
//!
//! # Adding a method
//!
//! 1. Write a module under `methods`. Its `Settings` type is its table in `task.toml`, and
//!    implements `SearchMethod`. Only `plan` and `run` are required; see `methods/best_of_n.rs`.
//!    Implement `work` too, for the estimate, unless each proposal is one edit.
//! 2. Add one line to the list in `methods/mod.rs`.
//! 3. Add it to `SEARCHES` in `tests/mod.rs`, which kills, resumes, extends and replays it, and
//!    give it a page under `docs/methods`.
//!
//! | Need | Part |
//! |---|---|
//! | More in the prompt | `View::context` and `View::directive`, or `SearchMethod::prompts` |
//! | A proposer that knows less, such as one shard | `Scope` |
//! | Another role, an adapter, more repairs, a donor, a veto | The fields of `EditRequest` |
//! | No barrier between drafting and screening | `Search::{draft, validate}` |
//! | Other items, such as a shard | `Search::{view_on, gate, score}` |
//! | Another reward, gate or label | Change `Child::record` before the commit; `Child::reject` |
//! | A reply that is no edit | `Search::{ask, ask_for_advice}` |
//! | A harness that no model wrote, or another winner | `Search::{assemble, set_best}` |
//! | Training, and choosing by log-probability | `Policy` |
//! | Something for the viewer | `Child::set_detail`, `Search::record_event` |
//! | Stopping early | Return `Error::stopped` |
//!
//! A `Node` holds no verdicts. The search keeps the latest attempts for its history, and only a
//! hash of the others, so memory follows the method's population and not the budget.
//!
//! A method cannot reach the test split. `Search` lists only training and validation items, its
//! evaluator and journal are private, and it scores only items that it made itself.
//!
//! # Changing a method
//!
//! A stored run must go on as it began, so it keeps its own settings, prompts and revisions.
//!
//! | Change | What to do |
//! |---|---|
//! | A prompt's text, or a value in a `Default` of the settings | Just change it. |
//! | What a setting means while it is unset | Add a revision. |
//! | An error, a candidate's reason, or text in a detail or an event | Just change it. |
//! | A new setting | Give stored runs a value for it; `coevo_run::recipe` says how. |
//! | What a method draws, asks or selects, or what fills its prompts | Add a revision. |
//! | Which harness a reply gives | Raise [`EDIT_PARSER_REVISION`], in the same way. |
//!
//! To add a revision, raise the method's `SearchMethod::revision`, and put the new behaviour behind
//! `search.revisions.method >= NEW`. Keep the old behaviour, and the prompt names and variables
//! that it uses. A change to what all methods share, such as what fills a prompt or what an agent's
//! tools do, raises [`PROMPTING_REVISION`] in the same way.

mod cost;
mod curve;
mod edit;
pub mod estimate;
mod excerpt;
mod many_tasks;
pub mod methods;
mod plan;
pub mod prompt;
pub mod record;
mod reply;
mod search;
mod settings;
mod summary;
mod templates;
mod test_split;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use coevo_core::recipe::Prompts;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::Split;
use coevo_core::{Error, ErrorKind, Harness, Result};

pub use curve::Period;
pub use edit::{EDIT_PARSER_REVISION, Format};
pub use many_tasks::{TrainingTask, task_journal, train};
pub use methods::Method;
pub use plan::{CodingAgent, LocalSampling, Plan, Services, Steering};
pub use settings::{Proposer, Screen, Settings};
pub use summary::{Baseline, Standing, Summary, TaskSummary, Training, summary};

use record::ValidationBaseline;
use search::{Node, Search};

/// The newest revision of what all methods share in making a proposal.
pub const PROMPTING_REVISION: u32 = 2;

/// Every built-in text that the search sends to a model, by name.
pub fn prompts() -> Prompts {
    let settings = Settings::default();
    let mut prompts = Prompts::new(templates::SHARED_PROMPTS);
    prompts = prompts.overlaid(Prompts::new(search::agent::PROMPTS));
    for method in Method::ALL {
        prompts = prompts.overlaid(Prompts::new(settings.of(*method).prompts()));
    }
    prompts
}

/// Refuses a plan that cannot work on this task. It calls no model and runs no guest.
pub fn admit(plan: Plan, services: Services) -> Result<()> {
    prepare(plan, &services).map(drop)
}

/// Runs, resumes or replays a search, and then opens the test split. A search that ends with no
/// usable reply gives an error, after it has stored its results like any other.
pub async fn run(plan: Plan, services: Services) -> Result<()> {
    let initial = Arc::new(plan.initial.clone());
    let search = prepare(plan, &services)?;

    let scored = test_split::reserve::time_scoring(&services, &search, initial).await;
    let root = match scored {
        Ok(root) => root,
        Err(stop) if stop.kind == ErrorKind::Stopped => return search.end(Some(stop), false),
        Err(error) => return Err(error),
    };

    store_baseline(&services).await?;

    let searched = run_method(&search, root.clone()).await;
    let search_stop = early_stop(searched).map_err(|e| on_resume(e, search.has_caught_up()))?;
    search.warn_of_unscored_additions();

    services.gateway.drain().await;
    services.gateway.release_reserve();
    let test_stop = early_stop(test_split::open(&services, &search, &root).await)?;
    let stop = search_stop.or(test_stop);
    let waste = search.waste().filter(|_| stop.is_none());
    search.end(stop, waste.is_some())?;
    waste.map_or(Ok(()), Err)
}

/// Stores what always giving the commonest answer scores on validation, where that has a meaning.
async fn store_baseline(services: &Services) -> Result<()> {
    let journal = &services.journal;
    if services.evaluator.is_offline() || journal.get::<ValidationBaseline>("")?.is_some() {
        return Ok(());
    }
    let verifier = services.evaluator.verifier();
    match verifier.baseline(Split::Validation).await? {
        Some(score) => journal.put("", &ValidationBaseline(score)),
        None => Ok(()),
    }
}

async fn run_method(search: &Search, root: Node) -> Result<()> {
    search.settings.chosen().run(search, root).await?;
    // With no budget left, the method has not looked for the user's harnesses.
    search.take_added().await?;
    // A target that a perfect score reaches is still the reason for the early end.
    if search.ends_on_perfect() {
        search.stop_at_target()?;
    }
    Ok(())
}

/// The stored harness with this hash.
pub fn harness(journal: &dyn Journal, sha256: &str) -> Result<Harness> {
    let stored = journal.get::<record::StoredHarness>(sha256)?;
    stored.map(|stored| stored.harness).ok_or_else(|| {
        Error::input(format!("the run holds no harness with the hash `{sha256}`"))
            .hint("take the hash from the run's `result.json`")
    })
}

/// A search that has not begun, unless the plan or its method refuses the task.
fn prepare(plan: Plan, services: &Services) -> Result<Search> {
    plan.validate()?;
    let initial = plan.initial.clone();
    let search = Search::new(plan, services.clone())?;
    search.settings.chosen().admit(&search, &initial)?;
    Ok(search)
}

/// Why some work stopped early, if it did. Any other error is a failure.
fn early_stop(result: Result<()>) -> Result<Option<Error>> {
    match result {
        Ok(()) => Ok(None),
        Err(stop) if stop.kind == ErrorKind::Stopped => Ok(Some(stop)),
        Err(error) => Err(error),
    }
}

/// A fault in the input is a divergence if the stored run came further, and so did not meet it.
fn on_resume(mut error: Error, has_caught_up: bool) -> Error {
    if error.kind == ErrorKind::Input && !has_caught_up {
        error.kind = ErrorKind::Diverged;
    }
    error
}
