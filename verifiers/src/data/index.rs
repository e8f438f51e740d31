//! The index of a task's records: for each, its names, its hashes and the way to read it again.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use coevo_core::Result;
use coevo_core::service::verifier::Split;
use serde_json::Value;

use super::{Format, Identity, Record};
use crate::Task;
use crate::kinds::Kind;
use crate::read::{At, Reader, Row, Stored};
use crate::value::{self, Digest, Hasher};

/// What is kept of a record between its uses.
pub struct IndexedRecord {
    pub id: String,
    pub domain: Option<String>,
    /// A hash of all that decides the verdict. It covers hidden fields.
    pub hash: Digest,
    /// A hash that repeats share. It may cover hidden fields.
    pub key: Digest,
    /// A hash of the inputs alone.
    pub inputs_hash: Digest,
    /// Tells apart items that look the same to a guest. The `seeding` module explains it.
    pub ordinal: u64,
    pub stored: Stored,
    /// The split that a seed was made for. A record that was read has none.
    pub made_for: Option<Split>,
    pub(super) rank: Option<Rank>,
    file: Arc<str>,
    at: At,
}

/// A record's domain as its format has it, and its index there. EvolveNet lists BIRD's records so.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Rank {
    pub domain: String,
    pub index: u64,
}

impl IndexedRecord {
    /// Indexes `record`, whose `answer` is in the form that all its spellings share.
    pub(super) fn new(
        format: &dyn Format,
        record: &Record,
        answer: &Value,
        stored: Stored,
        file: Arc<str>,
        at: At,
    ) -> Self {
        let mut hash = Hasher::default();
        hash.fields(&record.input).value(answer);
        if format.identity() != Identity::Answer {
            hash.fields(&record.fields);
        }

        let mut hasher = Hasher::trimming();
        let inputs_hash = hasher.fields(&record.input).finish();
        let mut key = inputs_hash;
        if format.identity() == Identity::Whole {
            let id_field = format.id_field();
            let is_id = |name: &str| id_field.is_some_and(|id| value::same_name(id, name));
            let others = record.fields.iter().filter(|(name, _)| !is_id(name));
            key = hasher.entries(others).finish();
        }
        Self {
            id: record.id.clone().unwrap_or_default(),
            domain: record.domain.clone(),
            hash: hash.finish(),
            key,
            inputs_hash,
            ordinal: 0,
            stored,
            made_for: None,
            rank: None,
            file,
            at,
        }
    }

    /// The record's file and line, for messages.
    pub(super) fn location(&self) -> String {
        format!("`{}`, {}", self.file, self.at)
    }
}

/// Reads files of records, and indexes each record.
pub(super) struct Indexer<'a, 'p> {
    pub task: &'a Task,
    pub format: &'a dyn Format,
    /// Checks each answer. It is unset where only the records' keys are wanted.
    pub kind: Option<&'a mut dyn Kind>,
    pub reader: &'a mut Reader<'p>,
}

impl Indexer<'_, '_> {
    /// The records at `path`. One without an id is named by `id_prefix` and its number.
    pub fn read(&mut self, path: &Path, id_prefix: &str) -> Result<Vec<IndexedRecord>> {
        let mut records = Vec::new();
        let mut count_by_domain = HashMap::<String, u64>::new();
        // The records of one file share one copy of its name.
        let mut file = Arc::<str>::from("");
        let mut add = |path: &Path, Row { fields, at, stored }| {
            let record = self.format.record(fields)?;
            let answer = match &mut self.kind {
                Some(kind) => kind.admit(&record)?,
                None => Value::Null,
            };
            if path.as_os_str() != &*file {
                file = path.to_string_lossy().into();
            }
            let mut indexed =
                IndexedRecord::new(self.format, &record, &answer, stored, file.clone(), at);
            if indexed.id.is_empty() {
                indexed.id = format!("{id_prefix}{}", records.len() + 1);
            }
            if let Some(domain) = record.domain {
                let count = count_by_domain.entry(domain.clone()).or_default();
                let index = *count;
                *count += 1;
                indexed.rank = Some(Rank { domain, index });
            }
            if let Some(name) = &self.task.data.domain {
                indexed.domain = Some(value::string(&record.fields, name)?.trim().into());
            }
            records.push(indexed);
            Ok(())
        };
        self.format.read(self.reader, path, &mut add)?;
        Ok(records)
    }
}
