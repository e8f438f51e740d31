//! Dealing records to the splits: at random, in the same shares of each stratum, or by whole groups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use coevo_core::service::progress::Progress;
use coevo_core::service::verifier::Split;
use coevo_core::{Error, Result};

use super::IndexedRecord;
use crate::value::{Digest, Hasher};
use crate::{SplitSource, Task};

/// The order in which records are dealt. Train is last, so a change to its size moves no other
/// item.
pub(super) const DEALING_ORDER: [Split; 3] = [Split::Test, Split::Validation, Split::Train];

/// A group with more than one part in this many of the records is dealt before the others, which
/// can then make up for it.
const LARGE_GROUP_SHARE: usize = 20;

/// The indices of the records that each split is dealt.
type Hands = BTreeMap<Split, Vec<usize>>;

struct Dealer<'a> {
    records: &'a [IndexedRecord],
    seed: u64,
}

/// Deals the `free` ones of `records` into splits of these `sizes`.
pub(super) fn deal(
    task: &Task,
    records: &[IndexedRecord],
    mut free: Vec<usize>,
    sizes: &BTreeMap<Split, usize>,
    progress: &dyn Progress,
) -> Result<Hands> {
    let dealer = Dealer {
        records,
        seed: task.data.seed.unwrap_or(task.seed),
    };
    let mut hands = Hands::new();
    if task.data.group.is_none() {
        dealer.spread_strata(&mut free);
        let mut free = free.into_iter();
        for split in DEALING_ORDER {
            hands.insert(split, free.by_ref().take(sizes[&split]).collect());
        }
    } else {
        hands = dealer.deal_groups(&free, sizes)?;
        for (split, hand) in &mut hands {
            let Some(&SplitSource::Count(count)) = task.data.source(*split) else {
                continue;
            };
            dealer.spread_strata(hand);
            hand.truncate(count);
            if hand.len() < count {
                progress.warn(&format!(
                    "`data.{split}` asks for {count} records, and its whole groups have {}",
                    hand.len()
                ));
            }
        }
    }
    // The order within a split must not follow from a hidden field.
    hands.values_mut().for_each(|hand| dealer.shuffle(hand));
    Ok(hands)
}

impl Dealer<'_> {
    fn draw(&self, key: impl AsRef<[u8]>) -> Digest {
        Hasher::default()
            .bytes(self.seed.to_le_bytes())
            .bytes(key)
            .finish()
    }

    /// Sorting by a seeded hash of the content is a shuffle that ignores the order of the file.
    fn shuffle(&self, indices: &mut [usize]) {
        indices.sort_by_cached_key(|index| self.draw(self.records[*index].key));
    }

    fn count_strata(&self, indices: &[usize]) -> BTreeMap<Digest, usize> {
        let mut counts = BTreeMap::new();
        for index in indices {
            *counts.entry(self.records[*index].stratum).or_default() += 1;
        }
        counts
    }

    /// Shuffles `indices`, and spaces each stratum evenly, so that any stretch has its share of it.
    fn spread_strata(&self, indices: &mut Vec<usize>) {
        self.shuffle(indices);
        let counts = self.count_strata(indices);
        if counts.len() < 2 {
            return;
        }
        let mut placed = HashMap::<Digest, f64>::new();
        let mut positions = Vec::new();
        for index in indices.drain(..) {
            let stratum = self.records[index].stratum;
            // Each stratum starts at an offset of its own, or all rare ones would meet in one split.
            let offset = || {
                let [high, low, ..] = self.draw(stratum);
                f64::from(u16::from_be_bytes([high, low])) / 65_536.0
            };
            let next = placed.entry(stratum).or_insert_with(offset);
            positions.push((*next / counts[&stratum] as f64, index));
            *next += 1.0;
        }
        positions.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        indices.extend(positions.into_iter().map(|(_, index)| index));
    }

    /// The indices of each group, the large groups first and the others in a seeded order.
    fn groups(&self, free: &[usize]) -> Vec<Vec<usize>> {
        let mut by_draw = BTreeMap::<Digest, Vec<usize>>::new();
        for index in free {
            let record = &self.records[*index];
            let name = record.group.as_ref().map(|group| group.as_bytes());
            let draw = self.draw(name.unwrap_or(&record.key));
            by_draw.entry(draw).or_default().push(*index);
        }
        let mut groups: Vec<_> = by_draw.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.len() * LARGE_GROUP_SHARE / free.len()));
        groups
    }

    /// Shares all groups among the splits, in proportion to their `sizes`. Each goes to the split
    /// that most lacks its strata.
    fn deal_groups(&self, free: &[usize], sizes: &BTreeMap<Split, usize>) -> Result<Hands> {
        let groups = self.groups(free);
        let wanted = DEALING_ORDER.into_iter().filter(|split| sizes[split] > 0);
        let mut hands: Hands = wanted.map(|split| (split, Vec::new())).collect();
        if groups.len() < hands.len() {
            return Err(Error::input(format!(
                "{} splits need a group each, and `data.group` gives only {}",
                hands.len(),
                groups.len()
            ))
            .hint("group by a field that has more values, or remove `data.group`"));
        }

        let totals = self.count_strata(free);
        let total_size: usize = sizes.values().sum();
        let mut dealt = HashMap::<(Split, Digest), usize>::new();
        for (position, group) in groups.iter().enumerate() {
            let strata = self.count_strata(group);
            let need = |split: &Split| -> f64 {
                let share = sizes[split] as f64 / total_size as f64;
                let need_of = |(stratum, count): (&Digest, &usize)| {
                    let total = totals[stratum] as f64;
                    let has = dealt.get(&(*split, *stratum)).copied().unwrap_or(0);
                    *count as f64 / total * (share - has as f64 / total)
                };
                strata.iter().map(need_of).sum()
            };
            // The last groups go to any splits that have none yet.
            let empty_hands = hands.values().filter(|hand| hand.is_empty()).count();
            let is_spare = groups.len() - position > empty_hands;
            let takers = hands
                .iter_mut()
                .filter(|(_, hand)| is_spare || hand.is_empty());
            let Some((split, hand)) = takers.max_by(|(a, _), (b, _)| need(a).total_cmp(&need(b)))
            else {
                break;
            };
            hand.extend(group);
            for (stratum, count) in &strata {
                *dealt.entry((*split, *stratum)).or_default() += count;
            }
        }
        Ok(hands)
    }
}
