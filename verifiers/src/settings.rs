//! `[data]` and `[verifier]`, and the rest of a task that verification needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use coevo_core::recipe::Prompts;
use coevo_core::service::sandbox::Backend;
use coevo_core::service::verifier::{Aggregate, Direction, Feedback, Split};
use coevo_core::{Error, Grants, Limits, Result, limits};
use serde::de::{self, DeserializeOwned, Deserializer, Visitor};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use crate::{recipe, value};

/// All that verification needs of a task.
#[derive(Clone, Debug)]
pub struct Task {
    /// Relative paths start here.
    pub folder: PathBuf,
    pub data: DataSettings,
    pub verifier: VerifierSettings,
    /// The task's Python files other than the harness, by name.
    pub scripts: BTreeMap<String, String>,
    pub grants: Grants,
    pub limits: Limits,
    pub feedback: Feedback,
    /// The run's seed.
    pub seed: u64,
    /// Puts every record in the validation split, whatever the split settings say.
    pub whole: bool,
    /// The texts that scorers send to a model. A new run takes [`prompts`](crate::prompts).
    pub prompts: Prompts,
    /// A new run takes the [`scorer_revision`](crate::scorer_revision) of its kind.
    pub scorer_revision: u32,
    /// A new run takes [`SEEDING_REVISION`](crate::SEEDING_REVISION).
    pub seeding_revision: u32,
    /// A new run takes [`READING_REVISION`](crate::READING_REVISION).
    pub reading_revision: u32,
}

impl Default for Task {
    fn default() -> Self {
        Self {
            folder: PathBuf::new(),
            data: DataSettings::default(),
            verifier: VerifierSettings::default(),
            scripts: BTreeMap::new(),
            grants: Grants::default(),
            limits: Limits::default(),
            feedback: Feedback::default(),
            seed: 0,
            whole: false,
            prompts: recipe::prompts(),
            scorer_revision: recipe::FIRST_SCORER_REVISION,
            seeding_revision: recipe::SEEDING_REVISION,
            reading_revision: recipe::READING_REVISION,
        }
    }
}

impl Task {
    /// Whether the task keeps the scorer that its kind had before any correction.
    pub(crate) fn has_first_scorer(&self) -> bool {
        self.scorer_revision == recipe::FIRST_SCORER_REVISION
    }

    pub(crate) fn data_path(&self) -> Option<PathBuf> {
        self.data.path.as_ref().map(|path| self.folder.join(path))
    }

    /// Reads `[verifier.options]` for a kind or format that defines its own.
    ///
    /// In a `script` task they belong to the scripts, and the format gets its defaults.
    pub(crate) fn options<T: DeserializeOwned + Default>(&self) -> Result<T> {
        if self.verifier.kind == "script" {
            return Ok(T::default());
        }
        serde_json::from_value(self.verifier.options.clone().into()).map_err(|e| {
            Error::input(format!("`verifier.options`: {e}")).hint(format!(
                "docs/benchmarks.md lists the options of `{}`",
                self.verifier.kind
            ))
        })
    }
}

/// `[data]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DataSettings {
    pub path: Option<PathBuf>,
    /// `records`, `files` or a benchmark's name. Unset, it is the verifier's benchmark if that is
    /// one, or else `records`.
    pub format: Option<String>,
    /// The only fields that a guest sees.
    pub inputs: Vec<String>,
    pub answer: Option<AnswerFields>,
    /// A field of chat messages, whose last one is taken out to be the answer.
    pub conversation: Option<String>,
    /// Whether records without an answer are left out. Unset, they are refused.
    pub skip_unanswered: Option<bool>,
    /// The names of the columns of a table that has no header.
    pub columns: Option<Vec<String>>,
    /// What some of a table's columns hold. For the others, that follows from their cells.
    pub types: Option<BTreeMap<String, ColumnType>>,
    /// The sheet of a workbook.
    pub sheet: Option<String>,
    /// The field that names a record. Unset, it is `id` where there is one.
    pub id: Option<String>,
    /// The field by which a method may divide the training items.
    pub domain: Option<String>,
    /// `where`: keeps only the records that have one of the accepted values in each of its fields.
    #[serde(rename = "where")]
    pub filter: Option<BTreeMap<String, AcceptedValues>>,
    /// The name of one more input, which lists the distinct answers of the records that are kept.
    pub choices: Option<String>,
    pub train: Option<SplitSource>,
    pub validation: Option<SplitSource>,
    pub test: Option<SplitSource>,
    /// Records that agree in this field are in one split.
    pub group: Option<String>,
    pub stratify: Option<Stratify>,
    /// How often each validation and test record is scored.
    pub repeats: Option<usize>,
    /// Fixes the splits. Unset, they follow the run's seed.
    pub seed: Option<u64>,
}

impl DataSettings {
    pub(crate) fn source(&self, split: Split) -> Option<&SplitSource> {
        match split {
            Split::Train => self.train.as_ref(),
            Split::Validation => self.validation.as_ref(),
            Split::Test => self.test.as_ref(),
        }
    }
}

/// `data.answer`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "`data.answer` is a field's name, or a list of them"
)]
pub enum AnswerFields {
    One(String),
    /// The answer is an object with these fields.
    Several(Vec<String>),
}

impl AnswerFields {
    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Several(names) => names,
        }
    }
}

/// `data.stratify`: what each split has in the same shares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "`data.stratify` is `true` for the answer, or a field's name"
)]
pub enum Stratify {
    ByAnswer(bool),
    ByField(String),
}

/// A value of `data.types`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ColumnType {
    Text,
    Number,
}

/// The values that `data.where` accepts for one field, as trimmed text. They are written as one
/// value or as a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct AcceptedValues(pub BTreeSet<String>);

impl<'de> Deserialize<'de> for AcceptedValues {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = match Value::deserialize(deserializer)? {
            Value::Array(values) => values,
            only => vec![only],
        };
        if written.is_empty() {
            return Err(de::Error::custom(
                "a list in `data.where` is empty, so no record could match it",
            ));
        }
        let mut accepted = BTreeSet::new();
        for scalar in &written {
            if !(scalar.is_string() || scalar.is_number() || scalar.is_boolean()) {
                return Err(de::Error::custom(
                    "a field of `data.where` takes a string, a number, a boolean or a list of \
                     them, and a date needs quotes",
                ));
            }
            accepted.insert(value::text(scalar).trim().to_owned());
        }
        Ok(Self(accepted))
    }
}

/// Where a split's items come from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SplitSource {
    Count(usize),
    /// A file of records, or of ids in `data.path`.
    File(PathBuf),
}

impl Serialize for SplitSource {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => count.serialize(serializer),
            Self::File(path) => path.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for SplitSource {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(SplitSourceVisitor)
    }
}

struct SplitSourceVisitor;

impl Visitor<'_> for SplitSourceVisitor {
    type Value = SplitSource;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a count of items, or the path of a file that lists them")
    }

    fn visit_u64<E: de::Error>(self, count: u64) -> Result<SplitSource, E> {
        Ok(SplitSource::Count(count.try_into().unwrap_or(usize::MAX)))
    }

    fn visit_i64<E: de::Error>(self, count: i64) -> Result<SplitSource, E> {
        match u64::try_from(count) {
            Ok(count) => self.visit_u64(count),
            Err(_) => Err(E::invalid_value(de::Unexpected::Signed(count), &self)),
        }
    }

    /// A count may come in quotes. Any other text is a path.
    fn visit_str<E: de::Error>(self, text: &str) -> Result<SplitSource, E> {
        Ok(match text.trim().parse() {
            Ok(count) => SplitSource::Count(count),
            Err(_) => SplitSource::File(text.into()),
        })
    }
}

/// `[verifier]`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VerifierSettings {
    pub kind: String,
    pub direction: Direction,
    /// The lowest and the highest score.
    pub range: Option<(f64, f64)>,
    /// Unset, it is the mean.
    pub aggregate: Option<Aggregate>,
    /// `exact`, `number` and `choice`: whether an answer that is a list holds several right ones.
    pub alternatives: Option<bool>,
    /// `exact` and `json`: whether letter case is ignored.
    pub ignore_case: bool,
    /// `number`: how far from the answer a right number may be.
    pub tolerance: Option<f64>,
    /// `choice`: the labels. Unset, they are the answers in the data.
    pub labels: Vec<String>,
    /// `judge`: what makes a response right.
    pub rubric: Option<String>,
    /// `script`: whether `score` is told the harness's run time.
    pub timed: bool,
    /// Where scorers, tools and programs under test run. Unset, they follow `sandbox.kind`.
    pub sandbox: Option<Backend>,
    pub limits: ScorerLimits,
    /// Parameters for `verifier.py` and `tools.py`, or a benchmark's own.
    pub options: Map<String, Value>,
}

impl VerifierSettings {
    /// Refuses values that mean nothing, and keys that the kind would ignore.
    pub(crate) fn check(&self) -> Result<()> {
        let has_alternatives = self.alternatives.is_some();
        self.check_key(
            "alternatives",
            has_alternatives,
            &["exact", "number", "choice"],
        )?;
        self.check_key("ignore_case", self.ignore_case, &["exact", "json"])?;
        self.check_key("tolerance", self.tolerance.is_some(), &["number"])?;
        self.check_key("labels", !self.labels.is_empty(), &["choice"])?;
        self.check_key("rubric", self.rubric.is_some(), &["judge"])?;
        self.check_key("timed", self.timed, &["script"])?;
        if let Some((low, high)) = self.range
            && !(low.is_finite() && high.is_finite() && low < high)
        {
            return Err(Error::input(
                "`verifier.range` is not two finite numbers with the lower first",
            )
            .hint("write it as `range = [0, 1]`, or leave it out"));
        }
        if let Some(tolerance) = self.tolerance
            && !(tolerance.is_finite() && tolerance >= 0.0)
        {
            return Err(Error::input("`verifier.tolerance` is not a distance")
                .hint("give a finite number, 0 or more"));
        }
        Ok(())
    }

    /// Refuses a `key` that is set, unless the verifier is one of the `kinds` that read it.
    fn check_key(&self, key: &str, is_set: bool, kinds: &[&str]) -> Result<()> {
        if !is_set || kinds.contains(&self.kind.as_str()) {
            return Ok(());
        }
        Err(Error::input(format!(
            "`verifier.{key}` has no effect on the `{}` verifier",
            self.kind
        ))
        .hint(format!(
            "remove it, or set `verifier.kind` to `{}`",
            kinds.join("` or `")
        )))
    }
}

/// `[verifier.limits]`: the budget for scoring one item. Each kind has its own defaults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ScorerLimits {
    fuel: Option<u64>,
    memory: Option<Size>,
    seconds: Option<Seconds>,
    calls: Option<u64>,
    tokens: Option<u64>,
    output: Option<Size>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
struct Size(#[serde(deserialize_with = "limits::size")] u64);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
struct Seconds(#[serde(deserialize_with = "limits::seconds")] f64);

impl ScorerLimits {
    /// These limits, with `defaults` for those that are not set.
    pub(crate) fn over(&self, defaults: Limits) -> Limits {
        Limits {
            fuel: self.fuel.unwrap_or(defaults.fuel),
            memory: self.memory.map_or(defaults.memory, |size| size.0),
            seconds: self.seconds.map_or(defaults.seconds, |seconds| seconds.0),
            calls: self.calls.unwrap_or(defaults.calls),
            tokens: self.tokens.unwrap_or(defaults.tokens),
            output: self.output.map_or(defaults.output, |size| size.0),
        }
    }
}
