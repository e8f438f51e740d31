//! Records from all over a file, by column.

use std::collections::{HashMap, HashSet};

use coevo_core::Result;
use serde_json::Value;

use super::Source;
use super::answers::{MAX_LABEL_WORDS, MAX_LABELS, count_words};
use super::names::Name;
use crate::data::is_conversation;
use crate::fields::{FieldValue, Fields};
use crate::value::{self, same_name};

/// A sample holds at most this many records, and about this many bytes.
const MAX_RECORDS: usize = 4096;
const MAX_BYTES: usize = 64 << 20;
/// The most fields that are looked at.
const MAX_COLUMNS: usize = 500;

pub struct Sample {
    /// The number of records in the whole file.
    pub records: usize,
    /// The fields that any record of the sample has, in the file's order.
    pub columns: Vec<Column>,
}

pub struct Column {
    pub name: String,
    pub words: Name,
    /// One for each record of the sample. It is unset where that lacks the field.
    cells: Vec<Option<FieldValue>>,
    /// The same as text, in lower case.
    pub texts: Vec<String>,
}

impl Sample {
    /// Keeps records at even steps, since a file may be sorted by its answers.
    pub fn read(source: &Source<'_>) -> Result<Self> {
        let size = |fields: &Fields| -> usize { fields.values().map(|it| it.text().len()).sum() };
        let mut records = 0_usize;
        let mut step = 1;
        let mut rows = Vec::new();
        let mut bytes = 0;
        source.read(|fields| {
            if records.is_multiple_of(step) {
                bytes += size(&fields);
                rows.push(fields);
            }
            records += 1;
            if rows.len() > MAX_RECORDS || (bytes > MAX_BYTES && rows.len() > 16) {
                rows = rows.drain(..).step_by(2).collect();
                bytes = rows.iter().map(size).sum();
                step *= 2;
            }
            Ok(())
        })?;

        let mut columns: Vec<Column> = Vec::new();
        let mut seen = HashSet::new();
        for name in rows.iter().flat_map(Fields::keys) {
            let is_new = columns.len() < MAX_COLUMNS
                && seen.insert(name)
                && !columns.iter().any(|known| same_name(&known.name, name));
            if is_new {
                columns.push(Column::of(name, &rows));
            }
        }
        Ok(Self { records, columns })
    }

    /// A sentence on the first id or name that several records share, such as a customer's.
    pub fn group_advice(&self) -> Option<String> {
        let is_group = |it: &&Column| {
            it.words.names_owner() && (3..=it.texts.len() / 2).contains(&it.distinct())
        };
        let name = &self.columns.iter().find(is_group)?.name;
        Some(format!(
            "Records share values of `{name}`. If those that do are alike, add `group = {name:?}` \
             under `[data]` to keep them in one split."
        ))
    }
}

impl Column {
    fn of(name: &str, rows: &[Fields]) -> Self {
        let cells: Vec<_> = rows
            .iter()
            .map(|row| value::find(row, name).cloned())
            .collect();
        let text = |cell: &Option<FieldValue>| cell.as_ref().map(|it| value::fold(&it.text()));
        Self {
            name: name.trim().into(),
            words: Name::new(name),
            texts: cells
                .iter()
                .map(|cell| text(cell).unwrap_or_default())
                .collect(),
            cells,
        }
    }

    /// The texts that are not empty.
    pub fn filled(&self) -> impl Iterator<Item = &String> + Clone {
        self.texts.iter().filter(|text| !text.is_empty())
    }

    pub fn distinct(&self) -> usize {
        self.filled().collect::<HashSet<_>>().len()
    }

    /// Whether every record has the field.
    pub fn is_shared(&self) -> bool {
        self.cells.iter().all(Option::is_some)
    }

    pub fn is_numeric(&self) -> bool {
        self.filled().all(|text| text.parse::<f64>().is_ok())
    }

    pub fn is_binary(&self) -> bool {
        let is_flag = |text: &String| ["0", "1", "true", "false"].contains(&text.as_str());
        self.distinct() == 2 && self.filled().all(is_flag)
    }

    /// Whether it only names or counts the records.
    pub fn is_id(&self) -> bool {
        const LEAST_COUNTED: usize = 10;
        let numbers: Option<Vec<i64>> = self.texts.iter().map(|text| text.parse().ok()).collect();
        let counts = numbers.is_some_and(|numbers| {
            numbers.len() >= LEAST_COUNTED && numbers.is_sorted_by(|a, b| a < b)
        });
        self.words.is_id() || (counts && !self.words.is_answer() && !self.words.is_input())
    }

    fn mean_words(&self) -> usize {
        let words: usize = self.filled().map(|text| count_words(text)).sum();
        words / self.filled().count().max(1)
    }

    /// Whether it holds a few short values, which repeat.
    pub fn has_labels(&self) -> bool {
        let most = MAX_LABELS.min(self.filled().count() / 2);
        (2..=most).contains(&self.distinct()) && self.mean_words() <= MAX_LABEL_WORDS
    }

    pub fn has_prose(&self) -> bool {
        self.mean_words() >= 3 && !self.has_labels()
    }

    /// Whether both hold labels, and either tells the other.
    pub fn is_twin_of(&self, other: &Self) -> bool {
        self.has_labels() && other.has_labels() && self.tells(other) && other.tells(self)
    }

    /// Whether records that agree in this field agree in `other` too.
    pub fn tells(&self, other: &Self) -> bool {
        let mut told = HashMap::new();
        let mut pairs = self.texts.iter().zip(&other.texts);
        pairs.all(|(own, other)| *told.entry(own).or_insert(other) == other)
    }

    /// Whether each value that it has, as JSON, passes `test`.
    pub fn holds(&self, test: impl Fn(&Value) -> bool) -> bool {
        let mut values = self.cells.iter().flatten().peekable();
        values.peek().is_some() && values.all(|it| it.is_nested() && test(&it.to_value()))
    }

    pub fn has_conversations(&self) -> bool {
        self.holds(is_conversation)
    }
}
