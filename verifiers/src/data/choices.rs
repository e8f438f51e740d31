//! `data.choices`: one more input, which lists the distinct answers of the records that are kept.
//!
//! Every item gets the same sorted list, so it tells nothing about one item's answer. That stops
//! being so where records do not share their answers, and such data is refused.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

use super::{Format, Identity, IndexedRecord, Record};
use crate::fields::{FieldValue, Fields};
use crate::read::{Reader, Sink};
use crate::value::{self, Digest, quote, same_name};
use crate::{Task, benchmarks, kinds, scripts};

/// The most answers in the list.
const MAX_CHOICES: usize = 1000;
/// The largest share of the records that may have an answer which no other record has.
const MAX_UNSHARED: f64 = 0.8;

/// Refuses a task that cannot be given choices in the field `name`, whatever its records are.
pub(super) fn check_settings(task: &Task, name: &str) -> Result<()> {
    let format = super::format_name(task)?;
    if benchmarks::find(format).is_some() {
        let cause = format!("the `{format}` format fixes the inputs");
        return Err(Error::input(cause).hint("remove `data.choices`"));
    }
    if name.trim().is_empty() {
        return Err(Error::input("`data.choices` is empty")
            .hint("name the new field, such as `choices = \"labels\"`, or leave the key out"));
    }
    if task.data.answer.is_none() {
        return Err(Error::input("`data.choices` needs `data.answer`")
            .hint("name the field that holds the right answer, such as `answer = \"label\"`"));
    }
    if task.data.inputs.iter().any(|input| same_name(input, name)) {
        let cause = format!("both `data.inputs` and `data.choices` name {}", quote(name));
        return Err(Error::input(cause)
            .hint("`data.choices` adds an input by itself, so remove the name from one of them"));
    }
    if scripts::prepares(task) {
        return Err(Error::input(
            "`data.choices` cannot list the answers, because `prepare` may change them",
        )
        .hint("remove it, add the list in `prepare`, and name that field in `data.inputs`"));
    }
    Ok(())
}

/// Lists the answers of `records`, and gives the format that adds that list as the input `name`.
/// The records' hashes then cover it.
pub(super) fn add(
    task: &Task,
    format: Box<dyn Format>,
    name: &str,
    records: &mut [IndexedRecord],
    progress: &dyn Progress,
) -> Result<Box<dyn Format>> {
    // The kind says which spellings are one answer. The task's own has counted these records
    // already, so a second one is built.
    let mut kind = kinds::build(task)?;
    let mut tally = Tally::default();
    let mut count = |indexed: &IndexedRecord| -> Result<FieldValue> {
        let record = format.record(indexed.stored.fields()?)?;
        check_name_is_free(&record.fields, name)?;
        let answer = kind.admit(&record)?;
        tally.add(indexed.key, &answer, &record.answer)?;
        Ok(answer)
    };
    let mut answers = Vec::new();
    for indexed in records.iter() {
        answers.push(count(indexed).map_err(|e| e.context(indexed.location()))?);
    }
    tally.check_answers_are_shared()?;

    let choices = tally.choices();
    if let [only] = choices.as_slice() {
        progress.warn(&format!(
            "every record has the answer {}, so `data.choices` gives it away",
            quote(only)
        ));
    }
    let format = WithChoices {
        format,
        name: name.into(),
        choices: choices.into(),
    };
    for (indexed, answer) in records.iter_mut().zip(&answers) {
        let record = format.record(indexed.stored.fields()?)?;
        indexed.set_hashes(&format, &record, answer);
    }
    Ok(Box::new(format))
}

fn check_name_is_free(fields: &Fields, name: &str) -> Result<()> {
    if value::find(fields, name).is_none() {
        return Ok(());
    }
    Err(Error::input(format!(
        "`data.choices` names {}, and the record already has that field",
        quote(name)
    ))
    .hint("give `data.choices` a name that no field has"))
}

/// A format whose records each gain the list of answers, as their last input.
struct WithChoices {
    format: Box<dyn Format>,
    name: String,
    choices: FieldValue,
}

impl Format for WithChoices {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        self.format.read(reader, path, sink)
    }

    fn record(&self, fields: Fields) -> Result<Record> {
        let mut record = self.format.record(fields)?;
        for fields in [&mut record.input, &mut record.fields] {
            fields.insert(self.name.clone(), self.choices.clone());
        }
        Ok(record)
    }

    fn attachments(&self, record: &Record) -> Result<Fields> {
        self.format.attachments(record)
    }

    fn identity(&self) -> Identity {
        self.format.identity()
    }

    fn id_field(&self) -> Option<&str> {
        self.format.id_field()
    }
}

/// The answers that have been read so far.
#[derive(Default)]
struct Tally {
    /// Each answer, by the form that all its spellings share.
    answers: BTreeMap<String, Occurrences>,
}

#[derive(Default)]
struct Occurrences {
    /// The keys of the records that have the answer. Repeats share a key, and so count once.
    records: HashSet<Digest>,
    count_by_spelling: BTreeMap<String, usize>,
}

impl Tally {
    /// Counts the `answer` of the record with `key`, which spells it as `written`.
    fn add(&mut self, key: Digest, answer: &FieldValue, written: &FieldValue) -> Result<()> {
        if written.is_nested() {
            return Err(Error::input(
                "`data.choices` cannot list an answer that is a list or an object",
            )
            .hint("give each record one text or number as its answer, or remove the key"));
        }
        let spelling = written.text().trim().to_owned();
        // A `script` verifier allows records without an answer.
        if spelling.is_empty() {
            return Ok(());
        }
        let shared_form = answer.text().trim().to_owned();
        let occurrences = self.answers.entry(shared_form).or_default();
        occurrences.records.insert(key);
        *occurrences.count_by_spelling.entry(spelling).or_default() += 1;
        if self.answers.len() > MAX_CHOICES {
            return Err(Error::input(format!(
                "`data.choices` would list more than {MAX_CHOICES} answers"
            ))
            .hint("keep fewer of them with `data.where`, or remove `data.choices`"));
        }
        Ok(())
    }

    fn check_answers_are_shared(&self) -> Result<()> {
        let counts = self.answers.values().map(|answer| answer.records.len());
        let total: usize = counts.clone().sum();
        let unshared = counts.filter(|count| *count == 1).count();
        if unshared as f64 <= MAX_UNSHARED * total as f64 {
            return Ok(());
        }
        Err(Error::input(format!(
            "{unshared} of {total} records have an answer of their own, so `data.choices` would \
             give answers away"
        ))
        .hint("remove `data.choices`, or set `data.answer` to a label that records share"))
    }

    /// Each answer as it is most often spelt. Neither that nor the order follows the file's order.
    fn choices(&self) -> Vec<String> {
        let mut choices = Vec::new();
        for occurrences in self.answers.values() {
            let spellings = occurrences.count_by_spelling.iter();
            if let Some((commonest, _)) = spellings.max_by_key(|(_, count)| **count) {
                choices.push(commonest.clone());
            }
        }
        choices.sort();
        choices
    }
}
