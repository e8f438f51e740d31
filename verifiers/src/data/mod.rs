//! From rows to records: who may see which part, and what makes two records the same.

mod lists;
pub mod records;
mod seeds;
mod split;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result, text};
use serde_json::Value;

pub use lists::listed;

use crate::kinds::Kind;
use crate::read::{At, Reader, Row, Sink, Stored};
use crate::value::{self, Digest, Fields, Hasher};
use crate::{SplitSource, Task, benchmarks};

#[derive(Clone, Debug, Default)]
pub struct Record {
    pub id: Option<String>,
    pub domain: Option<String>,
    /// All that a guest sees, with the format's attachments.
    pub input: Fields,
    /// The right output, or null where there is none.
    pub answer: Value,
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
    /// Hidden fields shape the problem itself, so only records that are alike throughout are repeats.
    Whole,
}

/// One value of `data.format`.
pub trait Format: Send + Sync {
    fn read(&self, reader: &mut Reader, path: &Path, sink: Sink) -> Result<()> {
        reader.read(path, &[], sink)
    }

    fn record(&self, fields: Fields) -> Result<Record>;

    /// Bulky inputs that the guest sees and no prompt of ours holds, such as a whole conversation.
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

/// A record between uses.
pub struct Entry {
    pub id: String,
    pub domain: Option<String>,
    pub hash: Digest,
    /// Repeats share it.
    pub key: Digest,
    pub stored: Stored,
    /// The split that the entry was made for, where it was made and not read.
    pub made_for: Option<Split>,
    file: Arc<str>,
    at: At,
    /// The record's domain as its format has it, and its place there from 0. EvolveNet lists BIRD so.
    rank: Option<(String, u64)>,
}

impl Entry {
    fn new(
        format: &dyn Format,
        record: &Record,
        answer: &Value,
        stored: Stored,
        file: Arc<str>,
        at: At,
    ) -> Self {
        let (mut key, mut hash) = (Hasher::trimming(), Hasher::default());
        key.fields(&record.input);
        hash.fields(&record.input).value(answer);
        if format.identity() != Identity::Answer {
            hash.fields(&record.fields);
        }
        if format.identity() == Identity::Whole {
            let is_id = |name: &str| {
                format
                    .id_field()
                    .is_some_and(|id| value::same_name(id, name))
            };
            key.entries(record.fields.iter().filter(|(name, _)| !is_id(name)));
        }
        let (id, domain) = (record.id.clone().unwrap_or_default(), record.domain.clone());
        Self {
            id,
            domain,
            hash: hash.finish(),
            key: key.finish(),
            stored,
            made_for: None,
            file,
            at,
            rank: None,
        }
    }

    fn place(&self) -> String {
        format!("`{}`, {}", self.file, self.at)
    }
}

pub type Splits = BTreeMap<Split, Vec<Entry>>;

/// The task's format, and the entries of each split.
pub fn load(
    task: &Task,
    kind: &mut dyn Kind,
    reader: &mut Reader,
) -> Result<(Box<dyn Format>, Splits)> {
    let name = match (&task.data.format, benchmarks::find(&task.verifier.kind)) {
        (Some(name), Some(own)) if name != own.name => {
            return Err(Error::input(format!(
                "the `{}` verifier cannot score data in the format `{name}`",
                own.name
            ))
            .hint(format!("set `data.format` to `{}`", own.name)));
        }
        (Some(name), _) => name,
        (None, own) => own.map_or("records", |own| own.name),
    };
    let is_file = |split| matches!(task.data.source(split), Some(SplitSource::File(_)));
    let has_data = task.data.path.is_some() || Split::ALL.into_iter().any(is_file);
    let format: Box<dyn Format> = match (name, benchmarks::find(name)) {
        (_, Some(benchmark)) => benchmark.open(task, has_data)?,
        ("records", _) if has_data => {
            Box::new(records::Records::new(task, kind.about().needs_answer)?)
        }
        ("records" | "files", _) => return seeds::load(task, kind.about()),
        _ => {
            let names = ["records", "files"]
                .into_iter()
                .chain(benchmarks::ALL.iter().map(|benchmark| benchmark.name));
            return Err(Error::input(format!("`{name}` is not a data format"))
                .hint(text::suggest(name, names)));
        }
    };
    let splits = split::deal(
        task,
        &mut Indexer {
            task,
            format: &*format,
            kind: Some(kind),
            reader,
        },
    )?;
    Ok((format, splits))
}

/// Reads files of records into entries.
struct Indexer<'a, 'p> {
    task: &'a Task,
    format: &'a dyn Format,
    /// Checks each answer. Unset where only keys are wanted.
    kind: Option<&'a mut dyn Kind>,
    reader: &'a mut Reader<'p>,
}

impl Indexer<'_, '_> {
    /// The entries at `path`. One without an id is named by `prefix` and its number.
    fn read(&mut self, path: &Path, prefix: &str) -> Result<Vec<Entry>> {
        let (mut entries, mut ranks, mut file) = (
            Vec::new(),
            HashMap::<String, u64>::new(),
            Arc::<str>::from(""),
        );
        self.format.read(
            self.reader,
            path,
            &mut |path, Row { fields, at, stored }| {
                let record = self.format.record(fields)?;
                let answer = match &mut self.kind {
                    Some(kind) => kind.admit(&record)?,
                    None => Value::Null,
                };
                if path.as_os_str() != &*file {
                    file = path.to_string_lossy().into();
                }
                let mut entry = Entry::new(self.format, &record, &answer, stored, file.clone(), at);
                if entry.id.is_empty() {
                    entry.id = format!("{prefix}{}", entries.len() + 1);
                }
                entry.rank = record.domain.map(|domain| {
                    let count = ranks.entry(domain.clone()).or_default();
                    *count += 1;
                    (domain, *count - 1)
                });
                if let Some(name) = &self.task.data.domain {
                    entry.domain = Some(value::string(&record.fields, name)?.trim().into());
                }
                entries.push(entry);
                Ok(())
            },
        )?;
        Ok(entries)
    }
}
