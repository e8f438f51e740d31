//! Changes to a task's settings from the command line.

use std::fmt;
use std::path::{Path, PathBuf};

use coevo_core::service::model::ModelSource;
use coevo_core::{Error, Result};
use toml::{Table, Value};

use crate::args::Changes;

/// Settings that hold a path. On the command line, a path starts from the current folder.
const PATHS: [&str; 10] = [
    "harness",
    "data.path",
    "data.train",
    "data.validation",
    "data.test",
    "sandbox.python",
    "sandbox.runner",
    "sandbox.readable",
    "adapter",
    "search.evolvenet.shards",
];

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

    /// The changes that `flags` ask for, in the order in which they apply.
    pub fn all(flags: &Changes) -> Result<Vec<Self>> {
        let models = [
            ("models.executor", &flags.executor),
            ("models.policy", &flags.policy),
        ];
        let models = models
            .into_iter()
            .filter_map(|(key, name)| Some(Ok(Self::new(key, name.as_deref()?).anchored())));
        let data = flags.data.iter().map(|path| Self::path("data.path", path));
        models
            .chain(data)
            .chain(flags.set.iter().map(|text| Self::parse(text)))
            .collect()
    }

    /// Makes a path that exists here absolute, so that the task's folder does not move it.
    fn anchored(mut self) -> Self {
        let parts: Vec<_> = self.key.split('.').collect();
        let (is_model, last) = match parts[..] {
            ["models", _] | ["models", _, "name"] => (true, ""),
            ["models", _, last] => (false, last),
            _ => (false, self.key.as_str()),
        };
        let is_path = PATHS.contains(&last);
        let values = match &mut self.value {
            Value::Array(values) => values.iter_mut().collect(),
            value => vec![value],
        };
        for value in values {
            let Value::String(text) = value else { continue };
            let is_folder =
                is_model && matches!(ModelSource::parse(text), Ok(ModelSource::Folder(_)));
            if let Ok(path) = absolute(Path::new(text))
                && (is_path || is_folder)
                && path.exists()
            {
                *text = path.to_string_lossy().into();
            }
        }
        self
    }

    pub fn apply(&self, settings: &mut Table) -> Result<()> {
        let parts: Vec<_> = self.key.split('.').collect();
        let Some((last, sections)) = parts.split_last() else {
            return Ok(());
        };
        let mut table = settings;
        for (depth, section) in sections.iter().enumerate() {
            let value = table.entry(*section).or_insert_with(|| Table::new().into());
            // A model's short form grows into its long form.
            if let (["models", ..], 1, Value::String(name)) = (sections, depth, &*value) {
                *value = Table::from_iter([("name".to_owned(), name.as_str().into())]).into();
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

/// `path` from the root. A folder is resolved; a file's own link is kept, because a virtual
/// environment's interpreter is one.
pub fn absolute(path: &Path) -> Result<PathBuf> {
    if path.is_dir() {
        path.canonicalize()
    } else {
        std::path::absolute(path)
    }
    .map_err(|e| Error::unreadable(path, e))
}
