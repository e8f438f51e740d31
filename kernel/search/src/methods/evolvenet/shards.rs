//! Sharing the training items out among clients.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use coevo_core::service::verifier::{Item, Split};
use coevo_core::{Error, Result};
use rand::seq::SliceRandom;

use super::Sharding;
use crate::Search;

/// One client's items. There is at least one.
#[derive(Debug)]
pub(super) struct Shard {
    pub items: Vec<Item>,
    pub domains: BTreeSet<String>,
}

pub(super) fn shards(search: &Search) -> Result<Vec<Shard>> {
    let (settings, train) = (&search.settings.evolvenet, search.items(Split::Train));
    if train.is_empty() {
        return Err(
            Error::input("EvolveNet's clients need training items, and there are none")
                .hint("set `data.train` to 1 or more"),
        );
    }
    let domains = domains(train).len();
    let shards = match settings.sharding {
        _ if !settings.shards.is_empty() => listed(search)?,
        Some(Sharding::Domain) if domains == 0 => {
            return Err(Error::input(
                "`search.evolvenet.sharding` is `domain`, and no training item has one",
            )
            .hint("name the field with `data.domain`, or use `dealt`"));
        }
        Some(Sharding::Domain) => by_domain(train, settings.clients),
        None if domains > 1 => by_domain(train, settings.clients),
        _ => {
            let mut items = train.to_vec();
            items.shuffle(&mut search.rng("shards"));
            let clients = settings.clients.min(items.len());
            (0..clients)
                .map(|first| items[first..].iter().step_by(clients).cloned().collect())
                .collect()
        }
    };
    Ok(shards
        .into_iter()
        .map(|items| Shard {
            domains: self::domains(&items),
            items,
        })
        .collect())
}

fn domains(items: &[Item]) -> BTreeSet<String> {
    items
        .iter()
        .filter_map(|item| item.domain.clone())
        .collect()
}

fn listed(search: &Search) -> Result<Vec<Vec<Item>>> {
    let verifier = search.services.evaluator.verifier();
    let files = search.settings.evolvenet.shards.iter();
    let shards = files.map(|file| match verifier.listed(Split::Train, file)? {
        items if items.is_empty() => {
            Err(Error::input(format!("`{}` lists no item", file.display()))
                .hint("fill it, or leave it out"))
        }
        items => Ok(items),
    });
    shards
        .collect::<Result<_>>()
        .map_err(|e| e.context("`search.evolvenet.shards`"))
}

/// Keeps each domain whole: the largest that is left goes to the client with the fewest items.
fn by_domain(items: &[Item], clients: usize) -> Vec<Vec<Item>> {
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    items
        .iter()
        .for_each(|item| domains.entry(&item.domain).or_default().push(item.clone()));
    let mut domains: Vec<_> = domains.into_values().collect();
    domains.sort_by_key(|items| Reverse(items.len()));
    let mut shards = vec![Vec::new(); clients.min(domains.len())];
    for items in domains {
        shards
            .iter_mut()
            .min_by_key(|shard| shard.len())
            .into_iter()
            .for_each(|shard| shard.extend_from_slice(&items));
    }
    shards
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn domains_stay_whole_and_shards_stay_even() {
        let item = |(index, domain): (usize, char)| {
            let (id, hash) = (index.to_string(), index.to_string());
            Item {
                split: Split::Train,
                index,
                id,
                hash,
                label: index.to_string(),
                domain: Some(domain.into()),
            }
        };
        let items: Vec<_> = "abacadbd".chars().enumerate().map(item).collect();
        let spelled = |clients| -> Vec<String> {
            let shards = by_domain(&items, clients).into_iter();
            shards
                .map(|shard| shard.into_iter().filter_map(|item| item.domain).collect())
                .collect()
        };
        assert_eq!(spelled(2), ["aaac", "bbdd"]);
        assert_eq!(spelled(9), ["aaa", "bb", "dd", "c"]);
    }
}
