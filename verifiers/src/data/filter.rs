//! `data.where`: which records a task keeps, and why it would keep none.
//!
//! Values are compared as text, so that a number in a CSV file agrees with a string in a JSON file.

use std::collections::BTreeSet;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result, text};

use super::{IndexedRecord, answer};
use crate::fields::Fields;
use crate::value::{self, quote};
use crate::{AnswerFields, DataSettings};

/// Applies `data.where` to each record that is read, and remembers enough to explain a mistake.
pub(super) struct Filter<'a> {
    conditions: Vec<Condition<'a>>,
    /// Under `data.skip_unanswered`, the answer that a record must have.
    required_answer: Option<&'a AnswerFields>,
    has_kept_any: bool,
}

impl<'a> Filter<'a> {
    pub fn new(data: &'a DataSettings) -> Self {
        let mut conditions = Vec::new();
        for (field, accepted) in data.filter.iter().flatten() {
            conditions.push(Condition {
                field: FieldReader::new(field),
                accepted: &accepted.0,
                unseen: accepted.0.clone(),
                seen: Spellings::default(),
            });
        }
        Self {
            conditions,
            required_answer: data
                .answer
                .as_ref()
                .filter(|_| data.skip_unanswered == Some(true)),
            has_kept_any: false,
        }
    }

    /// Whether a record with `fields` matches every field of `data.where`, and is not skipped.
    pub fn keeps(&mut self, fields: &Fields) -> bool {
        let mut is_kept = self
            .required_answer
            .is_none_or(|it| answer::is_given(fields, it));
        // Every condition has to see every record, so this does not stop at the first mismatch.
        for condition in &mut self.conditions {
            is_kept &= condition.matches(fields);
        }
        self.has_kept_any |= is_kept;
        is_kept
    }

    /// Fails if `data.where` names a field or a value that no record had, or has kept nothing.
    pub fn check(&self, progress: &dyn Progress) -> Result<()> {
        for condition in &self.conditions {
            condition.check().map_err(|e| e.context("`data.where`"))?;
            condition.warn_of_other_spelling(progress);
        }
        if !self.has_kept_any && self.required_answer.is_some() {
            return Err(Error::input("no record that is kept has an answer")
                .hint("check `data.answer`; without `data.skip_unanswered`, the cause is named"));
        }
        if self.has_kept_any || self.conditions.is_empty() {
            return Ok(());
        }
        Err(
            Error::input("no record matches all the fields of `data.where` at once")
                .hint("remove one of its fields, or list more values"),
        )
    }
}

/// The sorted, distinct values of the field `name` in `records`, as `data.where` compares them.
pub(super) fn distinct_values(records: &[IndexedRecord], name: &str) -> Result<Vec<String>> {
    let mut field = FieldReader::new(name);
    let mut values = BTreeSet::new();
    for record in records {
        values.insert(field.text(&record.stored.fields()?));
    }
    field.check()?;
    Ok(values.into_iter().collect())
}

/// One field of `data.where`.
struct Condition<'a> {
    field: FieldReader<'a>,
    accepted: &'a BTreeSet<String>,
    /// The accepted values that no record has had so far.
    unseen: BTreeSet<String>,
    seen: Spellings,
}

impl Condition<'_> {
    fn matches(&mut self, fields: &Fields) -> bool {
        let found = self.field.text(fields);
        self.unseen.remove(&found);
        self.seen.add(&found);
        self.accepted.contains(&found)
    }

    fn check(&self) -> Result<()> {
        self.field.check()?;
        let Some(unseen) = self.unseen.first() else {
            return Ok(());
        };
        Err(Error::input(format!(
            "no record has {} in the field {}",
            quote(unseen),
            quote(self.field.name)
        ))
        .hint(self.seen.suggest(unseen)))
    }

    /// Warns if records were left out for as little as their letter case or a full stop.
    fn warn_of_other_spelling(&self, progress: &dyn Progress) {
        let loose = |text: &String| value::fold(text.trim_end_matches('.'));
        let accepted: BTreeSet<_> = self.accepted.iter().map(loose).collect();
        let mut refused = self.seen.0.difference(self.accepted);
        if let Some(spelling) = refused.find(|text| accepted.contains(&loose(text))) {
            progress.warn(&format!(
                "`data.where` leaves out the records that have {} in the field {}; list that \
                 spelling too if they belong",
                quote(spelling),
                quote(self.field.name)
            ));
        }
    }
}

/// Reads one field from many records, at least one of which must have it.
struct FieldReader<'a> {
    name: &'a str,
    is_found: bool,
    other_names: Spellings,
}

impl<'a> FieldReader<'a> {
    fn new(name: &'a str) -> Self {
        Self {
            name,
            is_found: false,
            other_names: Spellings::default(),
        }
    }

    /// The field's value as trimmed text. A missing field is like an empty cell.
    fn text(&mut self, fields: &Fields) -> String {
        if let Some(found) = value::find(fields, self.name) {
            self.is_found = true;
            return found.text().trim().into();
        }
        if !self.is_found {
            for name in fields.keys() {
                self.other_names.add(name);
            }
        }
        String::new()
    }

    fn check(&self) -> Result<()> {
        if self.is_found {
            return Ok(());
        }
        let cause = format!("no record has the field {}", quote(self.name));
        Err(Error::input(cause).hint(self.other_names.suggest(self.name)))
    }
}

/// Names or values from the data, which a hint may offer. Only so many are kept, and only their
/// starts, because a field can hold a long and different text in every record.
#[derive(Default)]
struct Spellings(BTreeSet<String>);

impl Spellings {
    const MAX_KEPT: usize = 10_000;
    const MAX_CHARACTERS: usize = 200;
    const MAX_LISTED: usize = 30;

    fn add(&mut self, spelling: &str) {
        if self.0.len() < Self::MAX_KEPT && !self.0.contains(spelling) {
            let start = spelling.chars().take(Self::MAX_CHARACTERS);
            self.0.insert(start.collect());
        }
    }

    /// A hint for the unknown `word`: its nearest spelling, or else some that the data has.
    fn suggest(&self, word: &str) -> String {
        let known = self.0.iter().map(String::as_str);
        if let Some(nearest) = text::nearest(word, known.clone()) {
            return format!("did you mean {}?", quote(nearest));
        }
        let listed: Vec<_> = known.take(Self::MAX_LISTED).map(quote).collect();
        format!("use one that the data has, such as {}", listed.join(", "))
    }
}
