//! The stored forms of an entry's value.
//!
//! A long value is a list of [`pieces`]. Any other is JSON, in which a string that starts with a
//! NUL is the hash of a row of the `texts` table. Only older journals have such rows.

use rusqlite::Connection;
use rusqlite::types::Type;
use serde::Deserialize;
use serde_json::Value;

use crate::pieces;

/// What the `entries` table holds for a value with this `json`.
pub fn pack(db: &Connection, json: String) -> rusqlite::Result<String> {
    // In pieces, a string that starts with a NUL is not taken for a hash.
    if json.len() >= pieces::LONG || json.contains("\"\\u0000") {
        return pieces::pack(db, &json);
    }
    Ok(json)
}

/// The value that the `entries` table holds as `stored`.
pub fn unpack(db: &Connection, stored: &str) -> rusqlite::Result<Value> {
    if let Some(json) = pieces::unpack(db, stored)? {
        return parse(&json);
    }
    let mut value = parse(stored.as_bytes())?;
    restore_texts(db, &mut value)?;
    Ok(value)
}

fn parse(json: &[u8]) -> rusqlite::Result<Value> {
    // A guest's output may be as deep as the parser allows before an entry wraps it.
    let mut parser = serde_json::Deserializer::from_slice(json);
    parser.disable_recursion_limit();
    Value::deserialize(&mut parser)
        .map_err(|e| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, e.into()))
}

fn restore_texts(db: &Connection, value: &mut Value) -> rusqlite::Result<()> {
    match value {
        Value::String(text) => {
            if let Some(hash) = text.strip_prefix('\0') {
                *text = db
                    .prepare_cached("SELECT text FROM texts WHERE hash = ?")?
                    .query_row([hash], |row| row.get(0))?;
            }
            Ok(())
        }
        Value::Array(values) => values
            .iter_mut()
            .try_for_each(|value| restore_texts(db, value)),
        Value::Object(fields) => fields
            .values_mut()
            .try_for_each(|value| restore_texts(db, value)),
        _ => Ok(()),
    }
}
