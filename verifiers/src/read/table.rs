//! CSV and TSV, with whatever a spreadsheet put around the table.
//!
//! The `csv` crate accepts a stray quote and joins rows without a word, so cells are cut here.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use coevo_core::{Error, Result};
use regex::Regex;
use serde_json::{Number, Value};

use super::{At, MAX_RECORD, Row, Rows, too_large};
use crate::value::{quote, same_name};

/// How many rows are searched for the header.
const SAMPLE: usize = 100;

pub fn read(text: &str, wanted: &[&str], warn: &dyn Fn(&str), rows: Rows) -> Result<()> {
    let Some((mut body, header)) = find_header(text, wanted) else {
        return Lines::new(text, ',').try_for_each(|line| line.map(drop));
    };
    // Tab-separated files often have no quoting at all.
    body.quoting = body.delimiter != '\t' || body.clone().all(|line| line.is_ok());
    let names = &header.cells;
    let mut seen = std::collections::HashSet::new();
    if let Some(name) = names
        .iter()
        .find(|name| !name.is_empty() && !seen.insert(*name))
    {
        return Err(Error::input(format!(
            "line {}: two columns are called {}",
            header.number,
            quote(name)
        ))
        .hint("rename or remove one of them"));
    }
    let is_wanted = |name: &String| wanted.iter().any(|wanted| same_name(wanted, name));
    let needed = names.iter().rposition(is_wanted).map_or(0, |last| last + 1);
    let width = names
        .iter()
        .rposition(|name| !name.is_empty())
        .map_or(0, |last| last + 1);
    // Files that were joined repeat their header.
    let records = || {
        body.clone()
            .filter(|line| !line.as_ref().is_ok_and(|line| line.cells == *names))
    };

    let mut columns = vec![Column::default(); width];
    for line in records() {
        let Line { number, cells } = line?;
        if cells.len() < needed || cells.iter().skip(width).any(|cell| !cell.is_empty()) {
            return Err(Error::input(format!(
                "line {number}: {} cells under {width} headings",
                cells.len()
            ))
            .hint(format!(
                "quote any cell that holds {:?}, and remove notes or totals from the table",
                body.delimiter
            )));
        }
        if ["total", "totals", "grand total"]
            .iter()
            .any(|total| total.eq_ignore_ascii_case(&cells[0]))
        {
            warn(&format!(
                "line {number} looks like a row of totals, and was read as a record"
            ));
        }
        columns
            .iter_mut()
            .zip(&cells)
            .for_each(|(column, cell)| column.see(cell, body.delimiter));
    }
    for (name, _) in names
        .iter()
        .zip(&columns)
        .filter(|(_, column)| column.is_ambiguous())
    {
        warn(&format!(
            "in the column {}, the comma of numbers such as 1,234 was read as a decimal point",
            quote(name)
        ));
    }
    for line in records() {
        let Line { number, cells } = line?;
        let cells = cells.into_iter().chain(std::iter::repeat(String::new()));
        let named = names
            .iter()
            .zip(&columns)
            .zip(cells)
            .filter(|((name, _), _)| !name.is_empty());
        let fields = named
            .map(|((name, column), cell)| (name.clone(), column.value(cell)))
            .collect();
        rows(Row::held(fields, At::Line(number)))?;
    }
    Ok(())
}

/// The header, and the lines after it. It is the row that names most of `wanted`; failing that,
/// the first that is as wide as most rows.
fn find_header<'a>(text: &'a str, wanted: &[&str]) -> Option<(Lines<'a>, Line)> {
    let mut candidates = Vec::new();
    for delimiter in [',', '\t', ';', '|'] {
        let mut lines = Lines::new(text, delimiter);
        let sample: Vec<_> = (0..SAMPLE)
            .filter_map(|_| lines.next()?.ok().map(|line| (lines.clone(), line)))
            .collect();
        let mut widths = BTreeMap::<usize, usize>::new();
        sample
            .iter()
            .for_each(|(_, line)| *widths.entry(line.filled()).or_default() += 1);
        let (width, rows) = widths
            .into_iter()
            .max_by_key(|(width, rows)| (*rows, *width))
            .unwrap_or_default();
        for (place, (rest, line)) in sample.into_iter().enumerate() {
            let named = wanted
                .iter()
                .filter(|name| line.cells.iter().any(|cell| same_name(cell, name)))
                .count();
            let regularity = if width > 1 && line.filled() >= width {
                rows
            } else {
                0
            };
            candidates.push(((std::cmp::Reverse((named, regularity)), place), rest, line));
        }
    }
    candidates
        .into_iter()
        .min_by_key(|(rank, ..)| *rank)
        .map(|(_, rest, line)| (rest, line))
}

struct Line {
    number: usize,
    cells: Vec<String>,
}

impl Line {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// The rows that are not empty. After a malformed one it goes on at the next line.
#[derive(Clone)]
struct Lines<'a> {
    rest: &'a str,
    number: usize,
    delimiter: char,
    quoting: bool,
}

impl<'a> Lines<'a> {
    fn new(text: &'a str, delimiter: char) -> Self {
        Self {
            rest: text.trim_end_matches('\x1a'),
            number: 1,
            delimiter,
            quoting: true,
        }
    }

    /// The cells of the next row, and the text after it.
    fn cells(&self) -> Result<(Vec<String>, &'a str)> {
        let stray = || {
            Error::input("a quote opens a cell and does not close it")
                .hint("put the whole cell in double quotes, and write each quote inside it twice")
        };
        let (mut cells, mut rest) = (Vec::new(), self.rest);
        loop {
            let mut cell = String::new();
            if self.quoting && rest.trim_start_matches(' ').starts_with('"') {
                rest = rest.trim_start_matches(' ');
                while let Some(inside) = rest.strip_prefix('"') {
                    let (part, after) = inside.split_once('"').ok_or_else(stray)?;
                    cell.push_str(part);
                    cell.extend(after.starts_with('"').then_some('"'));
                    rest = after;
                }
                rest = rest.trim_start_matches(' ');
            } else {
                let end = memchr::memchr2(self.delimiter as u8, b'\n', rest.as_bytes())
                    .unwrap_or(rest.len());
                (cell, rest) = (rest[..end].into(), &rest[end..]);
            }
            if self.rest.len() - rest.len() > MAX_RECORD || cells.len() >= 100_000 {
                return Err(too_large(format_args!(
                    "{} MiB and 100000 cells in a row",
                    MAX_RECORD >> 20
                )));
            }
            // Text of several lines may be code, whose indentation counts.
            cells.push(if cell.contains('\n') {
                cell
            } else {
                cell.trim().into()
            });
            match rest.chars().next() {
                None => return Ok((cells, rest)),
                Some('\n') => return Ok((cells, &rest[1..])),
                Some(next) if next == self.delimiter => rest = &rest[1..],
                Some(_) => return Err(stray()),
            }
        }
    }
}

impl Iterator for Lines<'_> {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Result<Line>> {
        while !self.rest.is_empty() {
            let (number, cells) = (self.number, self.cells());
            let next_line = || self.rest.split_once('\n').unwrap_or_default().1;
            let rest = cells
                .as_ref()
                .map_or_else(|_| next_line(), |(_, rest)| *rest);
            self.number += self.rest[..self.rest.len() - rest.len()]
                .matches('\n')
                .count();
            self.rest = rest;
            match cells {
                Ok((cells, _)) if cells.iter().all(String::is_empty) => {}
                Ok((cells, _)) => return Some(Ok(Line { number, cells })),
                Err(error) => return Some(Err(error.context(At::Line(number)))),
            }
        }
        None
    }
}

/// What a column's cells have been so far. One that holds only numbers gives numbers.
#[derive(Clone, Default)]
struct Column {
    text: bool,
    numbers: bool,
    points: bool,
    commas: bool,
    /// Some comma could not be a thousands separator.
    decimal_commas: bool,
}

impl Column {
    fn see(&mut self, cell: &str, delimiter: char) {
        // Leading zeros and long runs of digits mark codes, which a number would spoil.
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^-?(0|[1-9][0-9]{0,17})([.,][0-9]+)?([eE][-+]?[0-9]{1,2})?$")
                .expect("a valid pattern")
        });
        if self.text || cell.is_empty() {
            return;
        }
        self.numbers = true;
        self.points |= cell.contains('.');
        if let Some((whole, decimals)) = cell.trim_start_matches('-').split_once(',') {
            self.commas = true;
            self.decimal_commas |= decimals.len() != 3 || whole.len() > 3 || whole == "0";
        }
        self.text = !NUMBER.is_match(cell) || (self.commas && (self.points || delimiter != ';'));
    }

    fn is_ambiguous(&self) -> bool {
        !self.text && self.commas && !self.decimal_commas
    }

    fn value(&self, cell: String) -> Value {
        if self.text || !self.numbers {
            return cell.into();
        }
        cell.replace(',', ".")
            .parse::<Number>()
            .map_or(Value::Null, Value::Number)
    }
}
