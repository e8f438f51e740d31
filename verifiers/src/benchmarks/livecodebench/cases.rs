//! Reads a problem's tests.
//!
//! The private ones may be a pickled string. An unpickler could run code, so none is used.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use coevo_core::json::mend_surrogates;
use coevo_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::fields::{FieldValue, Fields};
use crate::value;

/// The most bytes in one problem's unpacked tests.
const MAX_BYTES: u64 = 2 << 30;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Test {
    pub input: String,
    pub output: String,
}

pub fn public(fields: &Fields) -> Result<Vec<Test>> {
    value::nested(fields, "public_test_cases")
}

/// The private tests as the data has them, still encoded. It is empty where there are none.
pub fn private_text(fields: &Fields) -> std::borrow::Cow<'_, str> {
    value::find(fields, "private_test_cases")
        .map(FieldValue::text)
        .unwrap_or_default()
}

pub fn private(fields: &Fields) -> Result<Vec<Test>> {
    decode(private_text(fields).trim()).ok_or_else(|| {
        Error::input(
            "`private_test_cases` is neither JSON nor a compressed pickle of one JSON string",
        )
        .hint("use the benchmark's file as it was published")
    })
}

/// Reads JSON, or the Base64 of a compressed pickle of a string of JSON.
fn decode(text: &str) -> Option<Vec<Test>> {
    if text.is_empty() {
        return Some(Vec::new());
    }
    if text.starts_with('[') {
        return serde_json::from_str(&mend_surrogates(text)).ok();
    }
    let compressed = BASE64_STANDARD.decode(text).ok()?;
    let mut pickle = Vec::new();
    flate2::read::ZlibDecoder::new(&*compressed)
        .take(MAX_BYTES)
        .read_to_end(&mut pickle)
        .ok()?;
    let json = str::from_utf8(pickled_string(&pickle)?).ok()?;
    serde_json::from_str(&mend_surrogates(json)).ok()
}

/// The string that `pickle` opens with. No other opcode is understood, so nothing can run.
fn pickled_string(mut pickle: &[u8]) -> Option<&[u8]> {
    // The opcodes, by their names in Python's `pickle`.
    const PROTO: u8 = 0x80;
    const FRAME: u8 = 0x95;
    const SHORT_BINUNICODE: u8 = 0x8c;
    const BINUNICODE: u8 = 0x58;
    const BINUNICODE8: u8 = 0x8d;
    loop {
        let (&opcode, rest) = pickle.split_first()?;
        let argument_bytes = match opcode {
            PROTO | SHORT_BINUNICODE => 1,
            BINUNICODE => 4,
            FRAME | BINUNICODE8 => 8,
            _ => return None,
        };
        let (argument, rest) = rest.split_at_checked(argument_bytes)?;
        if !matches!(opcode, PROTO | FRAME) {
            let mut length = [0; 8];
            length[..argument_bytes].copy_from_slice(argument);
            return rest.get(..u64::from_le_bytes(length).try_into().ok()?);
        }
        pickle = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pickled_string_is_read() {
        for pickle in [
            &b"\x80\x04\x95\x06\0\0\0\0\0\0\0\x8c\x02[]\x94."[..],
            b"\x80\x02X\x02\0\0\0[]q\0.",
            b"\x8d\x02\0\0\0\0\0\0\0[].",
        ] {
            assert_eq!(pickled_string(pickle), Some(&b"[]"[..]));
        }
        for pickle in [
            &b"cbuiltins\nlen\n."[..],
            b"\x80\x04X\xff\xff\xff\xff[]",
            b"\x80",
            b"",
        ] {
            assert_eq!(pickled_string(pickle), None);
        }
    }
}
