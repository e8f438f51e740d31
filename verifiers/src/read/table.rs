//! CSV and TSV, with whatever a spreadsheet put around the table.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use coevo_core::{Error, Result};

use super::column::Column;
use super::lines::{Line, Lines};
use super::{At, Row, Rows};
use crate::Task;
use crate::fields::Fields;
use crate::settings::ColumnType;
use crate::value::{quote, same_name};

const DELIMITERS: [char; 4] = [',', '\t', ';', '|'];
/// How many rows are searched for the header.
const SAMPLE: usize = 100;
/// First cells that mark a row of totals.
const TOTALS: [&str; 3] = ["total", "totals", "grand total"];

/// What a task says of its tables.
#[derive(Clone, Default)]
pub struct TableSettings {
    /// The names of the columns, where a table has no header.
    pub columns: Option<Vec<String>>,
    pub sheet: Option<String>,
    pub types: BTreeMap<String, ColumnType>,
    /// The columns that a model reads or writes, and in which `3.10` must not become `3.1`.
    pub shown: Vec<String>,
    /// Whether every cell is read as it was typed.
    pub is_all_text: bool,
}

impl TableSettings {
    pub fn of(task: &Task) -> Self {
        let data = &task.data;
        let mut shown = Vec::new();
        if task.reading_revision > 1 {
            shown.clone_from(&data.inputs);
            let labels = data
                .answer
                .iter()
                .filter(|_| task.verifier.kind == "choice");
            shown.extend(labels.flat_map(|answer| answer.names()).cloned());
        }
        Self {
            columns: data.columns.clone(),
            sheet: data.sheet.clone(),
            types: data.types.clone().unwrap_or_default(),
            shown,
            is_all_text: false,
        }
    }

    /// Settles whether the `column` with this `name` holds text, once all its cells have been seen.
    fn settle(&self, name: &str, column: &mut Column, warn: &dyn Fn(&str)) -> Result<()> {
        let given = self.types.iter().find(|(key, _)| same_name(key, name));
        let is_shown = self.shown.iter().any(|shown| same_name(shown, name));
        match given.map(|(_, given)| given) {
            Some(ColumnType::Number) if column.is_text() => {
                let cause = format!("the column {} holds a cell that is no number", quote(name));
                return Err(Error::input(cause).hint("mend it, or take it out of `data.types`"));
            }
            Some(ColumnType::Number) => {}
            Some(ColumnType::Text) => column.keep_text(),
            None if self.is_all_text => column.keep_text(),
            None if is_shown && column.has_meaningful_zeros() => {
                if let Some(cell) = column.altered_cell() {
                    warn(&format!(
                        "the column {} was read as text, so {cell} keeps its final zero; give it \
                         the type `number` in `data.types` if that does not matter, or else `text`",
                        quote(name)
                    ));
                }
                column.keep_text();
            }
            None => {
                if let Some(cell) = column.altered_cell().filter(|_| is_shown) {
                    warn(&format!(
                        "the column {} was read as numbers, so {cell} loses its final zero; give \
                         it the type `text` in `data.types` to keep that, or `number` if it does \
                         not matter",
                        quote(name)
                    ));
                }
            }
        }
        if column.is_ambiguous() {
            warn(&format!(
                "in the column {}, the comma of numbers such as 1,234 was read as a decimal point",
                quote(name)
            ));
        }
        Ok(())
    }
}

/// Reads the table in `text`. A first pass checks the rows and types the columns, and a second
/// hands the rows on.
pub fn read(
    text: &str,
    wanted: &[&str],
    settings: &TableSettings,
    warn: &dyn Fn(&str),
    rows: Rows,
) -> Result<()> {
    let table = match &settings.columns {
        Some(names) => Some(Table::without_header(text, names)?),
        None => Table::find(text, wanted),
    };
    let Some(mut table) = table else {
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
    let mut columns = table.columns(wanted, warn)?;
    for (name, column) in table.header.cells.iter().zip(&mut columns) {
        settings.settle(name, column, warn)?;
    }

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

    /// The table whose every row is a record, with the delimiter that gives a cell for each name.
    fn without_header(text: &'a str, names: &[String]) -> Result<Self> {
        let fitting_rows = |delimiter: &char| {
            let lines = Lines::new(text, *delimiter).take(SAMPLE).flatten();
            lines.filter(|line| line.cells.len() == names.len()).count()
        };
        let fitting = DELIMITERS
            .into_iter()
            .filter(|delimiter| fitting_rows(delimiter) > 0);
        let Some(delimiter) = fitting.rev().max_by_key(fitting_rows) else {
            let cause = format!(
                "no row has {} cells, one for each named column",
                names.len()
            );
            return Err(Error::input(cause).hint("name every column, in the file's order"));
        };
        let header = Line {
            number: 1,
            cells: names.into(),
        };
        let body = Lines::new(text, delimiter);
        Ok(Self { header, body })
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
                .hint(
                    "rename or remove one of them; if the table has no header, name its columns \
                     in `data.columns`, or for `coevo new` with `--columns`",
                ));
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
        Ok(columns)
    }
}
