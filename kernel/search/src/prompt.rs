//! `[search.prompt]`, and the variables of a prompt: what a policy may see of a harness.

use std::collections::BTreeMap;

use coevo_core::abi::Status;
use coevo_core::service::verifier::Direction;
use coevo_core::{Error, Result};
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::edit::Format;
use crate::search::{Item, Node, Past, Scope};
use crate::settings::{Proposer, Table};

/// `[search.prompt]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// A template for the system message.
    pub system: Option<String>,
    /// A template for the request for an edit.
    pub edit: Option<String>,
    /// A template for the start of the edit. With `append`, the block so far goes before it.
    pub prefill: Option<String>,
    /// A template that makes the edit from the policy's `reply`. With it, the prefill is no part of
    /// the edit, and no block goes before it.
    pub wrap: Option<String>,
    pub stop: Vec<String>,
    /// A regular expression that a `block` or `append` edit's new text must match.
    pub pattern: Option<String>,
    /// The token limit of an edit.
    pub max_tokens: Option<u32>,
    /// Training items on which a parent is run for feedback.
    pub items: usize,
    /// How many of those are shown, worst first.
    pub cases: usize,
    /// The room for the cases together.
    pub bytes: usize,
    /// The room for earlier attempts. With 0, a prompt has no history.
    pub history_bytes: usize,
    /// Whether prompts begin with what a harness can use.
    pub environment: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            system: None,
            edit: None,
            prefill: None,
            wrap: None,
            stop: Vec::new(),
            pattern: None,
            max_tokens: None,
            items: 16,
            cases: 4,
            bytes: 16_000,
            history_bytes: 8_000,
            environment: true,
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<()> {
        let table = Table("search.prompt");
        table.require("max_tokens", self.max_tokens != Some(0), "at least 1")?;
        let stops_have_text = self.stop.iter().all(|stop| !stop.is_empty());
        table.require("stop", stops_have_text, "free of empty strings")?;
        table.require_template("system", &self.system, &[])?;
        table.require_template("edit", &self.edit, &[])?;
        table.require_template("prefill", &self.prefill, &[])?;
        table.require_template("wrap", &self.wrap, &["reply"])?;
        self.compiled_pattern()?;
        Ok(())
    }

    pub(crate) fn compiled_pattern(&self) -> Result<Option<Regex>> {
        let compiled = self.pattern.as_deref().map(Regex::new).transpose();
        compiled.map_err(|error| {
            Error::input(format!(
                "`search.prompt.pattern` is not a regular expression: {error}"
            ))
            .hint("mend or remove it")
        })
    }
}

/// A harness as a policy may see it. Its fields are the variables of every template.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct View {
    pub goal: String,
    /// Null where the method hides it.
    pub score: Option<f64>,
    /// Whether the score is worked out from only some of the held-out items.
    pub is_estimate: bool,
    /// How many unseen items gave the score. Null if it is from the items that are shown.
    pub held_out_items: Option<usize>,
    pub direction: Direction,
    pub metrics: BTreeMap<String, f64>,
    pub files: Vec<File>,
    /// The paths of the read-only files for which there was no room.
    pub unshown_files: Vec<String>,
    /// `search.editable`.
    pub editable: Option<Vec<String>>,
    pub format: Format,
    pub proposer: Proposer,
    /// Whether `EVOLVE-BLOCK` markers bound the edit.
    pub bounded: bool,
    /// The text of the block that a `block` or `append` edit changes.
    pub block: String,
    /// Training items, worst first.
    pub cases: Vec<Case>,
    /// The cases that are not `correct`.
    pub failures: Vec<Case>,
    /// The best results beside the cases, where the method asks for them.
    pub passes: Vec<Case>,
    /// What the edit must do.
    pub directive: Option<String>,
    /// How this proposal is to differ from the others of its batch.
    pub stance: String,
    /// Earlier attempts, the best score, and how much of its limits the harness uses.
    pub history: String,
    /// The edit that made the harness, and its effect.
    pub change: String,
    /// Whatever else the method has to say, such as other harnesses to learn from.
    pub context: String,
    /// Variables of a method's own templates.
    #[serde(flatten)]
    pub extra: Map<String, Value>,
    #[serde(skip)]
    pub node: Node,
    /// The index of `block` among the harness's blocks.
    #[serde(skip)]
    pub block_index: usize,
    #[serde(skip)]
    pub scope: Scope,
    /// The training items that the harness was run on, worst first.
    #[serde(skip)]
    pub ranked: Vec<Item>,
    #[serde(skip)]
    pub past: Past,
}

impl View {
    /// Adds a variable for a method's own templates.
    pub fn set(&mut self, name: &str, value: impl Serialize) {
        self.extra.insert(name.into(), json!(value));
    }

    /// Replaces the cases, and the failures among them.
    pub fn set_cases(&mut self, cases: Vec<Case>) {
        self.failures = cases.iter().filter(|case| !case.correct).cloned().collect();
        self.cases = cases;
    }
}

/// The variables that a task's own templates may use. The others are for built-in prompts.
pub(crate) const VARIABLES: [&str; 15] = [
    "environment",
    "history",
    "change",
    "goal",
    "score",
    "direction",
    "metrics",
    "files",
    "format",
    "bounded",
    "block",
    "cases",
    "failures",
    "directive",
    "context",
];

/// A file of a harness, as a prompt shows it.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct File {
    pub path: String,
    pub text: String,
    /// A code fence that `text` cannot close.
    pub fence: String,
    pub read_only: bool,
}

impl File {
    pub fn new(path: &str, text: &str) -> Self {
        let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
        Self {
            path: path.into(),
            text: text.trim_end().into(),
            fence: "`".repeat((longest_run + 1).max(3)),
            read_only: false,
        }
    }
}

/// What a harness did on one item. Whatever the feedback level hides is null or empty.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Case {
    /// The start of the item's label. The item's real hash covers its answer, so it is never shown.
    #[serde(rename = "hash")]
    pub label: String,
    pub status: Status,
    pub score: Option<f64>,
    /// Whether it has the best score of the range or, without a range, any score.
    pub correct: bool,
    pub output_hash: String,
    pub input: Value,
    /// The input as built-in prompts show it: as plain text, and without repeats.
    pub fields: Vec<InputField>,
    pub answer: Value,
    pub output: Value,
    pub feedback: String,
    /// Host calls, standard streams and the scorer's artifacts.
    pub trace: String,
}

/// One field of an item's input.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct InputField {
    pub name: String,
    /// A string as it is, and any other value as JSON.
    pub text: String,
}

impl InputField {
    /// The fields of `input`. An input that is no object is one field without a name.
    pub fn all(input: &Value) -> Vec<Self> {
        let field = |name: &str, value: &Value| Self {
            name: name.into(),
            text: value.as_str().map_or_else(|| value.to_string(), Into::into),
        };
        match input {
            Value::Null => Vec::new(),
            Value::Object(fields) => fields.iter().map(|(name, v)| field(name, v)).collect(),
            other => vec![field("", other)],
        }
    }
}
