//! Seeded, disjoint splits. They follow from the records' content, not from their order in a file.

use std::collections::{BTreeMap, HashMap, HashSet};

use coevo_core::service::progress::Progress;
use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result};

use super::deal::{DEALING_ORDER, deal};
use super::index::FileIndex;
use super::lists::IdList;
use super::{Identity, IndexedRecord, Indexer, Splits, empty_splits};
use crate::seeding::Seeding;
use crate::value::{Digest, quote};
use crate::{SplitSource, Task, read};

/// A split's share of the records that no setting asks for. A recipe does not store it, so a
/// change to it is a new revision of every scorer.
fn share(split: Split) -> usize {
    if split == Split::Train { 2 } else { 1 }
}

/// Every record that a task reads.
pub(super) struct Pool {
    /// The records of `data.path`, and then those of the splits' own files.
    pub records: Vec<IndexedRecord>,
    /// How many of them came from `data.path`. Only those can be dealt, or listed by id.
    from_path: usize,
    /// The records that the splits' files hold or list.
    claims: Vec<Claim>,
}

/// The record with `index` in the pool belongs to `split`.
#[derive(Clone, Copy)]
struct Claim {
    split: Split,
    index: usize,
}

/// The record with `index` in the pool repeats the one with the index `original`.
struct Repeat {
    index: usize,
    original: usize,
}

/// Puts each record of `pool` in at most one split.
pub(super) fn assign(
    task: &Task,
    mut pool: Pool,
    identity: Identity,
    progress: &dyn Progress,
) -> Result<Splits> {
    Seeding::new(task).number(identity, &mut pool.records);
    let mut splits = empty_splits();
    if task.whole {
        splits.insert(Split::Validation, pool.into_whole());
        return Ok(splits);
    }

    let (mut claims, mut free) = pool.without_repeats(progress)?;
    pool.keep_groups_whole(&claims, &mut free, progress)?;
    let sizes = sizes(task, free.len())?;
    for (split, hand) in deal(task, &pool.records, free, &sizes, progress)? {
        claims.extend(hand.into_iter().map(|index| Claim { split, index }));
    }

    let mut records: Vec<_> = pool.records.into_iter().map(Some).collect();
    for Claim { split, index } in claims {
        let record = records[index].take();
        splits.entry(split).or_default().extend(record);
    }
    Ok(splits)
}

impl Pool {
    /// Reads each of the task's files of records once, and keeps what `data.where` accepts.
    pub fn read(mut indexer: Indexer) -> Result<Self> {
        let task = indexer.task;
        let FileIndex {
            mut records,
            left_out,
        } = match task.data_path() {
            Some(path) => indexer.read(&path, "")?,
            None => FileIndex::default(),
        };
        let from_path = records.len();
        let mut claims = Vec::new();
        for split in Split::ALL {
            let Some(SplitSource::File(file)) = task.data.source(split) else {
                continue;
            };
            let path = task.folder.join(file);
            let indices = match IdList::read(&path, indexer.reader.progress)? {
                // A list adds nothing where every record is scored.
                Some(_) if task.whole && from_path > 0 => continue,
                Some(list) => {
                    indexer.reader.note(&path, read::sha256(&path)?);
                    list.find(&records[..from_path], &left_out, "`data.path`")?
                }
                None => {
                    let start = records.len();
                    records.extend(indexer.read(&path, &format!("{split}-"))?.records);
                    (start..records.len()).collect()
                }
            };
            claims.extend(indices.into_iter().map(|index| Claim { split, index }));
        }
        indexer.filter.check(indexer.reader.progress)?;
        Ok(Self {
            records,
            from_path,
            claims,
        })
    }

    /// Every record of `data.path`, and those of the splits' files that it lacks.
    fn into_whole(self) -> Vec<IndexedRecord> {
        let mut records = self.records;
        let mut others = records.split_off(self.from_path);
        let known: HashSet<_> = records.iter().map(|record| record.hash).collect();
        others.retain(|record| !known.contains(&record.hash));
        records.extend(others);
        records
    }

    /// Gives the claims and the indices of the records that are free to deal, both without repeats.
    /// A claimed record wins over a free one, and otherwise the first wins.
    fn without_repeats(&self, progress: &dyn Progress) -> Result<(Vec<Claim>, Vec<usize>)> {
        let mut repeats = Vec::new();
        let mut claims = Vec::new();
        let mut claim_by_key = HashMap::<Digest, Claim>::new();
        for &claim in &self.claims {
            let key = self.records[claim.index].key;
            match claim_by_key.get(&key) {
                None => {
                    claim_by_key.insert(key, claim);
                    claims.push(claim);
                }
                Some(first) if first.split != claim.split => {
                    return Err(self.in_two_splits(*first, claim));
                }
                Some(first) if first.index != claim.index => repeats.push(Repeat {
                    index: claim.index,
                    original: first.index,
                }),
                // A list named one record twice.
                Some(_) => {}
            }
        }

        let mut free = Vec::new();
        let mut free_by_key = HashMap::<Digest, usize>::new();
        for (index, record) in self.records[..self.from_path].iter().enumerate() {
            let claim = claim_by_key.get(&record.key);
            let original = match claim {
                Some(claim) => claim.index,
                None => *free_by_key.entry(record.key).or_insert(index),
            };
            if original != index {
                repeats.push(Repeat { index, original });
            } else if claim.is_none() {
                free.push(index);
            }
        }
        self.warn_of(&repeats, progress);
        Ok((claims, free))
    }

    /// Refuses a group that the files of two splits share, and takes out of `free` the rest of each
    /// group that a split's file has a part of.
    fn keep_groups_whole(
        &self,
        claims: &[Claim],
        free: &mut Vec<usize>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let mut split_by_group = HashMap::new();
        for claim in claims {
            let Some(group) = &self.records[claim.index].group else {
                continue;
            };
            let first = *split_by_group.entry(group).or_insert(claim.split);
            if first != claim.split {
                let group = quote(group);
                let cause = format!(
                    "the group {group} is in both `{first}` and `{}`",
                    claim.split
                );
                return Err(Error::input(cause)
                    .hint("move its records to one split's file, or remove `data.group`"));
            }
        }
        let count = free.len();
        free.retain(|index| {
            let group = self.records[*index].group.as_ref();
            group.is_none_or(|group| !split_by_group.contains_key(group))
        });
        if free.len() < count {
            progress.warn(&format!(
                "{} records were left out, because a split's file has others of their groups",
                count - free.len()
            ));
        }
        Ok(())
    }

    fn in_two_splits(&self, first: Claim, second: Claim) -> Error {
        let describe = |claim: Claim| {
            let location = self.records[claim.index].location();
            format!("`{}` ({location})", claim.split)
        };
        Error::input(format!(
            "one record is in both {} and {}",
            describe(first),
            describe(second)
        ))
        .hint("remove it from one split: a score on items that the search has seen means nothing")
    }

    fn warn_of(&self, repeats: &[Repeat], progress: &dyn Progress) {
        let Some(first) = repeats.first() else {
            return;
        };
        let records = &self.records;
        let differing = repeats
            .iter()
            .filter(|repeat| records[repeat.index].hash != records[repeat.original].hash)
            .count();
        progress.warn(&format!(
            "repeated records were left out ({}, of which {differing} differ in the answer or \
             elsewhere): {} repeats {}",
            repeats.len(),
            records[first.index].location(),
            records[first.original].location()
        ));
    }
}

/// How many of the `free` records each split is dealt.
fn sizes(task: &Task, free: usize) -> Result<BTreeMap<Split, usize>> {
    let mut sizes = BTreeMap::new();
    let mut asked = 0_usize;
    let mut unset = Vec::new();
    for split in DEALING_ORDER {
        let size = match task.data.source(split) {
            Some(SplitSource::Count(count)) => *count,
            Some(SplitSource::File(_)) => 0,
            None => {
                unset.push(split);
                continue;
            }
        };
        asked = asked.saturating_add(size);
        sizes.insert(split, size);
    }
    let Some(mut left) = free.checked_sub(asked) else {
        let each = sizes.iter().map(|(split, size)| format!("{split} {size}"));
        let each = each.collect::<Vec<_>>().join(", ");
        return Err(Error::input(format!(
            "the splits ask for {asked} records ({each}), and the data has {free} distinct ones \
             to deal"
        ))
        .hint(
            "lower `data.train`, `data.validation` or `data.test`, for instance with \
             `--set data.test=N`",
        ));
    };

    let mut shares: usize = unset.iter().copied().map(share).sum();
    for split in unset {
        // Nothing can be selected without validation, so its size alone is rounded up.
        let size = if split == Split::Validation {
            (left * share(split)).div_ceil(shares)
        } else {
            left * share(split) / shares
        };
        sizes.insert(split, size);
        left -= size;
        shares -= share(split);
    }
    Ok(sizes)
}
