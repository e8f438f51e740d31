//! What a search writes to the journal. These types are a stored format: they only ever gain
//! fields that have defaults.

use std::collections::BTreeMap;
use std::fmt;

use coevo_core::Harness;
use coevo_core::abi::Status;
use coevo_core::evaluate::FailedItems;
use coevo_core::service::journal::Entry;
use coevo_core::service::trainer::Adapter;
use coevo_core::service::verifier::{Direction, Split};
use coevo_core::spend::Spend;
use coevo_core::statistics::Interval;
use coevo_core::usage::MeanUsage;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

macro_rules! entries {
    ($($entry:ty => $kind:literal,)*) => {
        $(impl Entry for $entry {
            const KIND: &'static str = $kind;
        })*
    };
}

entries! {
    Start => "start",
    StoredHarness => "source",
    Candidate => "candidate",
    Best => "best",
    Event => "event",
    Update => "update",
    TestOpening => "opening",
    Ending => "ending",
    AgentTurn => "agent-turn",
    CommandSession => "command-session",
    TaskCount => "task-count",
    ValidationBaseline => "baseline",
}

/// How the search began. Its key is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub method: String,
    /// The initial harness.
    pub sha256: String,
    pub direction: Direction,
    /// `search.cost_weight`.
    pub cost_weight: f64,
    /// Why the policy is not trained, as a sentence. Unset, it is trained.
    pub untrained: Option<String>,
}

/// How many tasks a training run has. Its key is empty, and no other run has one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskCount(pub u64);

/// The validation score of always giving the commonest answer. Its key is empty.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ValidationBaseline(pub f64);

/// A harness. Its key is its hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredHarness {
    pub harness: Harness,
}

/// The initial harness (id 0) or one attempt at a better one, by its id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Candidate {
    pub id: u64,
    pub parent: Option<u64>,
    /// The second parent of a crossover.
    pub donor: Option<u64>,
    /// The role that was asked for the edit. Without one, the candidate spent no budget.
    pub role: Option<String>,
    /// The adapter that wrote it.
    pub adapter: Option<Adapter>,
    /// The keys of its exchanges: the request and then each repair, or each of an agent's turns.
    pub exchanges: Vec<String>,
    /// The key of the exchange in which a model refused a request for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
    pub outcome: Outcome,
    /// Why it is not `scored`. Once the harness has run, this may quote a validation item, and
    /// then no policy may see it.
    pub reason: String,
    /// The status of its first failed item.
    pub status: Option<Status>,
    /// Unset where no item failed, and in runs that did not count them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_items: Option<FailedItems>,
    /// The key of its [`StoredHarness`], where the edit applied.
    pub sha256: Option<String>,
    /// Its score on training items, where the method selects on those.
    pub train: Option<f64>,
    pub validation: Option<f64>,
    pub metrics: BTreeMap<String, f64>,
    /// On the items that gave its score.
    pub usage: Option<MeanUsage>,
    /// What was seen of a candidate that was `dropped`.
    pub screening: Option<Screening>,
    /// What the proposal earned, whether or not a policy was trained on it.
    pub reward: Option<f64>,
    /// The method's own labels, such as an island.
    pub details: Map<String, Value>,
    /// What the run had spent when the candidate was first committed.
    pub spend: Spend,
}

/// How a candidate did beside a rival on some items, which is not a score of its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Screening {
    /// Which split the items are from.
    pub split: Split,
    pub items: u64,
    /// The candidate's score on those items.
    pub score: f64,
    /// The id of the candidate that it was compared with.
    pub rival: u64,
    pub rival_score: f64,
}

/// What became of a candidate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// A new harness with a score.
    #[default]
    Scored,
    /// A harness that the run had already seen. It has that one's score.
    Duplicate,
    /// The edit changes nothing.
    Unchanged,
    /// The model would not take the request.
    Refused,
    /// The reply was cut at its token limit.
    Truncated,
    /// The reply holds no edit.
    Malformed,
    /// A SEARCH text occurs nowhere, or more than once.
    Mismatch,
    /// The edit changes text outside the `EVOLVE-BLOCK` markers.
    OutOfBounds,
    TooLarge,
    /// The result is not Python.
    Syntax,
    /// The sandbox cannot load the result.
    Unloadable,
    /// It failed on every item, or on one where the task has no range.
    Failed,
    /// A rule of the method turned it down.
    Rejected,
    /// It ran on some items, and did not do well enough there to be given a whole score.
    Dropped,
}

impl Outcome {
    /// Whether the candidate is a harness with a score.
    pub fn is_valid(self) -> bool {
        matches!(self, Self::Scored | Self::Duplicate)
    }

    /// Whether its reward says how good the harness is, and is not the penalty for an invalid one.
    pub fn has_merit(self) -> bool {
        self.is_valid() || self == Self::Dropped
    }

    /// Whether the reply itself was of no use, as opposed to the harness that it made.
    pub fn is_unusable(self) -> bool {
        use Outcome::{Malformed, Mismatch, OutOfBounds, Refused, Syntax, TooLarge, Truncated};
        matches!(
            self,
            Refused | Truncated | Malformed | Mismatch | OutOfBounds | TooLarge | Syntax
        )
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What an agent's tools answered to one of its replies. Its key is that of the reply's exchange.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentTurn {
    /// One for each tool call of the reply, in their order. A reply with no call gets one answer.
    pub answers: Vec<String>,
}

/// What a coding agent's program did for one proposal. Its key is the candidate's id, a slash and
/// the parent's hash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandSession {
    /// The whole text of each file that it changed or added.
    pub files: BTreeMap<String, String>,
    /// The end of what it printed on its standard output.
    pub summary: String,
    /// Why it did not end well, if it did not.
    pub fault: Option<String>,
    pub trials: u64,
    /// The keys of its exchanges with the policy.
    pub exchanges: Vec<String>,
}

/// A candidate took the lead. Keys count from 0, and the last entry names the run's winner.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Best {
    pub id: u64,
    /// The proposals made by then.
    pub after: u64,
    pub sha256: String,
    pub validation: f64,
    pub metrics: BTreeMap<String, f64>,
    /// On the validation split.
    pub usage: Option<MeanUsage>,
}

/// Something that a method did. Keys count from 0, and each method's page lists its kinds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// The proposals made by then.
    pub after: u64,
    pub kind: String,
    pub data: Value,
}

impl Event {
    /// The data of those `events` that are of one `kind`.
    pub fn read<T: DeserializeOwned>(events: &[Self], kind: &str) -> Vec<T> {
        events
            .iter()
            .filter(|event| event.kind == kind)
            .filter_map(|event| T::deserialize(&event.data).ok())
            .collect()
    }
}

/// Whether a training step is supervised fine-tuning or reinforcement learning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Sft,
    Rl,
}

/// One training step, taken or skipped. Keys count from 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Update {
    pub phase: Phase,
    /// The proposals made by then.
    pub after: u64,
    /// A hash of everything that the step was given.
    pub sha256: String,
    /// By group, truncated samples included.
    pub rewards: Vec<Vec<f64>>,
    pub advantages: Vec<Vec<f64>>,
    pub groups_without_signal: u64,
    /// Null, like the next two, for a step that was skipped.
    pub loss: Option<f64>,
    pub gradient_norm: Option<f64>,
    pub entropy: Option<f64>,
    pub tokens: u64,
    /// Whether the optimiser was called.
    pub updated: bool,
    /// Whether any weight differs afterwards.
    pub parameters_changed: bool,
    /// The adapter after the step.
    pub adapter: Option<Adapter>,
}

/// The test split was opened. The key is `after`, so that a resumed opening counts once. A
/// second opening after as many proposals adds a slash and `sha256`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestOpening {
    /// The proposals made by then.
    pub after: u64,
    /// The harness that was best then.
    pub sha256: String,
    /// The test score of the initial harness. It is null, like the next two, until the end.
    pub initial: Option<f64>,
    pub best: Option<f64>,
    /// How much better the best harness is. It is positive for an improvement.
    pub gain: Option<Interval>,
    /// Unset in runs that did not store these.
    pub initial_details: Option<TestDetails>,
    pub best_details: Option<TestDetails>,
    /// The test score of always giving the commonest answer.
    pub baseline: Option<f64>,
}

/// What the test split shows of a harness, besides its score.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestDetails {
    pub interval: Option<Interval>,
    pub metrics: BTreeMap<String, f64>,
}

/// How the search last ended. Its key is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    /// The proposals made by then.
    pub after: u64,
    /// Why it ended early.
    pub stopped: Option<String>,
    /// Whether it came to its end without one usable reply.
    pub wasted: bool,
    /// Whether it left budget unspent because its best score is perfect.
    pub perfect: bool,
}
