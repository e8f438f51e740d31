//! From rows to records and splits: who may see which part of a record, and when two are the same.

pub mod answer;
mod choices;
mod deal;
mod filter;
mod index;
mod lists;
pub mod records;
pub mod seeds;
mod split;

use std::collections::BTreeMap;
use std::path::Path;

use coevo_core::service::progress::Silent;
use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result, text};

pub use answer::is_conversation;
use filter::Filter;
pub use index::IndexedRecord;
use index::Indexer;
pub use lists::listed;
use records::Records;
use split::Pool;

use crate::fields::{FieldValue, Fields};
use crate::kinds::Kind;
use crate::read::{MAX_RECORDS, Reader, Sink, TableSettings, too_large};
use crate::value::quote;
use crate::{SplitSource, Task, benchmarks};

/// The format of any table whose fields `[data]` names.
const RECORDS: &str = "records";
/// The format of files that only `prepare` reads.
pub const FILES: &str = "files";

/// One record, with the part that a guest sees set apart from the rest.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub id: Option<String>,
    pub domain: Option<String>,
    /// A guest sees this and the format's attachments, and nothing else of the record.
    pub input: Fields,
    /// The right output, or null where there is none.
    pub answer: FieldValue,
    /// The whole record, for scorers and tools.
    pub fields: Fields,
}

/// How much of a record decides an item's verdict, and which records are repeats.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    /// The inputs and the answer decide. Records with the same inputs are repeats.
    Answer,
    /// Every field may decide. Records with the same inputs are repeats.
    Fields,
    /// Hidden fields shape the problem itself, so records are repeats only if they are alike in
    /// every field but the id.
    Whole,
}

/// One value of `data.format`.
pub trait Format: Send + Sync {
    /// Hands each row at `path` to `sink`.
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        reader.read(path, &[], sink)
    }

    /// Divides a row into what a guest sees and what it does not.
    ///
    /// Nothing of the input may depend on a hidden field, not even the order of its keys.
    fn record(&self, fields: Fields) -> Result<Record>;

    /// Bulky inputs that a guest sees and a policy does not, such as a whole conversation.
    fn attachments(&self, _record: &Record) -> Result<Fields> {
        Ok(Fields::new())
    }

    fn identity(&self) -> Identity {
        Identity::Whole
    }

    /// A field that only names a record, and so does not set it apart from a repeat.
    fn id_field(&self) -> Option<&str> {
        None
    }
}

/// The records of each split, in their fixed order.
pub type Splits = BTreeMap<Split, Vec<IndexedRecord>>;

fn empty_splits() -> Splits {
    Split::ALL.map(|split| (split, Vec::new())).into()
}

/// Gives the task's format, and the records of each split.
pub fn load(
    task: &Task,
    kind: &mut dyn Kind,
    reader: &mut Reader,
) -> Result<(Box<dyn Format>, Splits)> {
    if let Some(name) = &task.data.choices {
        choices::check_settings(task, name)?;
    }
    let Some(mut format) = open_format(task, kind.about().needs_answer)? else {
        check_nothing_needs_records(task)?;
        let (format, splits) = seeds::load(task, kind.about())?;
        return Ok((format, repeat(task, splits)?));
    };
    let mut pool = Pool::read(Indexer {
        task,
        format: &*format,
        kind: Some(kind),
        filter: Filter::new(&task.data),
        reader,
    })?;
    if let Some(name) = &task.data.choices {
        format = choices::add(task, format, name, &mut pool.records, reader.progress)?;
    }
    let splits = split::assign(task, pool, format.identity(), reader.progress)?;
    Ok((format, repeat(task, splits)?))
}

/// Lists the validation and the test records as often as `data.repeats` says, one pass after another.
fn repeat(task: &Task, mut splits: Splits) -> Result<Splits> {
    let repeats = match task.data.repeats {
        None | Some(1) => return Ok(splits),
        Some(0) => return Err(Error::input("`data.repeats` is 0").hint("give 1 or more")),
        Some(repeats) => repeats,
    };
    for (_, records) in splits.range_mut(Split::Validation..) {
        if records.len().max(1).saturating_mul(repeats) > MAX_RECORDS {
            let error = too_large(format_args!("{MAX_RECORDS} items in a split"));
            return Err(error.hint("lower `data.repeats`"));
        }
        let pass = |repeat| records.iter().map(move |record| record.repeated(repeat));
        *records = (0..repeats).flat_map(pass).collect();
    }
    Ok(splits)
}

/// The sorted, distinct values of `field` among the records that `data.where` keeps, as the text
/// that `data.where` accepts. A record in which the field is missing or null has the empty text.
pub fn field_values(task: &Task, field: &str) -> Result<Vec<String>> {
    let needs_answer = false;
    let Some(format) = open_format(task, needs_answer)? else {
        return Err(Error::input(format!(
            "the task has no records, and so no field {}",
            quote(field)
        ))
        .hint("use a task whose `data.path` names a file of records"));
    };
    let pool = Pool::read(Indexer {
        task,
        format: &*format,
        kind: None,
        filter: Filter::new(&task.data),
        reader: &mut Reader::new(TableSettings::of(task), &Silent),
    })?;
    filter::distinct_values(&pool.records, field)
}

/// The format of the task's records, or none where its items are seeds.
fn open_format(task: &Task, needs_answer: bool) -> Result<Option<Box<dyn Format>>> {
    let name = format_name(task)?;
    let has_file = |split| matches!(task.data.source(split), Some(SplitSource::File(_)));
    let has_data = task.data.path.is_some() || Split::ALL.into_iter().any(has_file);
    match (name, benchmarks::find(name)) {
        (_, Some(benchmark)) => Ok(Some(benchmark.open(task, has_data)?)),
        (RECORDS, _) if has_data => Ok(Some(Box::new(Records::new(task, needs_answer)?))),
        (RECORDS | FILES, _) => Ok(None),
        _ => {
            let benchmarks = benchmarks::ALL.iter().map(|benchmark| benchmark.name);
            let known = [RECORDS, FILES].into_iter().chain(benchmarks);
            Err(Error::input(format!("`{name}` is not a data format"))
                .hint(text::suggest(name, known)))
        }
    }
}

/// Refuses the settings that would have no effect in a task whose items are seeds.
fn check_nothing_needs_records(task: &Task) -> Result<()> {
    let data = &task.data;
    let keys = [
        ("where", data.filter.is_some()),
        ("choices", data.choices.is_some()),
        ("group", data.group.is_some()),
        ("stratify", data.stratify.is_some()),
        ("columns", data.columns.is_some()),
    ];
    let Some((key, _)) = keys.into_iter().find(|(_, is_set)| *is_set) else {
        return Ok(());
    };
    Err(
        Error::input(format!("`data.{key}` needs a file of records")).hint(format!(
            "name one in `data.path` or with `--data`, or remove `data.{key}`"
        )),
    )
}

/// The name of the task's format. A benchmark's verifier scores only its own.
fn format_name(task: &Task) -> Result<&str> {
    let own = benchmarks::find(&task.verifier.kind).map(|benchmark| benchmark.name);
    match (task.data.format.as_deref(), own) {
        (Some(name), Some(own)) if name != own => Err(Error::input(format!(
            "the `{own}` verifier cannot score data in the format `{name}`"
        ))
        .hint(format!("set `data.format` to `{own}`"))),
        (name, own) => Ok(name.or(own).unwrap_or(RECORDS)),
    }
}
