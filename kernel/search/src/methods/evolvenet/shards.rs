//! Sharing the training items out among clients.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use coevo_core::{Error, Result};
use rand::seq::SliceRandom;

use super::{Settings, Sharding};
use crate::search::{Item, Search};

/// One client's items. There is at least one.
pub(super) struct Shard {
    pub items: Vec<Item>,
    pub domains: BTreeSet<String>,
}

impl Shard {
    fn new(items: Vec<Item>) -> Self {
        let domains = domains(&items);
        Self { items, domains }
    }
}

/// A shard for each client.
pub(super) fn shards(search: &Search, settings: &Settings) -> Result<Vec<Shard>> {
    let train = search.train();
    if train.is_empty() {
        return Err(
            Error::input("EvolveNet's clients need training items, and there are none")
                .hint("set `data.train` to 1 or more"),
        );
    }
    if !settings.shards.is_empty() {
        let listed = from_files(search, settings);
        return listed.map_err(|error| error.context("`search.evolvenet.shards`"));
    }
    let domain_count = domains(train).len();
    let shares = match settings.sharding {
        Some(Sharding::Domain) if domain_count == 0 => {
            return Err(Error::input(
                "`search.evolvenet.sharding` is `domain`, and no training item has one",
            )
            .hint("name the field with `data.domain`, or use `dealt`"));
        }
        Some(Sharding::Domain) => by_domain(train, settings.clients),
        None if domain_count > 1 => by_domain(train, settings.clients),
        Some(Sharding::Dealt) | None => dealt(search, settings.clients),
    };
    Ok(shares.into_iter().map(Shard::new).collect())
}

fn domains(items: &[Item]) -> BTreeSet<String> {
    let named = items.iter().filter_map(Item::domain);
    named.map(String::from).collect()
}

fn from_files(search: &Search, settings: &Settings) -> Result<Vec<Shard>> {
    let mut shards = Vec::new();
    for file in &settings.shards {
        let items = search.train_listed_in(file)?;
        if items.is_empty() {
            let cause = format!("`{}` lists no item", file.display());
            return Err(Error::input(cause).hint("fill it, or leave it out"));
        }
        shards.push(Shard::new(items));
    }
    Ok(shards)
}

/// Shuffles the training items, and gives them to the clients in turn.
fn dealt(search: &Search, clients: usize) -> Vec<Vec<Item>> {
    let mut items = search.train().to_vec();
    items.shuffle(&mut search.rng("shards"));
    let clients = clients.min(items.len());
    let mut shares = vec![Vec::new(); clients];
    for (index, item) in items.into_iter().enumerate() {
        shares[index % clients].push(item);
    }
    shares
}

/// Keeps each domain whole: the largest that is left goes to the client with the fewest items.
fn by_domain(items: &[Item], clients: usize) -> Vec<Vec<Item>> {
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    for item in items {
        domains.entry(item.domain()).or_default().push(item.clone());
    }
    let mut domains: Vec<_> = domains.into_values().collect();
    domains.sort_by_key(|items| Reverse(items.len()));
    let mut shares = vec![Vec::new(); clients.min(domains.len())];
    for items in domains {
        if let Some(smallest) = shares.iter_mut().min_by_key(|share| share.len()) {
            smallest.extend(items);
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn domains_stay_whole_and_shards_stay_even() {
        let items: Vec<_> = "abacadbd".chars().map(Item::in_domain).collect();
        let spelled = |clients| -> Vec<String> {
            by_domain(&items, clients)
                .iter()
                .map(|share| share.iter().filter_map(Item::domain).collect())
                .collect()
        };
        assert_eq!(spelled(2), ["aaac", "bbdd"]);
        assert_eq!(spelled(9), ["aaa", "bb", "dd", "c"]);
    }
}
