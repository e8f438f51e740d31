//! Storing each long string once. In an entry it stands as a NUL and its hash.

use coevo_core::hash;
use rusqlite::Connection;
use rusqlite::types::Type;
use serde::Deserialize;
use serde_json::Value;

const LONG: usize = 512;
const MARK: char = '\0';

/// Moves the long strings of `value` to the `texts` table, and gives the JSON of the rest.
pub fn pack(db: &Connection, mut value: Value) -> rusqlite::Result<String> {
    each_string(&mut value, &mut |text| {
        // A short string that looks like a reference is moved too, so no reference is ambiguous.
        if text.len() >= LONG || text.starts_with(MARK) {
            let hash = hash::sha256(&text);
            db.prepare_cached("INSERT OR IGNORE INTO texts VALUES (?, ?)")?
                .execute((&hash, &*text))?;
            *text = format!("{MARK}{hash}");
        }
        Ok(())
    })?;
    Ok(value.to_string())
}

/// The inverse of [`pack`].
pub fn unpack(db: &Connection, json: &str) -> rusqlite::Result<Value> {
    // A guest's output may be as deep as the parser allows before an entry wraps it.
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.disable_recursion_limit();
    let mut value = Value::deserialize(&mut parser)
        .map_err(|e| rusqlite::Error::FromSqlConversionFailure(0, Type::Text, e.into()))?;
    each_string(&mut value, &mut |text| {
        if let Some(hash) = text.strip_prefix(MARK) {
            *text = db
                .prepare_cached("SELECT text FROM texts WHERE hash = ?")?
                .query_row([hash], |row| row.get(0))?;
        }
        Ok(())
    })?;
    Ok(value)
}

fn each_string(
    value: &mut Value,
    visit: &mut impl FnMut(&mut String) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    match value {
        Value::String(text) => visit(text),
        Value::Array(values) => values
            .iter_mut()
            .try_for_each(|value| each_string(value, visit)),
        Value::Object(fields) => fields
            .values_mut()
            .try_for_each(|value| each_string(value, visit)),
        _ => Ok(()),
    }
}
