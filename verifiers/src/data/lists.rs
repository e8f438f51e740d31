//! Files that name records by id, such as EvolveNet's splits and shards.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use coevo_core::service::progress::{Progress, Silent};
use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result};
use serde_json::Value;

use super::filter::Filter;
use super::index::Rank;
use super::{Format, IndexedRecord, Indexer};
use crate::read::{self, Reader, TableSettings};
use crate::{Task, value};

/// How a list names a record.
#[derive(PartialEq, Eq, Hash)]
pub(super) enum Id {
    Name(String),
    Rank(Rank),
}

impl Id {
    fn parse(value: &Value) -> Option<Self> {
        match value {
            Value::String(_) | Value::Number(_) => {
                Some(Self::Name(value::text(value).trim().into()))
            }
            Value::Array(pair) if pair.len() == 2 => Some(Self::Rank(Rank {
                domain: pair[0].as_str()?.into(),
                index: pair[1].as_u64()?,
            })),
            _ => None,
        }
    }

    fn quoted(&self) -> String {
        match self {
            Self::Name(name) => value::quote(name),
            Self::Rank(Rank { domain, index }) => value::quote(&format!("{domain}, {index}")),
        }
    }
}

/// The ids of a text file with one a line.
fn ids_in_lines(text: &str) -> Vec<Id> {
    let names = text.lines().map(str::trim).filter(|name| !name.is_empty());
    names.map(|name| Id::Name(name.into())).collect()
}

/// The ids of a JSON array, or of one of EvolveNet's two kinds of list.
fn ids_in_json(text: &str) -> Option<Vec<Id>> {
    let json = coevo_core::json::parse(text).ok()?;
    if let Some(ids) = json.as_array().or(json["cross"].as_array()) {
        return ids.iter().map(Id::parse).collect();
    }
    let items = json["items"].as_array()?;
    items.iter().map(|item| Id::parse(&item["qid"])).collect()
}

/// A file of ids.
pub(super) struct IdList {
    path: PathBuf,
    ids: Vec<Id>,
}

impl IdList {
    /// Reads the file at `path`, or gives none if it holds anything but ids.
    pub fn read(path: &Path, progress: &dyn Progress) -> Result<Option<Self>> {
        let Some(text) = read::small_text(path, progress)? else {
            return Ok(None);
        };
        let ids = if path.extension().is_some_and(|extension| extension == "txt") {
            Some(ids_in_lines(&text))
        } else {
            ids_in_json(&text)
        };
        Ok(ids.map(|ids| Self {
            path: path.into(),
            ids,
        }))
    }

    /// The index of each id among `records`, which messages call `name`. It skips the ids of the
    /// records that `data.where` has `left_out`.
    pub fn find(
        &self,
        records: &[IndexedRecord],
        left_out: &[Id],
        name: &str,
    ) -> Result<Vec<usize>> {
        let mut indices = HashMap::<Id, Vec<usize>>::new();
        for (index, record) in records.iter().enumerate() {
            let mut add = |id| indices.entry(id).or_default().push(index);
            add(Id::Name(record.id.clone()));
            if let Some(rank) = &record.rank {
                add(Id::Rank(rank.clone()));
            }
        }
        let left_out: HashSet<_> = left_out.iter().collect();
        let is_wanted = |id: &&Id| indices.contains_key(*id) || !left_out.contains(*id);
        let wanted = || self.ids.iter().filter(is_wanted);
        let path = self.path.display();
        let find = |id: &Id| match indices.get(id).map(Vec::as_slice) {
            Some([only]) => Ok(*only),
            Some(_) => Err(Error::input(format!(
                "`{path}` lists {}, which is the id of several records",
                id.quoted()
            ))
            .hint("set `data.id` to a field that no two records share")),
            None => {
                let missing = wanted().filter(|id| !indices.contains_key(id));
                Err(Error::input(format!(
                    "`{path}` lists {} of {} ids that are not in {name}, such as {}",
                    missing.count(),
                    self.ids.len(),
                    id.quoted()
                ))
                .hint("use the whole data set that the list was made for, and check `data.id`"))
            }
        };
        wanted().map(find).collect()
    }
}

/// Finds the ids or records of the file at `path` among `records`, which are those of `split`, and
/// gives their indices.
pub fn listed(
    task: &Task,
    format: &dyn Format,
    split: Split,
    records: &[IndexedRecord],
    path: &Path,
) -> Result<Vec<usize>> {
    let mut indexer = Indexer {
        task,
        format,
        kind: None,
        filter: Filter::new(&task.data),
        reader: &mut Reader::new(TableSettings::of(task), &Silent),
    };
    if let Some(list) = IdList::read(path, &Silent)? {
        let left_out = match task.data_path() {
            Some(data) if task.data.filter.is_some() => indexer.read(&data, "")?.left_out,
            _ => Vec::new(),
        };
        return list.find(records, &left_out, &format!("the `{split}` split"));
    }
    let index_by_key: HashMap<_, _> = records.iter().map(|record| record.key).zip(0..).collect();
    let find = |record: &IndexedRecord| {
        index_by_key.get(&record.key).copied().ok_or_else(|| {
            Error::input(format!(
                "{}: the record is not in the `{split}` split",
                record.location()
            ))
            .hint(format!("list only records of `data.{split}`"))
        })
    };
    indexer.read(path, "")?.records.iter().map(find).collect()
}
