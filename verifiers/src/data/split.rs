//! Seeded, disjoint splits. They follow from the records' content, never from their order in a file.

use std::collections::hash_map::Entry as Slot;
use std::collections::{BTreeMap, HashMap, HashSet};

use coevo_core::service::progress::Progress;
use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result};

use super::lists::Ids;
use super::{Entry, Indexer, Splits};
use crate::value::{Digest, Hasher};
use crate::{SplitSource, Task};

/// The order of dealing, so that a change to `train` moves no other item; and each split's share of
/// the records that no setting claims.
const SHARES: [(Split, usize); 3] = [(Split::Test, 1), (Split::Validation, 1), (Split::Train, 2)];

pub(super) fn deal(task: &Task, indexer: &mut Indexer) -> Result<Splits> {
    let mut splits: Splits = Split::ALL.map(|split| (split, Vec::new())).into();
    let mut pool = task
        .data_path()
        .map(|path| indexer.read(&path, ""))
        .transpose()?
        .unwrap_or_default();

    // The splits that files name: their entries join the pool, and are claimed there.
    let (listable, progress) = (pool.len(), indexer.reader.progress);
    let mut claims = Vec::new();
    for split in Split::ALL {
        let Some(SplitSource::File(file)) = task.data.source(split) else {
            continue;
        };
        let path = task.folder.join(file);
        let places = match Ids::read(&path, progress)? {
            Some(_) if task.whole && listable > 0 => continue,
            Some(ids) => {
                indexer.reader.note(&path, crate::read::sha256(&path)?);
                ids.find(&pool[..listable], "`data.path`")?
            }
            None => {
                let start = pool.len();
                pool.extend(indexer.read(&path, &format!("{split}-"))?);
                (start..pool.len()).collect()
            }
        };
        claims.extend(places.into_iter().map(|place| (split, place)));
    }
    if task.whole {
        let more = pool.split_off(listable);
        let known: HashSet<_> = pool.iter().map(|entry| entry.hash).collect();
        pool.extend(
            more.into_iter()
                .filter(|entry| !known.contains(&entry.hash)),
        );
        splits.insert(Split::Validation, pool);
        return Ok(splits);
    }

    let (claimed, mut free) = distinct(&pool, claims, listable, progress)?;
    let seed = task.data.seed.unwrap_or(task.seed).to_le_bytes();
    free.sort_by_cached_key(|place| {
        Hasher::default()
            .bytes(seed)
            .bytes(pool[*place].key)
            .finish()
    });
    let sizes = sizes(task, free.len())?;
    let dealt = SHARES
        .into_iter()
        .flat_map(|(split, _)| std::iter::repeat_n(split, sizes[&split]))
        .zip(free);
    let mut pool: Vec<_> = pool.into_iter().map(Some).collect();
    for (split, place) in claimed.into_iter().chain(dealt) {
        splits.entry(split).or_default().extend(pool[place].take());
    }
    Ok(splits)
}

/// A split, and a place in the pool.
type Claim = (Split, usize);

/// The claims, and the first `listable` places that are unclaimed, each without repeats.
fn distinct(
    pool: &[Entry],
    claims: Vec<Claim>,
    listable: usize,
    progress: &dyn Progress,
) -> Result<(Vec<Claim>, Vec<usize>)> {
    let mut first = HashMap::<Digest, (Option<Split>, usize)>::new();
    let (mut claimed, mut free, mut repeats) = (Vec::new(), Vec::new(), Vec::new());
    let claims = claims
        .into_iter()
        .map(|(split, place)| (Some(split), place));
    for (split, place) in claims.chain((0..listable).map(|place| (None, place))) {
        match first.entry(pool[place].key) {
            Slot::Vacant(slot) => {
                slot.insert((split, place));
                match split {
                    Some(split) => claimed.push((split, place)),
                    None => free.push(place),
                }
            }
            Slot::Occupied(slot) => match (*slot.get(), split) {
                ((Some(earlier), other), Some(split)) if earlier != split => {
                    let (a, b) = (pool[other].place(), pool[place].place());
                    return Err(Error::input(format!("one record is in both `{earlier}` ({a}) and `{split}` ({b})"))
                        .hint("remove it from one split: a score on items that the search has seen means nothing"));
                }
                ((_, other), _) if other != place => repeats.push((place, other)),
                _ => {}
            },
        }
    }
    if let Some((repeat, original)) = repeats.first() {
        let differing = repeats
            .iter()
            .filter(|(a, b)| pool[*a].hash != pool[*b].hash)
            .count();
        progress.warn(&format!(
            "repeated records were left out ({}, of which {differing} differ in the answer or elsewhere): {} repeats {}",
            repeats.len(),
            pool[*repeat].place(),
            pool[*original].place()
        ));
    }
    Ok((claimed, free))
}

/// How many of `free` records each split is dealt.
fn sizes(task: &Task, free: usize) -> Result<BTreeMap<Split, usize>> {
    let count = |split| match task.data.source(split) {
        Some(SplitSource::Count(count)) => (split, *count),
        _ => (split, 0),
    };
    let mut sizes = BTreeMap::from(Split::ALL.map(count));
    let asked = sizes
        .values()
        .fold(0_usize, |sum, size| sum.saturating_add(*size));
    let mut left = free.checked_sub(asked).ok_or_else(|| {
        Error::input(format!("the splits ask for {asked} records, and the data has {free} distinct ones to deal"))
            .hint("lower `data.train`, `data.validation` or `data.test`, for instance with `--set data.test=N`")
    })?;
    let unset: Vec<_> = SHARES
        .into_iter()
        .filter(|(split, _)| task.data.source(*split).is_none())
        .collect();
    let mut shares: usize = unset.iter().map(|(_, share)| share).sum();
    for (split, share) in unset {
        // Nothing can be selected without validation, so it is the last split to be empty.
        let size = if split == Split::Validation {
            (left * share).div_ceil(shares)
        } else {
            left * share / shares
        };
        sizes.insert(split, size);
        (left, shares) = (left - size, shares - share);
    }
    Ok(sizes)
}
