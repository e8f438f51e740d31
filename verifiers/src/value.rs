//! JSON values as people write them: names in any case, and numbers that may be text.

use std::borrow::Cow;

use coevo_core::{Error, Result, text};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sha2::{Digest as _, Sha256};

pub type Fields = Map<String, Value>;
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

/// `text` in lower case, with single spaces between its words.
pub fn fold(text: &str) -> String {
    text.split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .to_lowercase()
}

/// `text`, short and safe enough to stand in a message.
pub fn quote(text: &str) -> String {
    format!(
        "`{}`",
        text::printable(&text::cut(text, 80)).replace('\n', " ")
    )
}

/// Whether two field names differ at most in letter case and in what separates their words.
pub fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|c| !c.is_whitespace() && !"_-\u{feff}\u{200b}".contains(*c))
            .flat_map(char::to_lowercase)
    }
    letters(a).eq(letters(b))
}

/// The field called `name`, however it is spelt.
pub fn find<'a>(fields: &'a Fields, name: &str) -> Option<&'a Value> {
    fields.get(name).or_else(|| {
        fields
            .iter()
            .find(|(key, _)| same_name(key, name))
            .map(|(_, value)| value)
    })
}

/// Like [`find`], where a record without the field is wrong.
pub fn field<'a>(fields: &'a Fields, name: &str) -> Result<&'a Value> {
    find(fields, name).ok_or_else(|| {
        let known: Vec<_> = fields.keys().take(30).map(|key| quote(key)).collect();
        let hint = match text::nearest(name, fields.keys().map(String::as_str)) {
            Some(nearest) => format!("did you mean {}?", quote(nearest)),
            None => format!(
                "add the field or correct `[data]`; this record has [{}]",
                known.join(", ")
            ),
        };
        Error::input(format!("the record has no field `{name}`")).hint(hint)
    })
}

/// The text of a field that a record must have.
pub fn string(fields: &Fields, name: &str) -> Result<String> {
    Ok(text(field(fields, name)?).into())
}

/// A structured field, which may be JSON inside a string.
pub fn nested<T: DeserializeOwned>(fields: &Fields, name: &str) -> Result<T> {
    match field(fields, name)? {
        Value::String(json) => serde_json::from_str(json),
        value => T::deserialize(value),
    }
    .map_err(|e| {
        Error::input(format!(
            "the field `{name}` is malformed: {}",
            text::cut(&e.to_string(), 200)
        ))
        .hint("use the benchmark's file as it was published")
    })
}

/// The fields of a `json!({..})` literal.
pub fn object(value: Value) -> Fields {
    match value {
        Value::Object(fields) => fields,
        _ => Fields::new(),
    }
}

/// A hash that no file format changes: it ignores the order of keys, and whether a number is text.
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
        self.entries(fields.iter())
    }

    pub fn entries<'a>(
        &mut self,
        entries: impl Iterator<Item = (&'a String, &'a Value)>,
    ) -> &mut Self {
        let mut sorted: Vec<_> = entries.collect();
        sorted.sort_by_key(|(key, _)| *key);
        self.open(b'{', sorted.len());
        sorted
            .into_iter()
            .fold(self, |this, (key, value)| this.bytes(key).value(value))
    }

    pub fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Object(fields) => self.fields(fields),
            Value::Array(values) => {
                self.open(b'[', values.len());
                values.iter().fold(self, Self::value)
            }
            scalar if self.trim => self.bytes(text(scalar).trim()),
            scalar => self.bytes(&*text(scalar)),
        }
    }

    pub fn finish(&self) -> Digest {
        self.state.clone().finalize().into()
    }
}
