//! A record that is held as text is, to a guest and to a hash, what it would be if it were parsed.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{Folder, settings};
use crate::fields::Fields;
use crate::value::{self, Hasher};

const RECORDS: [&str; 4] = [
    r#"{"z": [ 1 , 1.50, 1e2, -0, 123456789012345678901234567890, 1E-7 ], "a": 2.0}"#,
    r#"{"a": {"y": 1, "x": [[], {}], "y": {"k": 1, "k": [" \u00e9\/,"]}}, "b": 1, "a ": null}"#,
    r#"{"a": 1, "b": [null, true, "", ",", "]"], "a": [[[1], [2, [3]]], {"\"": "}"}]}"#,
    r#"{"a": {"é": 1, "\u0001": 2, "Z": 3, "\n": 4}, "b": [], "c": {}}"#,
];

/// The bytes that stored runs were hashed from, made from the parsed value.
fn hashed_bytes(value: &Value) -> Vec<u8> {
    let opening = |tag: u8, length: usize| [&[tag], &(length as u64).to_le_bytes()[..]].concat();
    let mut bytes;
    match value {
        Value::Object(object) => {
            bytes = opening(b'{', object.len());
            let mut keys: Vec<_> = object.keys().collect();
            keys.sort();
            for key in keys {
                bytes.extend(hashed_bytes(&json!(key)));
                bytes.extend(hashed_bytes(&object[key]));
            }
        }
        Value::Array(elements) => {
            bytes = opening(b'[', elements.len());
            bytes.extend(elements.iter().flat_map(hashed_bytes));
        }
        scalar => {
            let text = value::text(scalar);
            bytes = opening(b'"', text.len());
            bytes.extend(text.bytes());
        }
    }
    bytes
}

#[test]
fn a_record_has_the_text_and_the_hash_of_its_parsed_form() {
    for record in RECORDS {
        let parsed: Value = serde_json::from_str(record).unwrap();
        let fields = Fields::from_json(record.as_bytes()).unwrap();
        assert_eq!(serde_json::to_string(&fields).unwrap(), parsed.to_string());
        assert_eq!(
            Hasher::default().fields(&fields).finish()[..],
            Sha256::digest(hashed_bytes(&parsed))[..],
            "{record}"
        );
    }
}

#[test]
fn a_fault_deep_in_a_record_is_found_as_it_is_loaded() {
    let too_deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    for (input, message) in [("[[1e999]]", "out of range"), (&too_deep, "recursion")] {
        Folder::new()
            .write("d.jsonl", format!("{{\"q\": {input}, \"a\": 1}}"))
            .refuses(&settings("exact", "path = 'd.jsonl'"), message);
    }
}
