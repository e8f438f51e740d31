//! Reads a [`FieldValue`], without parsing an array or an object into a tree.

use std::fmt;

use coevo_core::json::Json;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::FieldValue;

impl<'de> Deserialize<'de> for FieldValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FieldValueVisitor)
    }
}

struct FieldValueVisitor;

impl<'de> Visitor<'de> for FieldValueVisitor {
    type Value = FieldValue;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<FieldValue, E> {
        Ok(FieldValue::NULL)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<FieldValue, E> {
        Ok(flag.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<FieldValue, E> {
        Ok(number.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<FieldValue, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<FieldValue, E> {
        Ok(number.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<FieldValue, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, array: A) -> Result<FieldValue, A::Error> {
        Json::read(SeqAccessDeserializer::new(array)).map(FieldValue::Nested)
    }

    fn visit_map<A: MapAccess<'de>>(self, object: A) -> Result<FieldValue, A::Error> {
        Json::read(MapAccessDeserializer::new(object)).map(FieldValue::Nested)
    }
}
