//! Walks JSON text one level at a time, so that a large value is never parsed whole.
//!
//! The text is always a [`FieldValue`](super::FieldValue)'s own or a part of it. It is therefore
//! valid and has no spaces between its tokens, and parsing it cannot fail.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

/// The top level of a value.
pub enum Node<'a> {
    Scalar(Cow<'a, Value>),
    Array(Array<'a>),
    Object(Object<'a>),
}

impl<'a> Node<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        match text.as_bytes().first() {
            Some(b'[') => Self::Array(Array(text)),
            Some(b'{') => Self::Object(Object(text)),
            _ => Self::Scalar(Cow::Owned(serde_json::from_str(text).unwrap_or_default())),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Array<'a>(&'a str);

impl<'a> Array<'a> {
    /// The number of elements.
    pub fn count(self) -> usize {
        // `IgnoredAny` has no size, so the vector takes no memory.
        serde_json::from_str::<Vec<IgnoredAny>>(self.0).map_or(0, |elements| elements.len())
    }

    pub fn elements(self) -> impl Iterator<Item = Node<'a>> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            // The opening bracket or a comma comes before each element.
            let from_element = rest.strip_prefix(['[', ','])?;
            let mut values = Deserializer::from_str(from_element).into_iter::<&RawValue>();
            let element = values.next()?.ok()?.get();
            rest = &from_element[element.len()..];
            Some(Node::of(element))
        })
    }
}

#[derive(Clone, Copy)]
pub struct Object<'a>(&'a str);

impl<'a> Object<'a> {
    pub fn text(self) -> &'a str {
        self.0
    }

    /// Each key and its value, sorted by key.
    pub fn sorted_entries(self) -> impl ExactSizeIterator<Item = (String, Node<'a>)> {
        let entries: BTreeMap<String, &RawValue> = serde_json::from_str(self.0).unwrap_or_default();
        entries
            .into_iter()
            .map(|(key, value)| (key, Node::of(value.get())))
    }
}
