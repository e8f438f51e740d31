//! CSV and TSV, with whatever a spreadsheet put around the table.
//!
//! Cells are cut here, because the `csv` crate accepts a stray quote and silently joins rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use coevo_core::{Error, Result};

use super::column::Column;
use super::{At, MAX_RECORD, Row, Rows, too_large};
use crate::fields::Fields;
use crate::value::{quote, same_name};

const DELIMITERS: [char; 4] = [',', '\t', ';', '|'];
/// How many rows are searched for the header.
const SAMPLE: usize = 100;
/// The most cells in a row.
const MAX_CELLS: usize = 100_000;
/// First cells that mark a row of totals.
const TOTALS: [&str; 3] = ["total", "totals", "grand total"];
/// What DOS put at the end of a text file.
const END_OF_FILE: char = '\x1a';

/// Reads the table in `text`. A first pass checks the rows and types the columns, and a second
/// hands the rows on.
pub fn read(text: &str, wanted: &[&str], warn: &dyn Fn(&str), rows: Rows) -> Result<()> {
    let Some(mut table) = Table::find(text, wanted) else {
        // The text is empty, or it starts with malformed rows. The first of those is the error.
        for line in Lines::new(text, ',') {
            line?;
        }
        return Ok(());
    };
    // Tab-separated files often have no quoting at all, and so may hold stray quotes.
    if table.body.delimiter == '\t' && table.body.clone().any(|line| line.is_err()) {
        table.body.quoting = false;
    }
    table.check_header()?;
    let columns = table.columns(wanted, warn)?;

    for line in table.records() {
        let Line { number, mut cells } = line?;
        cells.resize(columns.len(), String::new());
        let mut fields = Fields::new();
        for ((name, column), cell) in table.header.cells.iter().zip(&columns).zip(cells) {
            if !name.is_empty() {
                fields.insert(name.clone(), column.value(cell).into());
            }
        }
        rows(Row::held(fields, At::Line(number)))?;
    }
    Ok(())
}

struct Table<'a> {
    header: Line,
    /// The lines after the header.
    body: Lines<'a>,
}

/// How likely a row is to be the header. The fields are compared in order, and less is likelier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HeaderRank {
    /// How many of the wanted fields it names.
    named: Reverse<usize>,
    /// How many rows have the commonest width, or 0 if this one is narrower than that.
    regular_rows: Reverse<usize>,
    index: usize,
}

impl<'a> Table<'a> {
    /// Finds the delimiter and the header. The header is the row that names most of `wanted`, or
    /// else the first that is as wide as most rows.
    fn find(text: &'a str, wanted: &[&str]) -> Option<Self> {
        let mut ranked = Vec::new();
        for delimiter in DELIMITERS {
            let candidates = Self::candidates(Lines::new(text, delimiter));
            let mut rows_by_width = BTreeMap::<usize, usize>::new();
            for table in &candidates {
                *rows_by_width.entry(table.header.width()).or_default() += 1;
            }
            let (usual_width, usual_rows) = rows_by_width
                .into_iter()
                .max_by_key(|(width, rows)| (*rows, *width))
                .unwrap_or_default();
            for (index, table) in candidates.into_iter().enumerate() {
                let header = &table.header;
                let is_regular = usual_width > 1 && header.width() >= usual_width;
                let rank = HeaderRank {
                    named: Reverse(wanted.iter().filter(|name| header.names(name)).count()),
                    regular_rows: Reverse(if is_regular { usual_rows } else { 0 }),
                    index,
                };
                ranked.push((rank, table));
            }
        }
        let (_, best) = ranked.into_iter().min_by_key(|(rank, _)| *rank)?;
        Some(best)
    }

    /// For each of the first `lines` that is well formed, the table that has it as its header.
    fn candidates(mut lines: Lines<'a>) -> Vec<Self> {
        let mut candidates = Vec::new();
        for _ in 0..SAMPLE {
            if let Some(Ok(header)) = lines.next() {
                let body = lines.clone();
                candidates.push(Self { header, body });
            }
        }
        candidates
    }

    fn check_header(&self) -> Result<()> {
        let mut seen = HashSet::new();
        for name in self.header.cells.iter().filter(|name| !name.is_empty()) {
            if !seen.insert(name) {
                return Err(Error::input(format!(
                    "line {}: two columns are called {}",
                    self.header.number,
                    quote(name)
                ))
                .hint("rename or remove one of them"));
            }
        }
        Ok(())
    }

    /// The body, without the copies of the header that joining files leaves.
    fn records(&self) -> impl Iterator<Item = Result<Line>> {
        let is_header = |line: &Line| line.cells == self.header.cells;
        let body = self.body.clone();
        body.filter(move |line| !line.as_ref().is_ok_and(is_header))
    }

    /// Checks the width of each record, and finds what each column holds.
    fn columns(&self, wanted: &[&str], warn: &dyn Fn(&str)) -> Result<Vec<Column>> {
        let names = &self.header.cells;
        let delimiter = self.body.delimiter;
        // A row may stop after the last wanted column, and may go on with empty cells.
        let is_wanted = |name: &String| wanted.iter().any(|wanted| same_name(wanted, name));
        let least_cells = names.iter().rposition(is_wanted).map_or(0, |last| last + 1);
        let last_named = names.iter().rposition(|name| !name.is_empty());
        let width = last_named.map_or(0, |last| last + 1);

        let mut columns = vec![Column::default(); width];
        for line in self.records() {
            let Line { number, cells } = line?;
            let overflows = cells.iter().skip(width).any(|cell| !cell.is_empty());
            if cells.len() < least_cells || overflows {
                return Err(Error::input(format!(
                    "line {number}: {} cells under {width} headings",
                    cells.len()
                ))
                .hint(format!(
                    "quote any cell that holds {delimiter:?}, and remove notes or totals from \
                     the table"
                )));
            }
            if TOTALS
                .iter()
                .any(|total| total.eq_ignore_ascii_case(&cells[0]))
            {
                warn(&format!(
                    "line {number} looks like a row of totals, and was read as a record"
                ));
            }
            for (column, cell) in columns.iter_mut().zip(&cells) {
                column.see(cell, delimiter);
            }
        }
        for (name, column) in names.iter().zip(&columns) {
            if column.is_ambiguous() {
                warn(&format!(
                    "in the column {}, the comma of numbers such as 1,234 was read as a decimal \
                     point",
                    quote(name)
                ));
            }
        }
        Ok(columns)
    }
}

/// One row, which has at least one cell. A quoted cell may make it span several lines.
struct Line {
    /// The number of its first line in the file.
    number: usize,
    cells: Vec<String>,
}

impl Line {
    /// The number of cells that are not empty.
    fn width(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether one of the cells is the name of `field`.
    fn names(&self, field: &str) -> bool {
        self.cells.iter().any(|cell| same_name(cell, field))
    }
}

/// The rows that are not empty. After a malformed row, it goes on at the next line.
#[derive(Clone)]
struct Lines<'a> {
    rest: &'a str,
    /// The number of the line with which `rest` starts.
    number: usize,
    delimiter: char,
    /// Whether a cell that starts with a double quote is a quoted one.
    quoting: bool,
}

impl<'a> Lines<'a> {
    fn new(text: &'a str, delimiter: char) -> Self {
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
