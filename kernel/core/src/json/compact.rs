//! Writes JSON out again as it is parsed, without building a [`Value`].
//!
//! The text is what `serde_json` writes for the parsed value. So `1e2` becomes `100.0`, and a
//! repeated key keeps its first place and its last value. Guests and hashes depend on that.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserializer, Serialize};
use serde_json::Value;

/// A [`Value`] cannot hold an object that starts with this key, which `serde_json` uses itself.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// The text of the value that `source` reads.
pub fn text<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    let mut text = Vec::new();
    source.deserialize_any(Writer(&mut text))?;
    String::from_utf8(text).map_err(D::Error::custom)
}

/// Appends the value that it visits to a text.
struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn write<E: Error>(&mut self, value: impl Serialize) -> Result<(), E> {
        serde_json::to_writer(&mut *self.0, &value).map_err(E::custom)
    }

    /// Ends an array or an object, each of whose members has a comma after it.
    fn close(&mut self, bracket: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(bracket);
    }
}

impl<'de> DeserializeSeed<'de> for Writer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Writer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E: Error>(mut self) -> Result<(), E> {
        self.write(Value::Null)
    }

    fn visit_bool<E: Error>(mut self, flag: bool) -> Result<(), E> {
        self.write(flag)
    }

    fn visit_u64<E: Error>(mut self, number: u64) -> Result<(), E> {
        self.write(number)
    }

    fn visit_i64<E: Error>(mut self, number: i64) -> Result<(), E> {
        self.write(number)
    }

    fn visit_f64<E: Error>(mut self, number: f64) -> Result<(), E> {
        self.write(number)
    }

    fn visit_str<E: Error>(mut self, text: &str) -> Result<(), E> {
        self.write(text)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        self.0.push(b'[');
        while array.next_element_seed(Writer(self.0))?.is_some() {
            self.0.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<(), A::Error> {
        let start = self.0.len();
        let mut keys = HashSet::new();
        let mut repeats_a_key = false;
        self.0.push(b'{');
        while let Some(key) = object.next_key::<String>()? {
            if keys.is_empty() && key == RESERVED_KEY {
                return Err(A::Error::custom(format!("the key `{key}` is reserved")));
            }
            self.write::<A::Error>(&key)?;
            self.0.push(b':');
            object.next_value_seed(Writer(self.0))?;
            self.0.push(b',');
            repeats_a_key |= !keys.insert(key);
        }
        self.close(b'}');
        if !repeats_a_key {
            return Ok(());
        }
        // That is rare, so the object is simply parsed, which merges the repeats.
        let merged: Value = serde_json::from_slice(&self.0[start..]).map_err(A::Error::custom)?;
        self.0.truncate(start);
        self.write(merged)
    }
}
