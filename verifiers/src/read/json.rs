//! JSON Lines and JSON. A scanner finds the bounds of each record, so no file is held whole.

use std::io::BufRead;

use coevo_core::{Error, Result};

use super::file::{Content, DataFile, failed};
use super::{At, MAX_RECORD, Row, Rows, Stored, too_large};
use crate::fields::{Array, Fields, Node};
use crate::value::Hasher;

/// The records in this many bytes at the start of a file stay in memory. Later ones are indexed.
const HELD_BYTES: u64 = 16 << 20;

pub fn read(data: &DataFile, rows: Rows) -> Result<()> {
    let mut scanner = Scanner {
        reader: data.reader(),
        offset: 0,
        line: 1,
    };
    let is_json_lines = data.content == Content::JsonLines;
    let mut in_array = false;
    let mut is_first = true;
    // Once a record of JSON Lines has kept to its line, the next must too. An unclosed brace then
    // fails on its own line, and does not swallow the rest of the file.
    let mut one_per_line = false;
    while let Some(byte) = scanner.peek()? {
        let offset = scanner.offset;
        let line = scanner.line;
        match (byte, in_array) {
            (b'[', false) | (b']', true) => {
                in_array = !in_array;
                scanner.skip();
            }
            (b',', _) => scanner.skip(),
            (b'{', _) => {
                let at = At::Line(line);
                let json = scanner.object(one_per_line).map_err(|e| e.context(at))?;
                let fields = Fields::from_json(&json).map_err(|e| malformed(line, &e))?;
                one_per_line = is_json_lines && !in_array && scanner.line == line;

                let may_wrap = is_first && !is_json_lines && !in_array;
                is_first = false;
                if may_wrap
                    && scanner.peek()?.is_none()
                    && let Some(records) = wrapped(&fields)
                {
                    drop(json);
                    return read_wrapped(records, rows);
                }
                if !fields.is_empty() {
                    let stored = store(data, offset, json);
                    rows(Row { fields, at, stored })?;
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

/// Keeps the record `json`, which starts at `offset`, or the way to read it again.
fn store(data: &DataFile, offset: u64, json: Vec<u8>) -> Stored {
    if offset + json.len() as u64 <= HELD_BYTES {
        return Stored::Held(json.into());
    }
    Stored::Indexed {
        file: data.file.clone(),
        offset,
        length: json.len(),
        digest: Hasher::default().bytes(&json).finish(),
    }
}

/// The records in a file such as `{"name": .., "examples": [{..}]}`. There are none unless exactly
/// one field is a list of objects.
fn wrapped(fields: &Fields) -> Option<Array<'_>> {
    let mut lists = fields.values().filter_map(|value| match value.node() {
        Node::Array(list) if is_list_of_objects(list) => Some(list),
        _ => None,
    });
    match (lists.next(), lists.next()) {
        (Some(only), None) => Some(only),
        _ => None,
    }
}

fn is_list_of_objects(list: Array<'_>) -> bool {
    let mut elements = list.elements().peekable();
    elements.peek().is_some() && elements.all(|element| matches!(element, Node::Object(_)))
}

fn read_wrapped(records: Array<'_>, rows: Rows) -> Result<()> {
    for (record, number) in records.elements().zip(1..) {
        if let Node::Object(record) = record {
            // It has been parsed once already, as a part of the whole file.
            let fields = Fields::from_json(record.text().as_bytes()).unwrap_or_default();
            rows(Row::held(fields, At::Record(number)))?;
        }
    }
    Ok(())
}

/// The error for the record that starts on `first_line` of its file.
fn malformed(first_line: usize, error: &serde_json::Error) -> Error {
    // The parser counts lines from the start of the record, so its own position is replaced.
    let message = error.to_string();
    let cause = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause);
    let position = match error.line() {
        0 | 1 => format!("column {}", error.column()),
        line => format!("line {}, column {}", first_line + line - 1, error.column()),
    };
    Error::input(format!(
        "line {first_line}: the record is not valid JSON: {cause} at {position}"
    ))
    .hint(
        "mend or remove that record; JSON needs double quotes, and has no NaN, comments or \
         trailing commas",
    )
}

struct Scanner<R> {
    reader: R,
    offset: u64,
    line: usize,
}

impl<R: BufRead> Scanner<R> {
    /// Skips to the next byte that means something, and gives it.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            match self.reader.fill_buf().map_err(failed)?.first().copied() {
                Some(b'\n') => self.line += 1,
                Some(b' ' | b'\t' | b'\r') => {}
                // Files that were joined have DOS end-of-file marks and byte-order marks inside.
                Some(0x1a | 0xef | 0xbb | 0xbf) => {}
                other => return Ok(other),
            }
            self.skip();
        }
    }

    fn skip(&mut self) {
        self.reader.consume(1);
        self.offset += 1;
    }

    /// Takes the bytes of the object that starts here, up to its closing brace. Without one, it
    /// takes them up to where the object must have ended, and the parser then says what is wrong.
    fn object(&mut self, one_line: bool) -> Result<Vec<u8>> {
        let mut json = Vec::new();
        let mut object = ObjectScan {
            one_line,
            ..ObjectScan::default()
        };
        loop {
            let chunk = self.reader.fill_buf().map_err(failed)?;
            let end = object.find_end(chunk);
            let is_done = end.is_some() || chunk.is_empty();
            let taken = end.unwrap_or(chunk.len());
            json.extend_from_slice(&chunk[..taken]);
            self.reader.consume(taken);
            self.offset += taken as u64;
            if json.len() > MAX_RECORD {
                let limit = format!("{} MiB in a record", MAX_RECORD >> 20);
                return Err(too_large(limit));
            }
            if is_done {
                self.line += object.line_breaks;
                return Ok(json);
            }
        }
    }
}

/// The state of a search for the end of one object, which may span many chunks.
#[derive(Default)]
struct ObjectScan {
    /// Whether the object must end on the line where it starts.
    one_line: bool,
    open_braces: usize,
    in_string: bool,
    after_backslash: bool,
    line_breaks: usize,
}

impl ObjectScan {
    /// Reads the next `chunk`. If the object ends there, it gives how many of its bytes belong.
    fn find_end(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut index = 0;
        while index < chunk.len() {
            if self.in_string && !self.after_backslash {
                // Most of a file is text in strings, which is skipped in one step.
                index += memchr::memchr3(b'"', b'\\', b'\n', &chunk[index..])?;
            }
            match chunk[index] {
                b'\n' if self.in_string || self.one_line => return Some(index),
                _ if self.after_backslash => self.after_backslash = false,
                b'"' => self.in_string = !self.in_string,
                byte if self.in_string => self.after_backslash = byte == b'\\',
                b'\n' => self.line_breaks += 1,
                b'{' => self.open_braces += 1,
                b'}' if self.open_braces == 1 => return Some(index + 1),
                b'}' => self.open_braces -= 1,
                _ => {}
            }
            index += 1;
        }
        None
    }
}
