//! What a harness is told about a database: its schema, and the notes on its columns.
//!
//! These are read on the host, because the `bird` format also serves verifiers that need no native
//! sandbox. The one query here is fixed; nothing that a model wrote reaches this module.

use std::fs;
use std::path::Path;

use coevo_core::{Error, Result};
use rusqlite::{Connection, OpenFlags};
use serde_json::{Map, Value};

use crate::read;

const SCHEMA_QUERY: &str = "\
    SELECT coalesce(group_concat(sql || ';', char(10, 10)), '') FROM sqlite_master \
    WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite_%'";

/// The URI that opens the absolute path `file` as immutable, so that nothing is written in or
/// beside it.
pub fn uri(file: &Path) -> String {
    let path = file
        .to_string_lossy()
        .replace('%', "%25")
        .replace('?', "%3f")
        .replace('#', "%23");
    format!("file://{path}?mode=ro&immutable=1")
}

/// The statements that create the tables and views of `file`.
pub fn schema(file: &Path) -> Result<String> {
    let path = std::path::absolute(file).map_err(|e| Error::unreadable(file, e))?;
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY
        | OpenFlags::SQLITE_OPEN_URI
        | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Connection::open_with_flags(uri(&path), flags)
        .and_then(|connection| connection.query_row(SCHEMA_QUERY, [], |row| row.get(0)))
        .map_err(|e| Error::unreadable(file, e))
}

/// The text of each `database_description/TABLE.csv` beside `file`, by table.
pub fn descriptions(file: &Path) -> Result<Map<String, Value>> {
    let folder = file.with_file_name("database_description");
    let mut descriptions = Map::new();
    for name in read::listing(&folder).unwrap_or_default() {
        let Some(table) = name.strip_suffix(".csv") else {
            continue;
        };
        let path = folder.join(&name);
        let bytes = fs::read(&path).map_err(|e| Error::unreadable(&path, e))?;
        // The published files mix two encodings.
        let (mut text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            text = encoding_rs::WINDOWS_1252.decode(&bytes).0;
        }
        descriptions.insert(table.into(), text.into());
    }
    Ok(descriptions)
}
