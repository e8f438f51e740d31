//! The fields of a record, with each array and object held as text until it is needed.
//!
//! A parsed number takes some 70 bytes, so a record that is mostly numbers would be 30 times as
//! large in memory as in its file.

mod read;
mod walk;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use coevo_core::json::{Json, mend_surrogates};
use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

pub use walk::{Array, Node};

use crate::value;

/// The value of one field, or a harness's output.
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum FieldValue {
    /// Null, a boolean, a number or a string.
    Scalar(Value),
    /// An array or an object, exactly as `serde_json` would write it after parsing it.
    Nested(Json),
}

impl FieldValue {
    pub const NULL: Self = Self::Scalar(Value::Null);

    /// Parses `json` only if it is neither an array nor an object.
    pub fn of(json: &Json) -> Self {
        if json.text().starts_with(['[', '{']) {
            return Self::Nested(json.clone());
        }
        Self::Scalar(json.to_value())
    }

    /// The value as [`value::text`] gives it.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Scalar(scalar) => value::text(scalar),
            Self::Nested(json) => json.text().into(),
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Scalar(scalar) => scalar.as_str(),
            Self::Nested(_) => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(Value::Null))
    }

    /// Whether it is null, or a text of nothing but spaces.
    pub fn is_blank(&self) -> bool {
        self.text().trim().is_empty()
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Nested(_))
    }

    /// The whole value, parsed. It may be many times as large as its text.
    pub fn to_value(&self) -> Value {
        match self {
            Self::Scalar(scalar) => scalar.clone(),
            Self::Nested(json) => json.to_value(),
        }
    }

    /// Reads the value as a `T`. A string is taken to hold JSON.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        match self {
            Self::Scalar(Value::String(json)) => serde_json::from_str(&mend_surrogates(json)),
            Self::Scalar(scalar) => T::deserialize(scalar),
            Self::Nested(json) => serde_json::from_str(json.text()),
        }
    }

    /// The value's top level, from which it can be walked without being parsed whole.
    pub fn node(&self) -> Node<'_> {
        match self {
            Self::Scalar(scalar) => Node::Scalar(Cow::Borrowed(scalar)),
            Self::Nested(json) => Node::of(json.text()),
        }
    }
}

impl Default for FieldValue {
    fn default() -> Self {
        Self::NULL
    }
}

impl<T: Into<Value>> From<T> for FieldValue {
    fn from(value: T) -> Self {
        match value.into() {
            nested @ (Value::Array(_) | Value::Object(_)) => Self::Nested(Json::of(&nested)),
            scalar => Self::Scalar(scalar),
        }
    }
}

/// The fields of a record, in the order in which their names first came.
#[derive(Clone, Debug, Default)]
pub struct Fields {
    slots: BTreeMap<String, Slot>,
    next_position: usize,
}

#[derive(Clone, Debug)]
struct Slot {
    position: usize,
    value: FieldValue,
}

impl Fields {
    pub fn new() -> Self {
        Self::default()
    }

    /// The fields of an object, such as a `json!({..})` literal.
    pub fn of(object: Value) -> Self {
        value::object(object).into()
    }

    /// Reads a JSON object, in which half of a surrogate pair stands for U+FFFD.
    pub fn from_json(json: &[u8]) -> serde_json::Result<Self> {
        // Few records need mending, so the others are spared the search.
        serde_json::from_slice(json).or_else(|error| match str::from_utf8(json) {
            Ok(text) => serde_json::from_str(&mend_surrogates(text)),
            Err(_) => Err(error),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn get(&self, name: &str) -> Option<&FieldValue> {
        self.slots.get(name).map(|slot| &slot.value)
    }

    /// Adds a field at the end, or replaces the value of one that is there.
    pub fn insert(&mut self, name: String, value: FieldValue) {
        if let Some(slot) = self.slots.get_mut(&name) {
            slot.value = value;
            return;
        }
        let position = self.next_position;
        self.next_position += 1;
        self.slots.insert(name, Slot { position, value });
    }

    pub fn remove(&mut self, name: &str) -> Option<FieldValue> {
        self.slots.remove(name).map(|slot| slot.value)
    }

    /// Inserts each field of `other`.
    pub fn extend(&mut self, other: &Self) {
        for (name, value) in other.iter() {
            self.insert(name.clone(), value.clone());
        }
    }

    /// Each name and value, in the record's order.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &FieldValue)> + Clone {
        let mut slots: Vec<_> = self.slots.iter().collect();
        slots.sort_unstable_by_key(|(_, slot)| slot.position);
        slots.into_iter().map(|(name, slot)| (name, &slot.value))
    }

    /// Each name and value, sorted by name. It is quicker than [`iter`](Self::iter).
    pub fn sorted(&self) -> impl Iterator<Item = (&String, &FieldValue)> + Clone {
        self.slots.iter().map(|(name, slot)| (name, &slot.value))
    }

    /// The value of the first field whose name `matches`.
    pub fn find(&self, matches: impl Fn(&str) -> bool) -> Option<&FieldValue> {
        let matching = self.slots.iter().filter(|(name, _)| matches(name));
        let (_, first) = matching.min_by_key(|(_, slot)| slot.position)?;
        Some(&first.value)
    }

    pub fn keys(&self) -> impl Iterator<Item = &String> + Clone {
        self.iter().map(|(name, _)| name)
    }

    pub fn values(&self) -> impl Iterator<Item = &FieldValue> {
        self.iter().map(|(_, value)| value)
    }

    /// The whole record, parsed. It may be many times as large as its text.
    pub fn to_value(&self) -> Value {
        let parsed = self.iter().map(|(name, value)| (name, value.to_value()));
        parsed.collect()
    }
}

/// A field that is missing is null.
impl std::ops::Index<&str> for Fields {
    type Output = FieldValue;

    fn index(&self, name: &str) -> &FieldValue {
        static NULL: FieldValue = FieldValue::NULL;
        self.get(name).unwrap_or(&NULL)
    }
}

impl From<Map<String, Value>> for Fields {
    fn from(object: Map<String, Value>) -> Self {
        let mut fields = Self::new();
        for (name, value) in object {
            fields.insert(name, value.into());
        }
        fields
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FieldsVisitor)
    }
}

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Fields, A::Error> {
        let mut fields = Fields::new();
        while let Some((name, value)) = object.next_entry()? {
            fields.insert(name, value);
        }
        Ok(fields)
    }
}
