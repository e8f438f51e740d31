//! JSON from users, models and guests: reading it, and holding it in little memory.

mod compact;

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// The length of an escape such as `\u00e9`.
const ESCAPE_BYTES: usize = 6;
const HIGH_SURROGATES: std::ops::Range<u16> = 0xD800..0xDC00;
const LOW_SURROGATES: std::ops::Range<u16> = 0xDC00..0xE000;

/// Reads `text`, in which half of a surrogate pair stands for U+FFFD.
pub fn parse(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(&mend_surrogates(text))
}

/// The JSON in `text`, with U+FFFD for each escape that is half of a surrogate pair. Programs that
/// cut UTF-16 text write those. No byte changes its place.
pub fn mend_surrogates(text: &str) -> Cow<'_, str> {
    let mut mended = Cow::Borrowed(text);
    let mut next = 0;
    for (start, _) in text.match_indices('\\') {
        if start < next {
            continue;
        }
        let end = start + ESCAPE_BYTES;
        let is_in = |range: std::ops::Range<u16>, at| {
            escaped_unit(text, at).is_some_and(|unit| range.contains(&unit))
        };
        // The character after a backslash starts no escape of its own.
        next = start + 2;
        if is_in(HIGH_SURROGATES, start) && is_in(LOW_SURROGATES, end) {
            next = end + ESCAPE_BYTES;
        } else if is_in(HIGH_SURROGATES, start) || is_in(LOW_SURROGATES, start) {
            mended.to_mut().replace_range(start..end, "\\ufffd");
        }
    }
    mended
}

/// The UTF-16 code unit of the escape at byte `start`, if there is one.
fn escaped_unit(text: &str, start: usize) -> Option<u16> {
    let digits = text.get(start..start + ESCAPE_BYTES)?.strip_prefix("\\u")?;
    u16::from_str_radix(digits, 16).ok()
}

/// A JSON value that is held as text. It is cheap to clone.
///
/// A [`Value`] takes some 70 bytes for each number, so what waits in memory is kept in this form.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Arc<RawValue>);

impl Json {
    /// `value` as `serde_json` writes it. What cannot be JSON, such as a map with keys that are no
    /// strings, is null.
    pub fn of(value: &impl Serialize) -> Self {
        let raw = serde_json::value::to_raw_value(value);
        Self(raw.unwrap_or_default().into())
    }

    /// The value that `source` reads, as `serde_json` would write it after parsing it.
    pub fn read<'de, D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        let raw = RawValue::from_string(compact::text(source)?).map_err(D::Error::custom)?;
        Ok(Self(raw.into()))
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// The value, for work that is soon done.
    pub fn to_value(&self) -> Value {
        let mut parser = serde_json::Deserializer::from_str(self.text());
        // The value was within the limit when it was read, but it may have been wrapped since.
        parser.disable_recursion_limit();
        Value::deserialize(&mut parser).unwrap_or_default()
    }

    /// The value as a `T`, if it is one.
    pub fn get<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(self.text()).ok()
    }

    pub fn is_null(&self) -> bool {
        self.text() == "null"
    }
}

/// Refuses what a [`Value`] cannot hold, and in the same words.
impl FromStr for Json {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> serde_json::Result<Self> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let json = Self::read(&mut parser)?;
        parser.end()?;
        Ok(json)
    }
}

impl Default for Json {
    fn default() -> Self {
        Self::of(&Value::Null)
    }
}

impl<T: Into<Value>> From<T> for Json {
    fn from(value: T) -> Self {
        Self::of(&value.into())
    }
}

/// As for a [`Value`], the order of an object's fields does not count.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text() || self.to_value() == other.to_value()
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn half_of_a_surrogate_pair_is_a_replacement_character() {
        for (written, read) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\uDE00b""#, "\u{fffd}b"),
            (r#""\ud83d\ude00""#, "😀"),
            (r#""\ud83d\ud83d\ude00\ude00""#, "\u{fffd}😀\u{fffd}"),
            (r#""\ud83d\n\u00e9""#, "\u{fffd}\né"),
            (r#""\\ud83d""#, "\\ud83d"),
            (r#""\\\ud83dé""#, "\\\u{fffd}é"),
        ] {
            assert_eq!(parse(written).unwrap(), read, "{written}");
        }
        assert!(parse(r#""\ud8é"#).is_err());
    }

    #[test]
    fn text_is_read_as_a_parsed_value_would_be() {
        let deep = "[".repeat(200) + &"]".repeat(200);
        for text in [
            r#" {"a": [1e2, -0, 1.50, "\u00e9"], "b": {}, "a": [[], 18446744073709551616]} "#,
            "\"text\"",
            "1e999",
            "NaN",
            "[1,]",
            "1 2",
            r#""\ud83d""#,
            &deep,
        ] {
            let held = text.parse::<Json>().map(|json| json.to_string());
            let parsed = text.parse::<Value>().map(|value| value.to_string());
            assert_eq!(format!("{held:?}"), format!("{parsed:?}"), "{text}");
        }
        let reserved = r#"[{"$serde_json::private::RawValue": 1}]"#;
        assert!(reserved.parse::<Json>().is_err());
    }

    #[test]
    fn a_value_that_is_held_as_text_is_stored_and_hashed_as_before() {
        let value = json!({"b": [1, 0.1, -3e300, null], "a": "é\n"});
        let held = Json::of(&value);
        assert_eq!(held.to_value(), value);
        assert_eq!(serde_json::to_value(&held).unwrap(), value);
        assert_eq!(crate::hash::of(&held), crate::hash::of(&value));
        assert_eq!(serde_json::from_value::<Json>(value).unwrap(), held);
        assert!(Json::default().is_null());
    }
}
