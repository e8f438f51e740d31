//! Changes to a task's settings, such as a command line asks for.

use std::fmt;
use std::path::{Path, PathBuf};

use coevo_core::service::model::ModelSource;
use coevo_core::{Error, Result};
use toml::{Table, Value};

use super::corpus;

/// Settings that hold a path. On the command line, a path starts from the current folder.
const PATHS: [&str; 11] = [
    "harness",
    "files",
    "data.path",
    "data.train",
    "data.validation",
    "data.test",
    "sandbox.python",
    "sandbox.runner",
    "sandbox.readable",
    "search.command.readable",
    "search.evolvenet.shards",
];

/// The usual ways to ask for changes. Paths start from the current folder.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub data: Option<PathBuf>,
    pub executor: Option<String>,
    pub policy: Option<String>,
    /// Texts of the form `section.key=value`.
    pub set: Vec<String>,
}

impl Overrides {
    /// The changes, in the order in which they apply.
    pub fn changes(&self) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        if let Some(name) = &self.executor {
            changes.push(Change::new("models.executor", name.as_str()).anchored());
        }
        if let Some(name) = &self.policy {
            changes.push(Change::new("models.policy", name.as_str()).anchored());
        }
        if let Some(path) = &self.data {
            changes.push(Change::path("data.path", path)?);
        }
        for text in &self.set {
            changes.push(Change::parse(text)?);
        }
        Ok(changes)
    }
}

/// One key and its new value.
#[derive(Clone, Debug)]
pub struct Change {
    pub key: String,
    value: Value,
}

impl Change {
    pub fn new(key: &str, value: impl Into<Value>) -> Self {
        Self {
            key: key.into(),
            value: value.into(),
        }
    }

    /// A change to a path that must be the user's own, whether or not it exists.
    pub fn path(key: &str, path: &Path) -> Result<Self> {
        let path = absolute(path)?.into_os_string().into_string();
        let path = path.map_err(|path| {
            Error::input(format!("the path {path:?} is not UTF-8")).hint("rename it")
        })?;
        Ok(Self::new(key, path))
    }

    /// Reads `section.key=value`. The value is TOML, or else a string.
    pub fn parse(text: &str) -> Result<Self> {
        let Some((key, value)) = text
            .split_once('=')
            .filter(|(key, _)| !key.trim().is_empty())
        else {
            return Err(
                Error::input(format!("`--set {text}` is not a key and a value"))
                    .hint("write it as `--set search.budget=24`"),
            );
        };
        let value = value.trim().parse().unwrap_or_else(|_| Value::from(value));
        Ok(Self::new(key.trim(), value).anchored())
    }

    /// One change for each value of `settings` that `earlier` lacks, or has otherwise.
    pub(crate) fn between(earlier: &Table, settings: &Table) -> Vec<Self> {
        Self::below("", earlier, settings)
    }

    fn below(prefix: &str, earlier: &Table, settings: &Table) -> Vec<Self> {
        let mut changes = Vec::new();
        for (name, value) in settings {
            let key = format!("{prefix}{}", key_part(name));
            let old = earlier.get(name);
            if let Some(whole) = successor(prefix, old, value) {
                changes.push(Self::new(&key, whole));
                continue;
            }
            match value {
                _ if old == Some(value) => {}
                Value::Table(section) => {
                    let old = old.and_then(Value::as_table).cloned().unwrap_or_default();
                    changes.extend(Self::below(&format!("{key}."), &old, section));
                }
                _ => changes.push(Self::new(&key, value.clone())),
            }
        }
        changes
    }

    /// Anchors each path among `settings`, whose keys start with `prefix`, and whose paths start
    /// from `folder`.
    pub(super) fn anchor_all(settings: &mut Table, prefix: &str, folder: &Path) {
        for (name, value) in settings {
            let key = format!("{prefix}{}", key_part(name));
            match value {
                Value::Table(section) => Self::anchor_all(section, &format!("{key}."), folder),
                _ => *value = Self::new(&key, value.clone()).anchored_in(folder).value,
            }
        }
    }

    /// Makes a path that exists in the current folder absolute, so that it is not later taken to
    /// start from the task's folder.
    fn anchored(self) -> Self {
        self.anchored_in(Path::new(""))
    }

    fn anchored_in(mut self, folder: &Path) -> Self {
        let parts = key_parts(&self.key);
        let names_a_model = matches!(
            parts[..],
            ["models", _] | ["models", _, "name" | "tokenizer"]
        );
        let holds_a_path =
            matches!(parts[..], ["models", _, "adapter"]) || PATHS.contains(&self.key.as_str());
        let values = match &mut self.value {
            Value::Array(values) => values.iter_mut().collect(),
            value => vec![value],
        };
        for value in values {
            let Value::String(text) = value else { continue };
            let is_checkpoint = names_a_model && ModelSource::may_be_folder(text);
            if (holds_a_path || is_checkpoint)
                && let Ok(path) = absolute(&folder.join(&text))
                && path.exists()
            {
                *text = if self.key == "files" && Path::new(text).is_relative() {
                    corpus::anchored(text)
                } else {
                    path.to_string_lossy().into()
                };
            }
        }
        self
    }

    pub fn apply(&self, settings: &mut Table) -> Result<()> {
        let parts = key_parts(&self.key);
        let Some((last, sections)) = parts.split_last() else {
            return Ok(());
        };
        let mut table = settings;
        for (depth, section) in sections.iter().enumerate() {
            let value = table.entry(*section).or_insert_with(|| Table::new().into());
            // A model or a service in its short form becomes a table, so that it can take a key.
            let short_key = match (sections[0], depth) {
                ("models", 1) => Some("name"),
                ("services", 1) => Some("url"),
                _ => None,
            };
            if let Some(key) = short_key
                && value.is_str()
            {
                *value = Table::from_iter([(key.to_owned(), value.clone())]).into();
            }
            table = value.as_table_mut().ok_or_else(|| {
                Error::input(format!(
                    "{self}: `{}` is not a table",
                    parts[..=depth].join(".")
                ))
                .hint("set the whole of it, or edit task.toml")
            })?;
        }
        table.insert((*last).into(), self.value.clone());
        Ok(())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.value {
            Value::String(text) => write!(f, "`{}={text}`", self.key),
            value => write!(f, "`{}={value}`", self.key),
        }
    }
}

/// The whole of a model or a service that `new` gives another name or URL than `old` had.
///
/// The new server never gets the keys of the old one, and another model gets none of its settings.
fn successor(prefix: &str, old: Option<&Value>, new: &Value) -> Option<Table> {
    let address_key = match prefix {
        "models." => "name",
        "services." => "url",
        _ => return None,
    };
    let address = new.get(address_key)?.as_str()?;
    let old_address = old.and_then(|old| old.get(address_key).unwrap_or(old).as_str());
    if old_address == Some(address) {
        return None;
    }
    let without_url = |name: &str| name.split("@http").next().map(String::from);
    let has_only_moved =
        address_key == "url" || old_address.and_then(without_url) == without_url(address);
    let kept = old.and_then(Value::as_table).filter(|_| has_only_moved);
    let mut whole = kept.cloned().unwrap_or_default();
    whole.retain(|key, _| !["api_key_env", "headers", "headers_env"].contains(&key));
    whole.extend(new.as_table()?.clone());
    Some(whole)
}

/// `name` as a part of a dotted key. As in TOML, one with a dot is in quotes.
fn key_part(name: &str) -> String {
    if name.contains('.') {
        format!("\"{name}\"")
    } else {
        name.into()
    }
}

fn key_parts(key: &str) -> Vec<&str> {
    let mut is_quoted = false;
    let parts = key.split(move |c| {
        is_quoted ^= c == '"';
        c == '.' && !is_quoted
    });
    parts.map(|part| part.trim_matches('"')).collect()
}

/// `path` from the root. A folder is resolved; a file's own link is kept, because a virtual
/// environment's interpreter is one.
pub fn absolute(path: &Path) -> Result<PathBuf> {
    let absolute = if path.is_dir() {
        path.canonicalize()
    } else {
        std::path::absolute(path)
    };
    absolute.map_err(|e| Error::unreadable(path, e))
}
