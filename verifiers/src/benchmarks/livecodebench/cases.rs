//! A problem's tests. Private ones may be a pickled string, which is read here without an unpickler.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use coevo_core::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::value::{self, Fields};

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

pub fn private_text(fields: &Fields) -> std::borrow::Cow<'_, str> {
    value::find(fields, "private_test_cases")
        .map(value::text)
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

fn decode(text: &str) -> Option<Vec<Test>> {
    match text.bytes().next() {
        None => Some(Vec::new()),
        Some(b'[') => serde_json::from_str(text).ok(),
        Some(_) => {
            let (packed, mut pickle) = (BASE64_STANDARD.decode(text).ok()?, Vec::new());
            flate2::read::ZlibDecoder::new(&*packed)
                .take(MAX_BYTES)
                .read_to_end(&mut pickle)
                .ok()?;
            serde_json::from_slice(pickled_string(&pickle)?).ok()
        }
    }
}

/// The string that `pickle` opens with. No other opcode is understood, so nothing can run.
fn pickled_string(mut pickle: &[u8]) -> Option<&[u8]> {
    loop {
        let (opcode, rest) = pickle.split_first()?;
        let (width, is_string) = match opcode {
            0x80 => (1, false), // PROTO
            0x95 => (8, false), // FRAME
            0x8c => (1, true),  // SHORT_BINUNICODE
            0x58 => (4, true),  // BINUNICODE
            0x8d => (8, true),  // BINUNICODE8
            _ => return None,
        };
        let (number, rest) = rest.split_at_checked(width)?;
        if is_string {
            let length = number
                .iter()
                .rev()
                .fold(0_u64, |length, byte| length << 8 | u64::from(*byte));
            return rest.get(..length.try_into().ok()?);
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
