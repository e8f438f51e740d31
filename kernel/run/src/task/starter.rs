//! The files of a new task: a copy of a template, or a first harness for a file of data.

use std::path::Path;

use coevo_core::service::progress::Silent;
use coevo_core::{Error, Harness, Result, text};
use coevo_verifiers::Survey;
use serde_json::json;

use super::{DataOptions, Snapshot, Task, absolute, templates};
use crate::DEFAULT_SEED;
use crate::recipe::Defaults;

/// The most labels to name in a first prompt.
const MOST_LABELS: usize = 40;

/// What `task.toml` says of splits that are shares of the data.
const SHARED_SPLITS: &str = "\
# train = 64         # without counts, each split is a share of the data
# validation = 64
# test = 200";

/// The number of items in each split.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SplitSizes {
    pub train: usize,
    pub validation: usize,
    pub test: usize,
}

impl SplitSizes {
    /// Any candidate may be scored on every validation item, so that split sets a run's cost.
    const MOST: Self = Self {
        train: 400,
        validation: 200,
        test: 400,
    };

    /// The sizes for `records` distinct records, unless their usual shares are small enough.
    pub(super) fn bounded(records: usize) -> Option<Self> {
        let quarter = records / 4;
        (quarter > Self::MOST.validation).then(|| Self {
            test: quarter.min(Self::MOST.test),
            ..Self::MOST
        })
    }

    fn to_toml(self) -> String {
        let Self {
            train,
            validation,
            test,
        } = self;
        format!(
            "train = {train}\n\
             validation = {validation}     # any candidate may be scored on all of these\n\
             test = {test}"
        )
    }
}

/// The sizes to give the splits of the file `data`, if shares of it would make a run too dear.
pub fn bounded_splits(data: &Path, survey: &Survey) -> Option<SplitSizes> {
    SplitSizes::bounded(survey.records)?;
    // Repeats are left out of the splits. Data that cannot be loaded yet is taken to have none.
    SplitSizes::bounded(distinct_records(data, survey).unwrap_or(survey.records))
}

fn distinct_records(data: &Path, survey: &Survey) -> Result<usize> {
    let mut files = from_data(data, survey, None)?;
    let snapshot = Snapshot {
        settings: files.files.remove("task.toml").unwrap_or_default(),
        harness: files,
        ..Snapshot::default()
    };
    let task = Task::new(snapshot, &[], &Defaults::current())?;
    let loaded = task.load(DataOptions::split(DEFAULT_SEED), &Silent)?;
    let splits = loaded.manifest().splits.values();
    Ok(splits.map(|split| split.count).sum())
}

pub fn from_template(name: &str) -> Result<Harness> {
    let mut files = templates::files(name).ok_or_else(|| {
        Error::input(format!("there is no template `{name}`"))
            .hint(text::suggest(name, templates::names()))
    })?;
    if name == "rust" {
        files.files.extend(coevo_sandbox::rust_sdk_files());
    }
    Ok(files)
}

/// A task for the file `data`, whose fields and verifier `survey` has guessed. Without
/// `splits`, each split is a share of the file.
pub fn from_data(data: &Path, survey: &Survey, splits: Option<SplitSizes>) -> Result<Harness> {
    let Survey {
        inputs,
        answer,
        kind,
        ..
    } = survey;
    let goal = goal(inputs, answer);
    let instruction = format!("{goal} Reply with {}.", wanted_reply(survey));
    let values = [
        ("goal", json!(goal)),
        ("inputs", json!(inputs)),
        ("answer", json!(answer)),
        ("kind", json!(kind)),
        ("instruction", json!(instruction)),
        ("path", json!(absolute(data)?.to_string_lossy())),
    ];
    let fill = |template: &str| {
        let mut text = template.to_owned();
        for (name, value) in &values {
            // JSON's strings and lists are also Python's and TOML's.
            text = text.replace(&format!("\"<{name}>\""), &value.to_string());
        }
        text
    };
    let mut files = Harness::single("harness.py", fill(include_str!("../../starter/harness.py")));
    let splits = splits.map_or(SHARED_SPLITS.into(), SplitSizes::to_toml);
    let template = include_str!("../../starter/task.toml").replace("\"<splits>\"", &splits);
    let settings = fill(&template);
    files.files.insert("task.toml".into(), settings);
    Ok(files)
}

pub(super) fn goal(inputs: &[String], answer: &str) -> String {
    format!("Given {}, give the {answer}.", inputs.join(" and "))
}

fn wanted_reply(survey: &Survey) -> String {
    if (1..=MOST_LABELS).contains(&survey.labels.len()) {
        return format!("one of: {}", survey.labels.join(", "));
    }
    match survey.kind.as_str() {
        "number" => "a number".into(),
        "choice" => "the letter of the right choice".into(),
        _ => "the answer and nothing else".into(),
    }
}
