//! Reading OpenEvolve's `config.yaml`: every key is checked, and a fault names its line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::{Error, Result, text};
use coevo_run::task::read_text;
use serde_json::Value;
use similar::TextDiff;

use crate::keys::{self, DIRECT, MODELS, NOT_OPENEVOLVES, SECTIONS};
use crate::yaml::{Field, Node};

/// The share of matching characters from which an unknown top-level key counts as a misspelling.
const MISSPELLING_RATIO: f32 = 0.75;
/// A shorter `api_key` is a placeholder, and may be an ordinary word of the project's files.
const MIN_API_KEY_BYTES: usize = 12;

#[derive(Default)]
pub struct Config {
    pub path: PathBuf,
    /// The length of `llm.models`.
    pub model_count: usize,
    /// Each key that coevo acts on, by a path such as `llm.models.0.name`.
    values: BTreeMap<String, WrittenValue>,
    /// The other keys, by the reason why they have no effect.
    ignored: BTreeMap<&'static str, Vec<String>>,
}

struct WrittenValue {
    line: u64,
    value: Value,
}

/// A mapping in the file. Each prefix is empty or ends with a dot.
#[derive(Default)]
struct Section {
    /// What its keys are checked under. An entry of `llm.models` takes the keys of `llm.`.
    key_prefix: String,
    /// What its values are kept under, such as `llm.models.0.`.
    path_prefix: String,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let tree = Node::parse(&read_text(path)?).map_err(|fault| {
            Error::input(format!("`{}` is not YAML: {fault}", path.display()))
                .hint("indent with spaces, and quote text that holds `: `")
        })?;
        let mut config = Self {
            path: path.into(),
            ..Self::default()
        };
        config.read_section(&Section::default(), 1, tree)?;
        Ok(config)
    }

    /// Reads the keys of `section`, which is `node` and starts at `line`.
    fn read_section(&mut self, section: &Section, line: u64, node: Node) -> Result<()> {
        match node {
            Node::Map(fields) => {
                for field in fields {
                    self.read_field(section, field)?;
                }
                Ok(())
            }
            Node::Scalar(Value::Null) => Ok(()),
            _ => {
                let name = match section.path_prefix.trim_end_matches('.') {
                    "" => "the file".into(),
                    path => format!("`{path}`"),
                };
                let error = Error::input(format!("{name} is not a mapping"));
                Err(self.at_line(line, error.hint("write `key: value` lines")))
            }
        }
    }

    fn read_field(&mut self, section: &Section, field: Field) -> Result<()> {
        let Field { name, line, node } = field;
        if name.contains('.') {
            return Err(self.at_line(line, unknown_key(&section.key_prefix, &name)));
        }
        let key = format!("{}{name}", section.key_prefix);
        let path = format!("{}{name}", section.path_prefix);
        if SECTIONS.contains(&key.as_str()) {
            let inner = Section {
                key_prefix: format!("{key}."),
                path_prefix: format!("{key}."),
            };
            return self.read_section(&inner, line, node);
        }
        let value = match node {
            Node::List(models) if path == MODELS => return self.read_models(line, models),
            node => node.into_value(),
        };

        if let Some(value_type) = keys::type_of(&key) {
            if !value.is_null() && !value_type.admits(&value) {
                return Err(self.at_line(line, wrong_type(&key, &value, value_type.description())));
            }
            self.values.insert(path, WrittenValue { line, value });
        } else if let Some(reason) = keys::why_ignored(&key) {
            // A feature that the file turns off needs no warning.
            if !value.is_null() && value != false {
                self.ignored.entry(reason).or_default().push(key);
            }
        } else if key == MODELS {
            if !value.is_null() {
                return Err(self.at_line(line, wrong_type(&key, &value, "a list of models")));
            }
        } else if section.key_prefix.is_empty() && !resembles_known_key(&name) {
            // An evaluator may keep a section of its own in the file.
            self.ignored.entry(NOT_OPENEVOLVES).or_default().push(key);
        } else {
            return Err(self.at_line(line, unknown_key(&section.key_prefix, &name)));
        }
        Ok(())
    }

    fn read_models(&mut self, line: u64, models: Vec<Node>) -> Result<()> {
        self.model_count = models.len();
        for (index, model) in models.into_iter().enumerate() {
            let section = Section {
                key_prefix: "llm.".into(),
                path_prefix: format!("{MODELS}.{index}."),
            };
            self.read_section(&section, line, model)?;
        }
        Ok(())
    }

    fn at_line(&self, line: u64, error: Error) -> Error {
        error.context(format_args!("{}, line {line}", self.path.display()))
    }

    /// `error`, which is about `key`, with that key's line.
    pub fn at_key(&self, key: &str, error: Error) -> Error {
        self.at_line(
            self.values.get(key).map_or(1, |written| written.line),
            error,
        )
    }

    /// Where `error` is about a setting that a key of the file made, this names that key and its
    /// line in place of the setting.
    pub fn locate(&self, mut error: Error) -> Error {
        for direct in DIRECT {
            let Some(WrittenValue { line, value }) = self.values.get(direct.key) else {
                continue;
            };
            let setting = direct.setting;
            for mention in [format!("`{setting}`"), format!("`{setting}={value}`")] {
                if let Some(rest) = error.cause.strip_prefix(&mention) {
                    error.cause = format!("`{}`{rest}", direct.key);
                    let error = error.hint("correct it, or remove it to take the default");
                    return self.at_line(*line, error);
                }
            }
        }
        error
    }

    /// The API keys that the file spells out.
    pub fn api_keys(&self) -> impl Iterator<Item = &str> {
        let paths = self
            .values
            .keys()
            .filter(|path| last_part(path) == "api_key");
        let written = paths.filter_map(|path| self.text(path)).map(str::trim);
        written.filter(|key| key.len() >= MIN_API_KEY_BYTES && !key.starts_with("${"))
    }

    /// Whether the file has `key`, even as null.
    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    /// The value of `key`, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Value> {
        let value = &self.values.get(key)?.value;
        (!value.is_null()).then_some(value)
    }

    /// A text that is not blank.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?
            .as_str()
            .filter(|text| !text.trim().is_empty())
    }

    /// A list of texts, in which a null is empty.
    pub fn texts(&self, key: &str) -> Vec<&str> {
        let list = self
            .get(key)
            .and_then(Value::as_array)
            .into_iter()
            .flatten();
        list.map(|entry| entry.as_str().unwrap_or_default())
            .collect()
    }

    pub fn number(&self, key: &str) -> Option<f64> {
        self.get(key)?.as_f64()
    }

    pub fn count(&self, key: &str) -> Option<u64> {
        self.get(key)?.as_u64()
    }

    /// A flag that is on unless the file turns it off.
    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_none_or(|flag| flag == true)
    }

    /// One line for each reason why keys have no effect.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (reason, keys) in &self.ignored {
            // Each model of a list may have the same key.
            let is_first = |(index, key): &(usize, &String)| !keys[..*index].contains(key);
            let keys: Vec<_> = keys
                .iter()
                .enumerate()
                .filter(is_first)
                .map(|(_, key)| key.as_str())
                .collect();
            warnings.push(format!(
                "coevo does not act on `{}`: {reason}",
                keys.join("`, `")
            ));
        }
        warnings
    }
}

fn wrong_type(key: &str, value: &Value, expected: &str) -> Error {
    let is_quoted = value
        .as_str()
        .is_some_and(|text| text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok());
    let hint = if is_quoted {
        "write it without quotes"
    } else {
        "correct it, or remove it"
    };
    Error::input(format!("`{key}` must be {expected}")).hint(hint)
}

/// Whether the unknown top-level key `name` is a misspelt one, or one that belongs in a section.
fn resembles_known_key(name: &str) -> bool {
    let lowercase = name.to_lowercase();
    keys::all().any(|known| {
        let is_top_level = !known.contains('.');
        (is_top_level || last_part(known) == name)
            && TextDiff::from_chars(last_part(known), &lowercase).ratio() >= MISSPELLING_RATIO
    })
}

/// The error for the key `name` in the section whose keys start with `prefix`.
fn unknown_key(prefix: &str, name: &str) -> Error {
    let elsewhere = keys::all().find(|key| last_part(key) == name || *key == name);
    let hint = match elsewhere {
        Some(key) => match key.split_once('.') {
            Some((section, name)) => format!("`{name}` belongs under `{section}:`"),
            None => format!("`{name}` belongs at the top level"),
        },
        None => {
            let in_section = keys::all().filter_map(|key| key.strip_prefix(prefix));
            text::suggest(name, in_section.filter(|key| !key.contains('.')))
        }
    };
    Error::input(format!("unknown key `{prefix}{name}`")).hint(hint)
}

/// A key without its section.
fn last_part(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key)
}
