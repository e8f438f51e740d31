//! Decides whether a table's column holds numbers or text, and converts its cells.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Number, Value};

use crate::value::regex;

/// A cell that is a number. Leading zeros or more than 18 digits mark a code, which stays text.
static NUMBER: LazyLock<Regex> =
    LazyLock::new(|| regex(r"^-?(0|[1-9][0-9]{0,17})([.,][0-9]+)?([eE][-+]?[0-9]{1,2})?$"));

/// What a column's cells have been so far.
#[derive(Clone, Default)]
pub struct Column {
    /// Whether some cell is not a number, which makes them all text.
    is_text: bool,
    has_values: bool,
    has_points: bool,
    has_commas: bool,
    /// Whether some comma could not be a thousands separator.
    has_decimal_commas: bool,
    /// The first cell that would lose a final zero as a number, as `3.10` would.
    padded: Option<String>,
    /// The number of decimals in the latest cell, and whether any earlier one had another.
    decimals: Option<usize>,
    has_mixed_decimals: bool,
}

/// Whether `cell` is a number that is written with a final zero which its value lacks.
pub fn is_padded(cell: &str) -> bool {
    cell.ends_with('0')
        && !cell.ends_with(".0")
        && cell.contains('.')
        && !cell.contains(['e', 'E'])
        && NUMBER.is_match(cell)
}

impl Column {
    /// Takes note of one cell, in a table whose cells are parted by `delimiter`.
    pub fn see(&mut self, cell: &str, delimiter: char) {
        if self.is_text || cell.is_empty() {
            return;
        }
        self.has_values = true;
        self.has_points |= cell.contains('.');
        if let Some((whole, decimals)) = cell.trim_start_matches('-').split_once(',') {
            self.has_commas = true;
            self.has_decimal_commas |= decimals.len() != 3 || whole.len() > 3 || whole == "0";
        }
        // A comma is a decimal point only in a file with semicolons, and a column without points.
        let allows_commas = delimiter == ';' && !self.has_points;
        self.is_text = !NUMBER.is_match(cell) || (self.has_commas && !allows_commas);

        let decimals = cell
            .split_once('.')
            .map_or(0, |(_, decimals)| decimals.len());
        self.has_mixed_decimals |= self
            .decimals
            .replace(decimals)
            .is_some_and(|it| it != decimals);
        if self.padded.is_none() && is_padded(cell) {
            self.padded = Some(cell.into());
        }
    }

    /// Has every cell read as it was typed.
    pub fn keep_text(&mut self) {
        self.is_text = true;
    }

    pub fn is_text(&self) -> bool {
        self.is_text
    }

    /// A cell that the column's numbers do not give back as it was typed.
    pub fn altered_cell(&self) -> Option<&str> {
        self.padded.as_deref().filter(|_| !self.is_text)
    }

    /// Whether its final zeros mean something, as in `3.9` and `3.10`. A program that pads numbers
    /// gives all of them as many decimals.
    pub fn has_meaningful_zeros(&self) -> bool {
        self.padded.is_some() && self.has_mixed_decimals
    }

    /// Whether its commas are read as decimal points, though each could separate thousands.
    pub fn is_ambiguous(&self) -> bool {
        !self.is_text && self.has_commas && !self.has_decimal_commas
    }

    /// The value of a cell, once all have been seen. Among numbers, an empty cell is null.
    pub fn value(&self, cell: String) -> Value {
        if self.is_text || !self.has_values {
            return cell.into();
        }
        cell.replace(',', ".")
            .parse::<Number>()
            .map_or(Value::Null, Value::Number)
    }
}
