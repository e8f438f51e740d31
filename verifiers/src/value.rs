//! JSON values as people write them: names in any case, and numbers that may be text.

use std::borrow::Cow;

use coevo_core::{Error, Result, text};
use regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};

use crate::fields::{FieldValue, Fields, Node};

/// The arguments of a tool call, by name.
pub type ToolArguments = Map<String, Value>;
/// A SHA-256 hash.
pub type Digest = [u8; 32];

/// A value as text: a string is itself, and a whole number has no decimal point.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Null => "".into(),
        Value::Number(number) if number.is_f64() => {
            number.as_f64().unwrap_or_default().to_string().into()
        }
        other => other.to_string().into(),
    }
}

/// A value as a metric: a number is itself, and a boolean is 0 or 1.
pub fn metric(value: &Value) -> Option<f64> {
    value.as_f64().or(value.as_bool().map(f64::from))
}

/// Compiles a pattern that is written in this crate, and so is known to be valid.
pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// `text` in lower case, with single spaces between its words.
pub fn fold(text: &str) -> String {
    text.split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_lowercase()
}

/// `text`, short and safe enough to stand in a message.
pub fn quote(text: &str) -> String {
    const MAX_BYTES: usize = 80;
    let shown = text::printable(&text::cut(text, MAX_BYTES));
    format!("`{}`", shown.replace('\n', " "))
}

/// Whether two field names differ at most in letter case and in what separates their words.
pub fn same_name(a: &str, b: &str) -> bool {
    /// With a byte-order mark and a zero-width space, which spreadsheets leave in headers.
    const SEPARATORS: &str = "_-\u{feff}\u{200b}";
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|c| !c.is_whitespace() && !SEPARATORS.contains(*c))
            .flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}

/// The field called `name`, however it is spelt.
pub fn find<'a>(fields: &'a Fields, name: &str) -> Option<&'a FieldValue> {
    let exact = fields.get(name);
    exact.or_else(|| fields.find(|key| same_name(key, name)))
}

/// Like [`find`], for a field that the record must have.
pub fn field<'a>(fields: &'a Fields, name: &str) -> Result<&'a FieldValue> {
    const MAX_LISTED: usize = 30;
    find(fields, name).ok_or_else(|| {
        let known: Vec<_> = fields
            .keys()
            .take(MAX_LISTED)
            .map(|key| quote(key))
            .collect();
        let hint = match text::nearest(name, fields.keys().map(String::as_str)) {
            Some(nearest) => format!("did you mean {}?", quote(nearest)),
            None => format!(
                "add the field or correct `[data]`, with `columns` if the table has no header; \
                 this record has [{}]",
                known.join(", ")
            ),
        };
        Error::input(format!("the record has no field `{name}`")).hint(hint)
    })
}

/// The text of a field that a record must have.
pub fn string(fields: &Fields, name: &str) -> Result<String> {
    Ok(field(fields, name)?.text().into())
}

/// A structured field, which may be JSON inside a string.
pub fn nested<T: DeserializeOwned>(fields: &Fields, name: &str) -> Result<T> {
    field(fields, name)?.parse().map_err(|e| {
        Error::input(format!(
            "the field `{name}` is malformed: {}",
            text::cut(&e.to_string(), 200)
        ))
        .hint("use the benchmark's file as it was published")
    })
}

/// The members of a `json!({..})` literal.
pub fn object(value: Value) -> Map<String, Value> {
    match value {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

/// Hashes values so that the way they were saved does not matter: it ignores the order of keys, and
/// whether a number is text. Stored runs depend on every byte that it feeds to SHA-256.
#[derive(Clone, Default)]
pub struct Hasher {
    state: Sha256,
    trim: bool,
}

impl Hasher {
    /// A hasher that also ignores spaces around text.
    pub fn trimming() -> Self {
        Self {
            trim: true,
            ..Self::default()
        }
    }

    /// Starts a value with its type and length, so that no two values run together.
    fn open(&mut self, tag: u8, length: usize) {
        self.state.update([tag]);
        self.state.update((length as u64).to_le_bytes());
    }

    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.open(b'"', bytes.as_ref().len());
        self.state.update(bytes);
        self
    }

    pub fn fields(&mut self, fields: &Fields) -> &mut Self {
        self.fields_except(fields, |_| false)
    }

    /// Adds `fields` as if it lacked those whose name `is_left_out`.
    pub fn fields_except(
        &mut self,
        fields: &Fields,
        is_left_out: impl Fn(&str) -> bool,
    ) -> &mut Self {
        let kept = fields.sorted().filter(|(name, _)| !is_left_out(name));
        self.open(b'{', kept.clone().count());
        for (name, value) in kept {
            self.bytes(name).value(value);
        }
        self
    }

    pub fn value(&mut self, value: &FieldValue) -> &mut Self {
        self.node(value.node())
    }

    fn node(&mut self, node: Node<'_>) -> &mut Self {
        match node {
            Node::Object(object) => {
                let entries = object.sorted_entries();
                self.open(b'{', entries.len());
                for (key, value) in entries {
                    self.bytes(key).node(value);
                }
                self
            }
            Node::Array(array) => {
                self.open(b'[', array.count());
                for element in array.elements() {
                    self.node(element);
                }
                self
            }
            Node::Scalar(scalar) if self.trim => self.bytes(text(&scalar).trim()),
            Node::Scalar(scalar) => self.bytes(&*text(&scalar)),
        }
    }

    /// The hash of what has been added so far. More may be added afterwards.
    pub fn finish(&self) -> Digest {
        self.state.clone().finalize().into()
    }
}
