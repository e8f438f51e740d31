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
