//! The index of a task's records: for each, its names, its hashes and the way to read it again.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use coevo_core::Result;
use coevo_core::service::verifier::Split;

use super::filter::Filter;
use super::lists::Id;
use super::{Format, Identity, Record};
use crate::fields::{FieldValue, Fields};
use crate::kinds::Kind;
use crate::read::{At, Reader, Row, Stored};
use crate::settings::Stratify;
use crate::value::{self, Digest, Hasher};
use crate::{DataSettings, Task, reply};

/// What is kept of a record between its uses.
#[derive(Clone)]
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
    /// Under `data.repeats`, how many copies of the record come before this one.
    pub repeat: usize,
    /// Its value of `data.group`, in lower case. A record with an empty one is in no group.
    pub group: Option<Arc<str>>,
    /// A hash of what `data.stratify` balances.
    pub stratum: Digest,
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
        answer: &FieldValue,
        stored: Stored,
        file: Arc<str>,
        at: At,
    ) -> Self {
        let mut indexed = Self {
            id: record.id.clone().unwrap_or_default(),
            domain: record.domain.clone(),
            hash: Digest::default(),
            key: Digest::default(),
            inputs_hash: Digest::default(),
            ordinal: 0,
            repeat: 0,
            group: None,
            stratum: Digest::default(),
            stored,
            made_for: None,
            rank: None,
            file,
            at,
        };
        indexed.set_hashes(format, record, answer);
        indexed
    }

    /// Takes the three hashes from `record` and its `answer`.
    pub(super) fn set_hashes(&mut self, format: &dyn Format, record: &Record, answer: &FieldValue) {
        let mut hash = Hasher::default();
        hash.fields(&record.input).value(answer);
        if format.identity() != Identity::Answer {
            hash.fields(&record.fields);
        }
        self.hash = hash.finish();

        let mut hasher = Hasher::trimming();
        self.inputs_hash = hasher.fields(&record.input).finish();
        self.key = self.inputs_hash;
        if format.identity() == Identity::Whole {
            let id_field = format.id_field();
            let is_id = |name: &str| id_field.is_some_and(|id| value::same_name(id, name));
            self.key = hasher.fields_except(&record.fields, is_id).finish();
        }
    }

    /// Takes its domain, group and stratum from its `fields` and its `answer`.
    fn classify(
        &mut self,
        data: &DataSettings,
        fields: &Fields,
        answer: &FieldValue,
    ) -> Result<()> {
        let folded = |name: &str| value::string(fields, name).map(|text| reply::folded(&text));
        if let Some(name) = &data.domain {
            self.domain = Some(value::string(fields, name)?.trim().into());
        }
        if let Some(name) = &data.group {
            let group = folded(name).map_err(|e| e.context("`data.group`"))?;
            self.group = (!group.is_empty()).then(|| group.into());
        }
        let stratum = match &data.stratify {
            Some(Stratify::ByAnswer(true)) => reply::folded(&answer.text()),
            Some(Stratify::ByField(name)) => {
                folded(name).map_err(|e| e.context("`data.stratify`"))?
            }
            _ => return Ok(()),
        };
        self.stratum = Hasher::default().bytes(stratum).finish();
        Ok(())
    }

    /// The copy of the record with this number, which counts from 0. It is an item of its own.
    pub(super) fn repeated(&self, repeat: usize) -> Self {
        let mut hash = Hasher::default();
        hash.bytes(self.hash).bytes((repeat as u64).to_le_bytes());
        Self {
            repeat,
            hash: if repeat == 0 {
                self.hash
            } else {
                hash.finish()
            },
            ..self.clone()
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
    pub filter: Filter<'a>,
    pub reader: &'a mut Reader<'p>,
}

/// What one file of records holds.
#[derive(Default)]
pub(super) struct FileIndex {
    /// The records that `data.where` keeps.
    pub records: Vec<IndexedRecord>,
    /// The ids of the others, which a list of ids may still name.
    pub left_out: Vec<Id>,
}

/// Counts the records of each domain, to give each its [`Rank`].
#[derive(Default)]
struct Ranker {
    count_by_domain: HashMap<String, u64>,
}

impl Ranker {
    fn rank(&mut self, record: &Record) -> Option<Rank> {
        let domain = record.domain.clone()?;
        let count = self.count_by_domain.entry(domain.clone()).or_default();
        let index = *count;
        *count += 1;
        Some(Rank { domain, index })
    }
}

impl Indexer<'_, '_> {
    /// Indexes the file at `path`. A record without an id is named by `id_prefix` and its number in
    /// the whole file, so `data.where` changes no id.
    pub fn read(&mut self, path: &Path, id_prefix: &str) -> Result<FileIndex> {
        let mut records = Vec::new();
        let mut left_out = Vec::new();
        let mut ranker = Ranker::default();
        let mut number = 0_usize;
        // The records of one file share one copy of its name.
        let mut file = Arc::<str>::from("");
        let mut add = |path: &Path, Row { fields, at, stored }| {
            number += 1;
            let id_of = |record: &Record| match &record.id {
                Some(id) if !id.is_empty() => id.clone(),
                _ => format!("{id_prefix}{number}"),
            };
            if !self.filter.keeps(&fields) {
                // A record that is left out may be incomplete. It is then known by its number.
                let record = self.format.record(fields).unwrap_or_default();
                left_out.push(Id::Name(id_of(&record)));
                left_out.extend(ranker.rank(&record).map(Id::Rank));
                return Ok(());
            }
            let record = self.format.record(fields)?;
            let answer = match &mut self.kind {
                Some(kind) => kind.admit(&record)?,
                None => FieldValue::NULL,
            };
            if path.as_os_str() != &*file {
                file = path.to_string_lossy().into();
            }
            let mut indexed =
                IndexedRecord::new(self.format, &record, &answer, stored, file.clone(), at);
            indexed.id = id_of(&record);
            indexed.rank = ranker.rank(&record);
            indexed.classify(&self.task.data, &record.fields, &answer)?;
            records.push(indexed);
            Ok(())
        };
        self.format.read(self.reader, path, &mut add)?;
        Ok(FileIndex { records, left_out })
    }
}
