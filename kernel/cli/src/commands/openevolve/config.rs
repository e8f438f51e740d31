//! Reading OpenEvolve's `config.yaml`: every key is checked, and a fault names its line.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use coevo_core::{Error, Result, text};
use serde_json::Value;
use similar::TextDiff;

use super::keys::{self, FOREIGN, MODELS, SECTIONS, SETTINGS};
use super::yaml::Node;
use crate::task::read_text;

/// The share of characters at which an unknown top-level key counts as a misspelling.
const ALIKE: f32 = 0.75;

#[derive(Default)]
pub struct Config {
    pub path: PathBuf,
    /// The line and value of each key that coevo acts on, by a path such as `llm.models.0.name`.
    values: BTreeMap<String, (u64, Value)>,
    /// The length of `llm.models`.
    pub models: usize,
    /// The other keys, by the reason why.
    ignored: BTreeMap<&'static str, Vec<String>>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let mut config = Self {
            path: path.into(),
            ..Self::default()
        };
        let tree = Node::parse(&read_text(path)?).map_err(|fault| {
            Error::input(format!("`{}` is not YAML: {fault}", path.display()))
                .hint("indent with spaces, and quote text that holds `: `")
        })?;
        config.section("", "", 1, tree)?;
        Ok(config)
    }

    /// Takes in the keys of `node`, checking them as `prefix` + key and keeping them as `place` + key.
    fn section(&mut self, prefix: &str, place: &str, line: u64, node: Node) -> Result<()> {
        let fields = match node {
            Node::Map(fields) => fields,
            Node::Scalar(Value::Null) => Vec::new(),
            _ => {
                let name = if place.is_empty() {
                    "the file".into()
                } else {
                    format!("`{}`", place.trim_end_matches('.'))
                };
                return Err(self.at(
                    line,
                    Error::input(format!("{name} is not a mapping"))
                        .hint("write `key: value` lines"),
                ));
            }
        };
        for (name, line, node) in fields {
            let key = format!("{prefix}{name}");
            match node {
                _ if name.contains('.') => return Err(self.unknown(prefix, &name, line)),
                node if SECTIONS.contains(&key.as_str()) => {
                    self.section(&format!("{key}."), &format!("{key}."), line, node)?
                }
                Node::List(models) if key == MODELS && place == prefix => {
                    self.models = models.len();
                    for (index, model) in models.into_iter().enumerate() {
                        self.section(prefix, &format!("{MODELS}.{index}."), line, model)?;
                    }
                }
                node => self.key(&key, format!("{place}{name}"), line, node.into_value())?,
            }
        }
        Ok(())
    }

    fn key(&mut self, key: &str, place: String, line: u64, value: Value) -> Result<()> {
        let wrong = |expected: &str| {
            let is_quoted = value
                .as_str()
                .is_some_and(|text| text.parse::<f64>().is_ok() || text.parse::<bool>().is_ok());
            let hint = if is_quoted {
                "write it without quotes"
            } else {
                "correct it, or remove it"
            };
            Error::input(format!("`{key}` must be {expected}")).hint(hint)
        };
        let is_off = value.is_null() || value == false;
        match (keys::type_of(key), keys::why_ignored(key)) {
            (Some(kind), _) => match kind.fault(&value).filter(|_| !value.is_null()) {
                Some(expected) => return Err(self.at(line, wrong(expected))),
                None => drop(self.values.insert(place, (line, value))),
            },
            (_, Some(_)) if is_off => {}
            (_, Some(reason)) => self.ignored.entry(reason).or_default().push(key.into()),
            _ if key == MODELS && value.is_null() => {}
            _ if key == MODELS => return Err(self.at(line, wrong("a list of models"))),
            _ => {
                let (prefix, name) = key.split_at(key.find('.').map_or(0, |dot| dot + 1));
                // An evaluator may keep a section of its own in the file.
                let is_alike = |known: &str| {
                    TextDiff::from_chars(last(known), name.to_lowercase()).ratio() >= ALIKE
                };
                if !prefix.is_empty()
                    || keys::all()
                        .filter(|known| !known.contains('.') || last(known) == name)
                        .any(is_alike)
                {
                    return Err(self.unknown(prefix, name, line));
                }
                self.ignored.entry(FOREIGN).or_default().push(key.into());
            }
        }
        Ok(())
    }

    fn unknown(&self, prefix: &str, name: &str, line: u64) -> Error {
        let siblings = keys::all()
            .filter_map(|key| key.strip_prefix(prefix))
            .filter(|key| !key.contains('.'));
        let hint = match keys::all()
            .find(|key| last(key) == name || *key == name)
            .map(|key| key.split_once('.'))
        {
            Some(Some((section, name))) => format!("`{name}` belongs under `{section}:`"),
            Some(None) => format!("`{name}` belongs at the top level"),
            None => text::suggest(name, siblings),
        };
        self.at(
            line,
            Error::input(format!("unknown key `{prefix}{name}`")).hint(hint),
        )
    }

    fn at(&self, line: u64, error: Error) -> Error {
        error.context(format_args!("{}, line {line}", self.path.display()))
    }

    /// `error` in the words of the file, where it is about a setting that one of its keys made.
    pub fn blame(&self, mut error: Error) -> Error {
        for (key, _, setting) in SETTINGS {
            let about = |form: String| error.cause.strip_prefix(&form).map(str::to_owned);
            let Some((line, value)) = self.values.get(*key) else {
                continue;
            };
            if let Some(rest) =
                about(format!("`{setting}`")).or_else(|| about(format!("`{setting}={value}`")))
            {
                error.cause = format!("`{key}`{rest}");
                return self.at(
                    *line,
                    error.hint("correct it, or remove it to take the default"),
                );
            }
        }
        error
    }

    /// The keys that the file spells out. Short ones are placeholders, and may be ordinary words.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let keys = self
            .values
            .keys()
            .filter(|key| last(key) == "api_key")
            .filter_map(|key| self.text(key));
        keys.map(str::trim)
            .filter(|key| key.len() >= 12 && !key.starts_with("${"))
    }

    /// Whether the file has `key`, even as null.
    pub fn has(&self, key: &str) -> bool {
        self.values.contains_key(key)
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.values
            .get(key)
            .map(|(_, value)| value)
            .filter(|value| !value.is_null())
    }

    /// A text that is not blank.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?
            .as_str()
            .filter(|text| !text.trim().is_empty())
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
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.ignored.iter().map(|(reason, keys)| {
            format!("coevo does not act on `{}`: {reason}", keys.join("`, `"))
        })
    }
}

/// A key without its section.
fn last(key: &str) -> &str {
    key.rsplit('.').next().unwrap_or(key)
}
