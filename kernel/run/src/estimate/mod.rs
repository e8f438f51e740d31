//! What a run will cost, in calls, tokens and dollars. No model is called and no guest is run.
//!
//! The search counts its item runs and its conversations. `tokens` gives each a size, and this
//! module prices them and says what was assumed.

mod tokens;

use std::collections::BTreeMap;

use coevo_core::Result;
use coevo_core::service::model::ModelSettings;
use coevo_core::service::sandbox::Backend;
use coevo_search::estimate::{self as search, HarnessCalls, Purpose, Range};
use coevo_verifiers::Loaded;
use serde::Serialize;

use self::tokens::Requests;
use crate::Task;
use crate::task::{is_local, is_tinker};

/// Prices are for this many tokens.
const PRICED_TOKENS: f64 = 1e6;

/// `estimate` in the JSON of `--dry-run`, whose keys are public.
#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    #[serde(flatten)]
    pub total: Bill,
    pub roles: BTreeMap<String, Bill>,
    /// What is assumed, what is missing, and which cap may end the run, in lines for a person.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Bill {
    pub calls: Counts,
    /// Input and output tokens, and those that a server trains on.
    pub tokens: Counts,
    /// Null without prices.
    pub dollars: Option<Range>,
}

/// A range of whole numbers.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Counts {
    pub low: u64,
    pub high: u64,
}

impl From<Range> for Counts {
    fn from(range: Range) -> Self {
        Self {
            low: range.low.floor() as u64,
            high: range.high.ceil() as u64,
        }
    }
}

impl Bill {
    fn new(requests: Requests, dollars: Option<Range>) -> Self {
        Self {
            calls: requests.calls.into(),
            tokens: (requests.input_tokens + requests.output_tokens + requests.trained_tokens)
                .into(),
            dollars,
        }
    }
}

/// What scoring one item asks of each role's models.
pub(crate) struct ItemCost {
    calls: HarnessCalls,
    roles: BTreeMap<String, Requests>,
}

impl ItemCost {
    pub fn of(task: &Task, loaded: &Loaded) -> Result<Self> {
        let read = match task.file.sandbox.kind {
            Backend::Wasm => HarnessCalls::read,
            Backend::Native => HarnessCalls::read_native,
        };
        let calls = read(&task.snapshot.harness, task.file.limits.calls);
        let mut roles = BTreeMap::<String, Requests>::new();
        if task.scoring_roles(loaded).is_empty() {
            return Ok(Self { calls, roles });
        }
        let input_bytes = loaded.mean_input_bytes()?;
        for role in &task.file.grants.models {
            let requests = tokens::of_harness(task, role, calls, input_bytes);
            roles.insert(role.clone(), requests);
        }
        for role in loaded.roles() {
            let requests = tokens::of_judge(task, role, calls, input_bytes);
            roles.entry(role.into()).or_default().add(requests);
        }
        Ok(Self { calls, roles })
    }
}

impl Estimate {
    pub(crate) fn new(task: &Task, item: &ItemCost, work: &search::Estimate) -> Self {
        let mut by_role = BTreeMap::<&str, Requests>::new();
        for (role, requests) in &item.roles {
            by_role.insert(role, requests.times(work.item_runs));
        }
        let is_on_server = task.trainable_policy().is_some_and(|it| is_tinker(&it));
        let is_trained_on_server = task.file.search.is_trained(is_on_server);
        for conversations in &work.conversations {
            // A local policy's scores are not part of the spend.
            if conversations.purpose == Purpose::Weighing && !is_on_server {
                continue;
            }
            let mut requests = tokens::of_conversations(task, work, conversations);
            if is_trained_on_server && conversations.role == "policy" {
                requests = requests.trained();
            }
            by_role.entry(conversations.role).or_default().add(requests);
        }
        by_role.retain(|_, requests| requests.calls.high > 0.0);

        let mut all = Requests::default();
        let mut roles = BTreeMap::new();
        let mut unpriced = Vec::new();
        for (role, requests) in by_role {
            let models = task.models(role);
            let lacks_prices = |model: &ModelSettings| model.prices.is_none() && !is_local(model);
            let mut dollars = None;
            if models.iter().any(lacks_prices) {
                unpriced.push(role);
            } else {
                dollars = price(&models, requests);
            }
            all.add(requests);
            roles.insert(role.to_owned(), Bill::new(requests, dollars));
        }
        let priced: Vec<_> = roles.values().filter_map(|bill| bill.dollars).collect();
        let is_priced = unpriced.is_empty() && !priced.is_empty();
        let total = Bill::new(all, is_priced.then(|| priced.into_iter().sum()));

        let mut notes = assumptions(task, item);
        if is_trained_on_server {
            let note =
                "High also has the server train once on all that the policy reads and writes.";
            notes.push(note.into());
        }
        if !is_priced {
            notes.push(how_to_get_dollars(&unpriced));
        }
        if is_trained_on_server && unpriced.contains(&"policy") {
            notes.push("The policy's prices also need `train`, for its trained tokens.".into());
        }
        notes.extend(cap_warnings(task, &total));
        Self {
            total,
            roles,
            notes,
        }
    }
}

/// From the cheapest of `models` to the dearest, if any has prices. One without them is free.
fn price(models: &[ModelSettings], requests: Requests) -> Option<Range> {
    if models.iter().all(|model| model.prices.is_none()) {
        return None;
    }
    let of_model = |model: &ModelSettings| {
        let Some(prices) = model.prices else {
            return Range::default();
        };
        requests.input_tokens * Range::exactly(prices.input / PRICED_TOKENS)
            + requests.output_tokens * Range::exactly(prices.output / PRICED_TOKENS)
            + requests.trained_tokens * Range::exactly(prices.train.unwrap_or(0.0) / PRICED_TOKENS)
    };
    let widest = |a: Range, b: Range| Range::new(a.low.min(b.low), a.high.max(b.high));
    models.iter().map(of_model).reduce(widest)
}

fn assumptions(task: &Task, item: &ItemCost) -> Vec<String> {
    let mut notes = vec![
        "Low: no edit needs a repair or a new call on an item. High: each gets every turn and a \
         full score."
            .into(),
        "Both spend the whole budget, with no cache. A perfect score can end a run sooner.".into(),
    ];
    if task.file.grants.models.is_empty() {
        return notes;
    }
    let limits = &task.file.limits;
    if item.calls.is_bounded {
        let most = tokens::most_calls(item.calls);
        let plural = if most == 1.0 { "" } else { "s" };
        notes.push(format!(
            "It assumes that edits keep to {most} call{plural} for an item, although \
             `limits.calls` allows {}.",
            limits.calls
        ));
    } else {
        notes.push(format!(
            "The harness's source shows no bound below `limits.calls`, so high has {} calls for \
             an item.",
            limits.calls
        ));
    }
    notes
}

/// `unpriced` are the roles with a remote model that has no prices.
fn how_to_get_dollars(unpriced: &[&str]) -> String {
    const PRICES: &str = "`prices = { input = 0.5, output = 2.0 }` (dollars for a million tokens)";
    if unpriced.is_empty() {
        return format!("Local models are free. A remote one needs {PRICES}.");
    }
    let roles = unpriced.join("` and `models.");
    format!("To see dollars, give `models.{roles}` {PRICES}.")
}

fn cap_warnings(task: &Task, total: &Bill) -> Vec<String> {
    let caps = task.file.caps;
    let tokens = Range::new(total.tokens.low as f64, total.tokens.high as f64);
    let mut warnings = Vec::new();
    for (name, cap, spend) in [
        ("dollars", caps.dollars, total.dollars),
        ("tokens", caps.tokens.map(|cap| cap as f64), Some(tokens)),
    ] {
        if let (Some(cap), Some(spend)) = (cap, spend)
            && cap < spend.high
        {
            let verb = if cap < spend.low { "will" } else { "may" };
            warnings.push(format!("`caps.{name} = {cap}` {verb} end the run sooner."));
        }
    }
    if let Some(cap) = caps.seconds {
        warnings.push(format!("`caps.seconds = {cap}` may end the run sooner."));
    }
    warnings
}
