//! The verifier: the only holder of data and answers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::abi::Status;
use crate::dispatch::Event;
use crate::json::Json;
use crate::unanswered::Unanswered;
use crate::usage::ItemUsage;
use crate::{Harness, Result};

#[async_trait]
pub trait Verifier: Send + Sync {
    fn manifest(&self) -> &Manifest;

    /// The items of a split, in their fixed order.
    fn items(&self, split: Split) -> &[Item];

    /// Why `harness` cannot be loaded, if it cannot. No model is called.
    async fn check(&self, harness: &Arc<Harness>) -> Result<Option<String>>;

    /// Runs `harness` on one item in a fresh sandbox, and scores what it returned.
    async fn verify(&self, harness: &Arc<Harness>, item: &Item) -> Result<Verdict>;

    /// Is given the initial harness's first verdict, before any other harness is scored.
    fn set_initial(&self, _verdict: &Verdict) {}

    /// Makes a scored `verdict` comparable with that one, or else fails it.
    fn score_like_initial(&self, _verdict: &mut Verdict) {}

    /// What a policy may see of `item`: nothing of a test item, never the answer of a validation
    /// item, and no more than the task's feedback level allows.
    fn show(&self, item: &Item) -> Result<Shown>;

    /// The items of `split` that a file lists, in the format of `data.train`.
    fn listed(&self, split: Split, file: &std::path::Path) -> Result<Vec<Item>>;

    /// The task's [`Aggregate`] of each of `samples`, which list indices into `items`. There is one
    /// of `verdicts` for each item, and each has a score.
    async fn aggregate(
        &self,
        items: &[Item],
        verdicts: &[Verdict],
        samples: &[Vec<usize>],
    ) -> Result<Aggregates>;

    /// Whether the aggregate of `items`, which are a part of a split, can tell which of two
    /// harnesses is better. Macro-F1 cannot, where they hold next to none of the rare labels.
    fn can_compare_on(&self, items: &[Item]) -> Result<bool>;

    /// The score on `split` of always giving the commonest answer, where that has a meaning.
    async fn baseline(&self, split: Split) -> Result<Option<f64>>;
}

/// `verifier.aggregate`: how the scores of items become that of a harness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Aggregate {
    #[default]
    Mean,
    /// The mean of each label's F1.
    MacroF1,
    /// `aggregate` of `verifier.py`.
    Script,
}

impl Aggregate {
    fn is_mean(&self) -> bool {
        *self == Self::Mean
    }
}

/// What [`Verifier::aggregate`] gives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Aggregates {
    /// One for each sample, which is unset where the aggregate is not defined on it.
    pub scores: Vec<Option<f64>>,
    /// Why the first of those has none.
    pub fault: Option<String>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Split {
    #[default]
    Train,
    Validation,
    Test,
}

impl Split {
    pub const ALL: [Self; 3] = [Self::Train, Self::Validation, Self::Test];
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A handle to an item. It holds nothing of the item's content.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Item {
    pub split: Split,
    /// The item's position in its split.
    pub index: usize,
    /// The record's own id, or its number in the file. It is for people, and no guest sees it.
    pub id: String,
    /// A hash of the content. Items with one hash get one verdict, whatever their split.
    /// It covers hidden fields, so nothing that a guest or a policy sees may depend on it.
    pub hash: String,
    /// Names the item wherever a guest or a policy could notice: in seeds and in prompts. It covers
    /// no hidden field, except in runs with seeding revision 1, where it is the hash.
    #[serde(default)]
    pub label: String,
    /// The value of the task's domain field.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// Under `data.repeats`, how many earlier items of the split are of the same record.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repeat: usize,
    /// The index of the split's first item of the same group or record, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster: Option<usize>,
}

fn is_zero(number: &usize) -> bool {
    *number == 0
}

/// `search.feedback`: what the policy sees of training items.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Feedback {
    /// The item's label, right or wrong, and the output's hash.
    Hashes,
    /// Also inputs, calls, outputs and the scorer's remarks.
    #[default]
    Traces,
    /// Also the answer.
    Answers,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shown {
    /// The fields that the guest saw.
    pub input: Option<Value>,
    pub answer: Option<Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    #[default]
    Maximize,
    Minimize,
}

impl Direction {
    /// `score` with the sign that makes more better.
    pub fn fitness(self, score: f64) -> f64 {
        match self {
            Self::Maximize => score,
            Self::Minimize => -score,
        }
    }
}

/// What a verifier says of itself. It goes into the run's receipt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub kind: String,
    pub direction: Direction,
    /// The lowest and the highest score.
    pub range: Option<(f64, f64)>,
    #[serde(skip_serializing_if = "Aggregate::is_mean")]
    pub aggregate: Aggregate,
    pub splits: BTreeMap<Split, SplitManifest>,
    /// Hashes of the data and the task's scripts, by file name.
    pub files: BTreeMap<String, String>,
    /// Whether the same harness and replies always earn the same verdict. Native guests and timed
    /// scores cannot promise that.
    pub reproducible: bool,
    /// Whether tests share a process with the code under test, which could then forge its score.
    pub shared_process: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SplitManifest {
    /// Its items, with every repeat.
    pub count: usize,
    pub sha256: String,
    /// How many items each record gives, if that is more than one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeats: Option<usize>,
}

impl SplitManifest {
    pub fn records(&self) -> usize {
        self.count / self.repeats.unwrap_or(1).max(1)
    }
}

impl Manifest {
    /// The score of a failed item, where the task has a range.
    pub fn worst(&self) -> Option<f64> {
        let (low, high) = self.range?;
        Some(match self.direction {
            Direction::Maximize => low,
            Direction::Minimize => high,
        })
    }

    /// The score of a right answer, where the task has a range.
    pub fn perfect(&self) -> Option<f64> {
        let (low, high) = self.range?;
        Some(match self.direction {
            Direction::Maximize => high,
            Direction::Minimize => low,
        })
    }
}

/// What one harness did on one item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Verdict {
    pub status: Status,
    /// Finite. A failed item has the worst score of the range, or none where there is no range.
    pub score: Option<f64>,
    pub output: Json,
    /// Why the item failed, or the scorer's remarks. A built-in scorer never puts the answer here.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub feedback: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, f64>,
    /// Named texts from the scorer, such as a drawing.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub artifacts: BTreeMap<String, String>,
    /// The guest's host calls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trace: Vec<Event>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stdout: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub stderr: String,
    pub fuel: u64,
    /// Unset in a verdict from a release that did not measure it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<ItemUsage>,
    /// The judge's requests that got no answer.
    #[serde(skip_serializing_if = "Unanswered::is_empty")]
    pub unjudged: Unanswered,
    /// Whether the tests shared a process with the code under test.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shared_process: bool,
    /// Whether no harness can be scored on the item, so that none was run.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skipped: bool,
}

impl Verdict {
    /// Whether the harness ran, and did not end `ok`.
    pub fn is_failure(&self) -> bool {
        self.status != Status::Ok && !self.skipped
    }

    /// The harness's and the judge's requests that got no answer.
    pub fn unanswered(&self) -> Unanswered {
        let mut all = self.usage.unwrap_or_default().unanswered;
        all.add(self.unjudged);
        all
    }
}

impl Default for Verdict {
    fn default() -> Self {
        Self {
            status: Status::Ok,
            score: None,
            output: Json::default(),
            feedback: String::new(),
            metrics: BTreeMap::new(),
            artifacts: BTreeMap::new(),
            trace: Vec::new(),
            stdout: String::new(),
            stderr: String::new(),
            fuel: 0,
            usage: None,
            unjudged: Unanswered::default(),
            shared_process: false,
            skipped: false,
        }
    }
}
