//! Files that name records by id, such as EvolveNet's splits and shards.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use coevo_core::service::progress::{Progress, Silent};
use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result};
use serde_json::Value;

use super::{Entry, Format, Indexer};
use crate::read::{self, Reader};
use crate::{Task, value};

#[derive(PartialEq, Eq, Hash)]
enum Id {
    Name(String),
    /// A domain, and a place in it.
    Rank(String, u64),
}

impl Id {
    fn parse(value: &Value) -> Option<Self> {
        match value {
            Value::String(_) | Value::Number(_) => {
                Some(Self::Name(value::text(value).trim().into()))
            }
            Value::Array(pair) if pair.len() == 2 => {
                Some(Self::Rank(pair[0].as_str()?.into(), pair[1].as_u64()?))
            }
            _ => None,
        }
    }
}

pub(super) struct Ids {
    path: PathBuf,
    ids: Vec<Id>,
}

impl Ids {
    /// The ids in a file, unless it holds records.
    pub fn read(path: &Path, progress: &dyn Progress) -> Result<Option<Self>> {
        let Some(text) = read::small_text(path, progress)? else {
            return Ok(None);
        };
        let ids = if path.extension().is_some_and(|extension| extension == "txt") {
            Some(
                text.lines()
                    .map(str::trim)
                    .filter(|id| !id.is_empty())
                    .map(|id| Id::Name(id.into()))
                    .collect(),
            )
        } else {
            let json: Value = serde_json::from_str(&text).unwrap_or_default();
            match (
                json.as_array().or(json["cross"].as_array()),
                json["items"].as_array(),
            ) {
                (Some(ids), _) => ids.iter().map(Id::parse).collect(),
                (_, Some(items)) => items.iter().map(|item| Id::parse(&item["qid"])).collect(),
                _ => None,
            }
        };
        Ok(ids.map(|ids| Self {
            path: path.into(),
            ids,
        }))
    }

    /// The place of each id among `entries`, which the user knows as `name`.
    pub fn find(&self, entries: &[Entry], name: &str) -> Result<Vec<usize>> {
        let mut places = HashMap::<Id, Vec<usize>>::new();
        for (place, entry) in entries.iter().enumerate() {
            let rank = entry
                .rank
                .clone()
                .map(|(domain, rank)| Id::Rank(domain, rank));
            for id in rank.into_iter().chain([Id::Name(entry.id.clone())]) {
                places.entry(id).or_default().push(place);
            }
        }
        let missing = self
            .ids
            .iter()
            .filter(|id| !places.contains_key(id))
            .count();
        let path = self.path.display();
        let find = |id: &Id| {
            let shown = value::quote(&match id {
                Id::Name(name) => name.clone(),
                Id::Rank(domain, rank) => format!("{domain}, {rank}"),
            });
            match places.get(id).map(Vec::as_slice) {
                Some([only]) => Ok(*only),
                Some(_) => Err(Error::input(format!(
                    "`{path}` lists {shown}, which is the id of several records"
                ))
                .hint("set `data.id` to a field that no two records share")),
                None => Err(Error::input(format!(
                    "`{path}` lists {missing} of {} ids that are not in {name}, such as {shown}",
                    self.ids.len()
                ))
                .hint("use the whole data set that the list was made for, and check `data.id`")),
            }
        };
        self.ids.iter().map(find).collect()
    }
}

/// The places among `entries`, which are those of `split`, of the ids or records in a file.
pub fn listed(
    task: &Task,
    format: &dyn Format,
    split: Split,
    entries: &[Entry],
    path: &Path,
) -> Result<Vec<usize>> {
    if let Some(ids) = Ids::read(path, &Silent)? {
        return ids.find(entries, &format!("the `{split}` split"));
    }
    let places: HashMap<_, _> = entries
        .iter()
        .enumerate()
        .map(|(place, entry)| (entry.key, place))
        .collect();
    let find = |entry: &Entry| {
        places.get(&entry.key).copied().ok_or_else(|| {
            Error::input(format!(
                "{}: the record is not in the `{split}` split",
                entry.place()
            ))
            .hint(format!("list only records of `data.{split}`"))
        })
    };
    Indexer {
        task,
        format,
        kind: None,
        reader: &mut Reader::new(&Silent),
    }
    .read(path, "")?
    .iter()
    .map(find)
    .collect()
}
