//! Storing text that repeats only once, as the turns of a conversation do in each of its requests.
//!
//! A long entry is cut into pieces at places that its content decides, so the same text gives the
//! same pieces wherever it stands. The entry is then a list of runs of piece numbers: `@1-40,7-9`.

use std::fmt::Write;
use std::ops::RangeInclusive;

use fastcdc::v2020::FastCDC;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension};
use sha2::{Digest, Sha256};

/// `hash` only narrows the search for a piece, so two pieces may share one.
pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS pieces (
        id INTEGER PRIMARY KEY,
        hash INTEGER NOT NULL,
        bytes BLOB NOT NULL
    ) STRICT;
    CREATE INDEX IF NOT EXISTS pieces_by_hash ON pieces (hash);
";

/// No JSON starts with this.
const MARK: char = '@';
/// An entry of this many bytes is stored in pieces.
pub const LONG: usize = 1024;
const MIN_PIECE: usize = 64;
const MEAN_PIECE: usize = 256;
const MAX_PIECE: usize = 1024;

/// Stores the pieces of `json` that are new, and gives the list of them all.
pub fn pack(db: &Connection, json: &str) -> rusqlite::Result<String> {
    let bytes = json.as_bytes();
    let mut runs: Vec<RangeInclusive<i64>> = Vec::new();
    for chunk in FastCDC::new(bytes, MIN_PIECE, MEAN_PIECE, MAX_PIECE) {
        let id = store(db, &bytes[chunk.offset..][..chunk.length])?;
        match runs.last_mut() {
            Some(run) if run.end() + 1 == id => *run = *run.start()..=id,
            _ => runs.push(id..=id),
        }
    }
    let mut list = String::from(MARK);
    for run in runs {
        // Writing to a string cannot fail.
        let _ = write!(list, "{}-{},", run.start(), run.end());
    }
    list.pop();
    Ok(list)
}

/// The number of `piece`, which is stored now if it is new.
fn store(db: &Connection, piece: &[u8]) -> rusqlite::Result<i64> {
    let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(piece).into();
    let hash = i32::from_le_bytes([a, b, c, d]);
    let mut find = db.prepare_cached("SELECT id FROM pieces WHERE hash = ? AND bytes = ?")?;
    if let Some(id) = find.query_row((hash, piece), |row| row.get(0)).optional()? {
        return Ok(id);
    }
    db.prepare_cached("INSERT INTO pieces (hash, bytes) VALUES (?, ?)")?
        .insert((hash, piece))
}

/// The JSON of `stored`, if that is a list of pieces.
pub fn unpack(db: &Connection, stored: &str) -> rusqlite::Result<Option<Vec<u8>>> {
    let Some(list) = stored.strip_prefix(MARK) else {
        return Ok(None);
    };
    let damaged = || {
        let cause = "an entry lacks some of its pieces";
        rusqlite::Error::FromSqlConversionFailure(0, Type::Text, cause.into())
    };
    let mut select =
        db.prepare_cached("SELECT bytes FROM pieces WHERE id BETWEEN ? AND ? ORDER BY id")?;
    let mut json = Vec::new();
    for run in list.split(',') {
        let run = parse_run(run).ok_or_else(damaged)?;
        let mut found = 0;
        for piece in select.query_map([run.start(), run.end()], |row| row.get::<_, Vec<u8>>(0))? {
            json.extend(piece?);
            found += 1;
        }
        if run.start().checked_add(found - 1) != Some(*run.end()) {
            return Err(damaged());
        }
    }
    Ok(Some(json))
}

fn parse_run(text: &str) -> Option<RangeInclusive<i64>> {
    let (first, last) = text.split_once('-')?;
    Some(first.parse().ok()?..=last.parse().ok()?)
}
