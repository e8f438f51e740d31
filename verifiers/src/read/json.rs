//! JSON Lines and JSON. One scanner finds the bounds of each record, so neither is held whole.

use std::io::BufRead;

use coevo_core::{Error, Result};
use serde_json::Value;

use super::source::{Source, failed};
use super::{At, MAX_RECORD, Row, Rows, Stored, too_large};
use crate::value::{Fields, Hasher};

/// Records beyond this many bytes of a file are indexed, not held.
const HELD: u64 = 16 << 20;

pub fn read(source: &Source, lines: bool, rows: Rows) -> Result<()> {
    let mut scanner = Scanner {
        reader: source.reader(),
        offset: 0,
        line: 1,
    };
    let (mut in_array, mut first, mut one_a_line) = (false, true, false);
    while let Some(byte) = scanner.peek()? {
        let (offset, line) = (scanner.offset, scanner.line);
        match (byte, in_array) {
            (b'[', false) | (b']', true) => {
                in_array = !in_array;
                scanner.skip();
            }
            (b',', _) => scanner.skip(),
            (b'{', _) => {
                let json = scanner
                    .object(one_a_line)
                    .map_err(|e| e.context(At::Line(line)))?;
                let mut fields: Fields =
                    serde_json::from_slice(&json).map_err(|e| malformed(line, &e))?;
                one_a_line = lines && !in_array && scanner.line == line;
                let alone =
                    std::mem::take(&mut first) && !lines && !in_array && scanner.peek()?.is_none();
                if alone && let Some(records) = wrapped(&mut fields) {
                    return records.zip(1..).try_for_each(|(fields, number)| {
                        rows(Row::held(fields, At::Record(number)))
                    });
                }
                let stored = if offset + json.len() as u64 <= HELD {
                    Stored::Held(json.into())
                } else {
                    let digest = Hasher::default().bytes(&json).finish();
                    Stored::Indexed {
                        file: source.file.clone(),
                        offset,
                        length: json.len(),
                        digest,
                    }
                };
                if !fields.is_empty() {
                    rows(Row {
                        fields,
                        at: At::Line(line),
                        stored,
                    })?;
                }
            }
            _ => {
                return Err(Error::input(format!(
                    "line {line}: a record must be a JSON object, which starts with `{{`"
                ))
                .hint("remove what is not a record; JSON has no comments or titles"));
            }
        }
    }
    if in_array {
        return Err(Error::input(format!(
            "line {}: the file ends before its closing `]`",
            scanner.line
        ))
        .hint("it was probably cut short; download or write it again"));
    }
    Ok(())
}

/// The records of a file such as `{"name": .., "examples": [{..}]}`, which has one list of objects.
fn wrapped(fields: &mut Fields) -> Option<impl Iterator<Item = Fields>> {
    let mut lists = fields.values_mut().filter_map(Value::as_array_mut);
    let mut of_objects =
        || lists.find(|list| !list.is_empty() && list.iter().all(Value::is_object));
    let only = of_objects().filter(|_| of_objects().is_none())?;
    Some(std::mem::take(only).into_iter().map(crate::value::object))
}

fn malformed(start: usize, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let cause = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause);
    let place = match error.line() {
        0 | 1 => format!("column {}", error.column()),
        line => format!("line {}, column {}", start + line - 1, error.column()),
    };
    Error::input(format!("line {start}: the record is not valid JSON: {cause} at {place}"))
        .hint("mend or remove that record; JSON needs double quotes, and has no NaN, comments or trailing commas")
}

struct Scanner<R> {
    reader: R,
    offset: u64,
    line: usize,
}

impl<R: BufRead> Scanner<R> {
    /// The next byte that means something. Joined files have byte-order marks inside them.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.reader.fill_buf().map_err(failed)?.first().copied() {
                Some(b'\n') => self.line += 1,
                Some(b' ' | b'\t' | b'\r' | 0x1a | 0xef | 0xbb | 0xbf) => {}
                other => return Ok(other),
            }
            self.skip();
        }
    }

    fn skip(&mut self) {
        self.reader.consume(1);
        self.offset += 1;
    }

    /// The bytes up to the brace that closes the next object, or up to where it must have ended.
    fn object(&mut self, one_line: bool) -> Result<Vec<u8>> {
        let (mut json, mut depth, mut quoted, mut escaped, mut done) =
            (Vec::new(), 0_usize, false, false, false);
        while !done {
            let chunk = self.reader.fill_buf().map_err(failed)?;
            let mut at = 0;
            done = chunk.is_empty();
            while !done && at < chunk.len() {
                if quoted && !escaped {
                    at += memchr::memchr3(b'"', b'\\', b'\n', &chunk[at..])
                        .unwrap_or(chunk.len() - at - 1);
                }
                match chunk[at] {
                    b'\n' if quoted || one_line => {
                        done = true;
                        break;
                    }
                    _ if escaped => escaped = false,
                    b'"' => quoted = !quoted,
                    byte if quoted => escaped = byte == b'\\',
                    b'\n' => self.line += 1,
                    b'{' => depth += 1,
                    b'}' => (depth, done) = (depth - 1, depth == 1),
                    _ => {}
                }
                at += 1;
            }
            json.extend_from_slice(&chunk[..at]);
            self.reader.consume(at);
            self.offset += at as u64;
            if json.len() > MAX_RECORD {
                return Err(too_large(format_args!(
                    "{} MiB in a record",
                    MAX_RECORD >> 20
                )));
            }
        }
        Ok(json)
    }
}
