//! Cuts the text of a table into rows and cells.
//!
//! The `csv` crate cannot do this here: it accepts a stray quote, and silently joins rows.

use coevo_core::{Error, Result};

use super::{At, MAX_RECORD, too_large};
use crate::value::same_name;

/// The most cells in a row.
const MAX_CELLS: usize = 100_000;
/// What DOS put at the end of a text file.
const END_OF_FILE: char = '\x1a';

/// One row, which has at least one cell. A quoted cell may make it span several lines.
pub struct Line {
    /// The number of its first line in the file.
    pub number: usize,
    pub cells: Vec<String>,
}

impl Line {
    /// The number of cells that are not empty. Those before them count too, unless the row is a
    /// mere title, because pandas and R give their column of row numbers no name.
    pub fn width(&self) -> usize {
        let filled = self.cells.iter().filter(|cell| !cell.is_empty()).count();
        let leading = self.cells.iter().take_while(|cell| cell.is_empty()).count();
        if filled > 1 { leading + filled } else { filled }
    }

    /// Whether one of the cells is the name of `field`.
    pub fn names(&self, field: &str) -> bool {
        self.cells.iter().any(|cell| same_name(cell, field))
    }
}

/// The rows that are not empty. After a malformed row, it goes on at the next line.
#[derive(Clone)]
pub struct Lines<'a> {
    rest: &'a str,
    /// The number of the line with which `rest` starts.
    number: usize,
    pub delimiter: char,
    /// Whether a cell that starts with a double quote is a quoted one.
    pub quoting: bool,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str, delimiter: char) -> Self {
        Self {
            rest: text.trim_end_matches(END_OF_FILE),
            number: 1,
            delimiter,
            quoting: true,
        }
    }

    /// The cells of the next row, and the text after it.
    fn row(&self) -> Result<(Vec<String>, &'a str)> {
        let mut cells = Vec::new();
        let mut rest = self.rest;
        loop {
            let (cell, after) = self.cell(rest)?;
            if self.rest.len() - after.len() > MAX_RECORD || cells.len() >= MAX_CELLS {
                let limit = format!("{} MiB and {MAX_CELLS} cells in a row", MAX_RECORD >> 20);
                return Err(too_large(limit));
            }
            // Text of several lines may be code, whose indentation counts.
            if cell.contains('\n') {
                cells.push(cell);
            } else {
                cells.push(cell.trim().into());
            }
            match after.chars().next() {
                None => return Ok((cells, after)),
                Some('\n') => return Ok((cells, &after[1..])),
                Some(next) if next == self.delimiter => rest = &after[1..],
                Some(_) => return Err(stray_quote()),
            }
        }
    }

    /// The cell with which `text` starts, and the text after it.
    fn cell(&self, text: &'a str) -> Result<(String, &'a str)> {
        let mut rest = text.trim_start_matches(' ');
        if !(self.quoting && rest.starts_with('"')) {
            let end = memchr::memchr2(self.delimiter as u8, b'\n', text.as_bytes());
            let (cell, after) = text.split_at(end.unwrap_or(text.len()));
            return Ok((cell.into(), after));
        }
        let mut cell = String::new();
        while let Some(inside) = rest.strip_prefix('"') {
            let (part, after) = inside.split_once('"').ok_or_else(stray_quote)?;
            cell.push_str(part);
            // Two quotes in a row stand for one, and the cell goes on.
            if after.starts_with('"') {
                cell.push('"');
            }
            rest = after;
        }
        Ok((cell, rest.trim_start_matches(' ')))
    }

    /// Moves on to `rest`, which is an end of the text.
    fn advance(&mut self, rest: &'a str) {
        let passed = &self.rest[..self.rest.len() - rest.len()];
        self.number += passed.matches('\n').count();
        self.rest = rest;
    }
}

fn stray_quote() -> Error {
    Error::input("a quote opens a cell and does not close it")
        .hint("put the whole cell in double quotes, and write each quote inside it twice")
}

impl Iterator for Lines<'_> {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Result<Line>> {
        while !self.rest.is_empty() {
            let number = self.number;
            match self.row() {
                Ok((cells, rest)) => {
                    self.advance(rest);
                    if !cells.iter().all(String::is_empty) {
                        return Some(Ok(Line { number, cells }));
                    }
                }
                Err(error) => {
                    let (_, next_line) = self.rest.split_once('\n').unwrap_or_default();
                    self.advance(next_line);
                    return Some(Err(error.context(At::Line(number))));
                }
            }
        }
        None
    }
}
