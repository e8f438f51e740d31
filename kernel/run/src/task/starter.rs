//! The files of a new task: a copy of a template, or a first harness for a file of data.

use std::path::{Path, PathBuf};

use coevo_core::service::progress::Silent;
use coevo_core::service::verifier::Split;
use coevo_core::{Error, Harness, Result, text};
use coevo_verifiers::{Example, Known, Loaded, ReplyForm, Survey};
use serde_json::json;
use toml::{Table, Value};

use super::{DataOptions, Snapshot, Task, absolute, templates};
use crate::DEFAULT_SEED;
use crate::recipe::Defaults;

/// The token limit of a first harness's reply: the least, and the most.
const REPLY_TOKENS: usize = 256;
const MOST_REPLY_TOKENS: usize = 8192;

/// What `task.toml` says beside a setting.
const REMARKS: [(&str, &str); 8] = [
    ("inputs", "the only fields that the harness sees"),
    (
        "conversation",
        "its last message is taken out to be the answer",
    ),
    ("skip_unanswered", "some records have no answer"),
    ("columns", "the file has no header"),
    ("types", "or 3.10 would be read as 3.1"),
    ("stratify", "each split has the same shares of the labels"),
    (
        "kind",
        "exact, number, choice, f1, json, set, judge or script",
    ),
    (
        "alternatives",
        "whether any one value of a list is a right answer",
    ),
];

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

/// A task around a file of data, which is known to load.
pub struct Starter {
    pub survey: Survey,
    /// Set where shares of the data would make a run too dear.
    pub splits: Option<SplitSizes>,
    /// A training or validation item.
    pub example: Option<Example>,
    data: PathBuf,
}

impl Starter {
    /// Guesses the task in the file `data`.
    pub fn new(data: &Path, known: &Known) -> Result<Self> {
        let mut starter = Self {
            survey: coevo_verifiers::survey(data, known)?,
            splits: None,
            example: None,
            data: absolute(data)?,
        };
        let loaded = starter.load()?;
        // Repeats are left out of the splits.
        let splits = loaded.manifest().splits.values();
        starter.splits = SplitSizes::bounded(splits.map(|split| split.count).sum());
        // Smaller splits have other items, and no test item may be shown.
        let loaded = if starter.splits.is_some() {
            starter.load()?
        } else {
            loaded
        };
        let mut items = loaded
            .items(Split::Train)
            .iter()
            .chain(loaded.items(Split::Validation));
        if let Some(item) = items.next() {
            starter.example = loaded.example(item)?;
        }
        Ok(starter)
    }

    fn load(&self) -> Result<Loaded> {
        let snapshot = Snapshot {
            settings: self.settings(&self.data)?,
            harness: self.harness(),
            ..Snapshot::default()
        };
        let task = Task::new(snapshot, &[], &Defaults::current())?;
        task.load(DataOptions::split(DEFAULT_SEED), &Silent)
    }

    /// Writes the task. It names its data by a relative path, so that the two can move together.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let mut files = self.harness();
        files.write(folder)?;
        let data_folder = absolute(self.data.parent().unwrap_or(&self.data))?;
        let relative = pathdiff::diff_paths(&data_folder, absolute(folder)?).unwrap_or(data_folder);
        let path = relative.join(self.data.file_name().unwrap_or_default());
        files
            .files
            .insert("task.toml".into(), self.settings(&path)?);
        files.write(folder)
    }

    /// The text of `task.toml`, with `path` for the data.
    fn settings(&self, path: &Path) -> Result<String> {
        let [(_, data), (_, verifier)] = guessed_settings(&self.survey)?;
        Ok(format!(
            include_str!("../../starter/task.toml.in"),
            goal = Value::from(goal(&self.survey)),
            path = Value::from(&*path.to_string_lossy()),
            data = lines(&data),
            splits = self
                .splits
                .map_or(SHARED_SPLITS.into(), SplitSizes::to_toml),
            verifier = lines(&verifier),
        ))
    }

    fn harness(&self) -> Harness {
        let survey = &self.survey;
        let mut instruction = format!("Reply with {}.", wanted_reply(&survey.reply));
        // JSON's strings are also Python's.
        let source = match &survey.chat_input {
            Some(field) => include_str!("../../starter/chat.py")
                .replace("\"<field>\"", &json!(field).to_string()),
            None => {
                instruction = format!("{} {instruction}", goal(survey));
                include_str!("../../starter/harness.py").into()
            }
        };
        // Even in Chinese, a token has about two bytes.
        let tokens = survey
            .longest_answer
            .div_ceil(2)
            .next_multiple_of(REPLY_TOKENS);
        let tokens = tokens.clamp(REPLY_TOKENS, MOST_REPLY_TOKENS);
        let source = source
            .replace(
                &format!("max_tokens={REPLY_TOKENS}"),
                &format!("max_tokens={tokens}"),
            )
            .replacen("\"<instruction>\"", &json!(instruction).to_string(), 1);
        Harness::single("harness.py", source)
    }
}

/// `settings` as lines of TOML.
fn lines(settings: &Table) -> String {
    let line = |(key, value): (&String, &Value)| match REMARKS.iter().find(|(it, _)| it == key) {
        Some((_, remark)) => format!("{key} = {value}  # {remark}"),
        None => format!("{key} = {value}"),
    };
    settings.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// The keys of `[data]` and of `[verifier]` that `survey` sets, each table after its name.
pub(super) fn guessed_settings(survey: &Survey) -> Result<[(&'static str, Table); 2]> {
    let data = Table::try_from(&survey.data)
        .map_err(|e| Error::outage(format!("cannot write the settings: {e}")))?;
    let mut verifier = Table::new();
    verifier.insert("kind".into(), survey.verifier.kind.as_str().into());
    if let Some(alternatives) = survey.verifier.alternatives {
        verifier.insert("alternatives".into(), alternatives.into());
    }
    Ok([("data", data), ("verifier", verifier)])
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

pub(super) fn goal(survey: &Survey) -> String {
    if survey.chat_input.is_some() {
        return "Give the assistant's next message in the conversation.".into();
    }
    let inputs = in_a_sentence(&survey.data.inputs);
    let mut answer = in_a_sentence(survey.answer());
    if ["correct", "expected", "gold", "ideal"].contains(&answer.as_str()) {
        answer += " answer";
    }
    format!("Given {inputs}, give the {answer}.")
}

/// As in `a, b and c`.
fn in_a_sentence(names: &[String]) -> String {
    match names {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}

fn wanted_reply(form: &ReplyForm) -> String {
    // A label may hold a comma itself.
    let list = |labels: &[String]| {
        let has_commas = labels.iter().any(|label| label.contains(','));
        labels.join(if has_commas { "; " } else { ", " })
    };
    match form {
        ReplyForm::Label(labels) => format!("one of: {}", list(labels)),
        ReplyForm::Position { field, first } => {
            let mark = if first.parse::<u8>().is_ok() {
                "number"
            } else {
                "letter"
            };
            format!("the {mark} of the right one of {field}, where the first is {first}")
        }
        ReplyForm::Option(field) => format!("the text of the right one of {field}"),
        ReplyForm::Labels(labels) if labels.is_empty() => "a JSON list of all that apply".into(),
        ReplyForm::Labels(labels) => format!("a JSON list of all that apply, of: {}", list(labels)),
        ReplyForm::Object(keys) => format!("a JSON object, with the keys: {}", list(keys)),
        ReplyForm::List => "a JSON list and nothing else".into(),
        ReplyForm::Number => "a number".into(),
        ReplyForm::Text => "the answer and nothing else".into(),
    }
}
