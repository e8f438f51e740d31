//! Merging two members of the front that changed different parts of a common ancestor.
//!
//! No model is asked. A part is a file, or in a file with `EVOLVE-BLOCK` markers each block and
//! each stretch of text around the blocks.

use std::collections::BTreeSet;

use coevo_core::Harness;
use coevo_core::harness::is_tree;
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::pool::{Member, Pool};
use crate::edit::blocks;

/// How many pairs are drawn in looking for one that can be merged.
const PAIRS_TRIED: usize = 100;
/// On how many validation items a merge is compared with its parents.
pub const TRIAL_ITEMS: usize = 5;
/// The most of those that are first taken from each kind of item.
const TRIAL_ITEMS_OF_A_KIND: usize = 2;

/// A merged harness, and the indices in the pool of those that it was made from.
pub struct Merge {
    pub harness: Harness,
    /// The parent with the higher mean.
    pub stronger: usize,
    pub weaker: usize,
    pub ancestor: usize,
}

/// Looks for two members of the front whose merge `is_wanted`. Neither may descend from the other,
/// and neither may be worse than their common ancestor, which is drawn by its `weight`.
pub fn find(
    pool: &Pool,
    rng: &mut impl Rng,
    weight: impl Fn(&Member) -> f64,
    is_wanted: impl Fn(&Harness) -> bool,
) -> Option<Merge> {
    for _ in 0..PAIRS_TRIED {
        let [first, second] = pool.front.sample_array(rng)?;
        let mut merges = merges_of(pool, first.member, second.member);
        merges.retain(|merge| is_wanted(&merge.harness));
        let indices: Vec<usize> = (0..merges.len()).collect();
        let weight = |index: &usize| weight(&pool.members[merges[*index].ancestor]);
        // The draw fails if every weight is 0, and then the oldest ancestor serves.
        let drawn = indices.choose_weighted(rng, weight).ok();
        if let Some(index) = drawn.or(indices.first()) {
            return Some(merges.swap_remove(*index));
        }
    }
    None
}

/// The merge of two members over each ancestor that allows one. In a tie `first` is the stronger.
fn merges_of(pool: &Pool, first: usize, second: usize) -> Vec<Merge> {
    let fitness = |member: usize| pool.members[member].node.fitness;
    let [stronger, weaker] = if fitness(first) >= fitness(second) {
        [first, second]
    } else {
        [second, first]
    };
    let strong = &pool.members[stronger];
    let weak = &pool.members[weaker];
    if strong.ancestors.contains(&weaker) || weak.ancestors.contains(&stronger) {
        return Vec::new();
    }

    let mut merges = Vec::new();
    for &ancestor in strong.ancestors.intersection(&weak.ancestors) {
        if fitness(ancestor) > fitness(weaker) {
            continue;
        }
        let base = &pool.members[ancestor].node.harness;
        let harness = combine(base, &strong.node.harness, &weak.node.harness);
        let is_new = harness != *strong.node.harness && harness != *weak.node.harness;
        // One parent may have added a file where the other added a folder.
        if is_new && is_tree(harness.files.keys().chain(harness.binaries.keys())) {
            merges.push(Merge {
                harness,
                stronger,
                weaker,
                ancestor,
            });
        }
    }
    merges
}

/// `stronger`, with each part that only `weaker` has changed since `ancestor`.
pub fn combine(ancestor: &Harness, stronger: &Harness, weaker: &Harness) -> Harness {
    let versions = [ancestor, stronger, weaker];
    let paths: BTreeSet<_> = versions.iter().flat_map(|one| one.files.keys()).collect();
    let mut merged = stronger.clone();
    for path in paths {
        let [old, strong, weak] = versions.map(|harness| parts(harness, path));
        let text = if old.len() == strong.len() && old.len() == weak.len() {
            let chosen = |index: usize| choose(old[index], strong[index], weak[index]);
            Some((0..old.len()).map(chosen).collect())
        } else {
            // The file or one of its blocks was added or removed, so its parts cannot be paired.
            let [old, strong, weak] = versions.map(|harness| harness.files.get(path));
            choose(old, strong, weak).cloned()
        };
        match text {
            Some(text) => merged.files.insert(path.clone(), text),
            None => merged.files.remove(path),
        };
    }
    merged
}

/// The stronger parent's version of a part, unless that parent left the part alone.
fn choose<T: PartialEq>(old: T, strong: T, weak: T) -> T {
    if strong == old { weak } else { strong }
}

/// The text of the file `path`, split at the edges of its blocks. A missing file has no parts.
fn parts<'a>(harness: &'a Harness, path: &str) -> Vec<&'a str> {
    let Some(text) = harness.files.get(path) else {
        return Vec::new();
    };
    let mut parts = Vec::new();
    let mut end = 0;
    for block in blocks(harness).iter().filter(|block| block.path == path) {
        parts.push(&text[end..block.span.start]);
        parts.push(block.text);
        end = block.span.end;
    }
    parts.push(&text[end..]);
    parts
}

/// The indices of the validation items on which to try a merge, given its parents' fitness on each.
/// They are spread over three kinds: those that the first wins, those that the second wins, and
/// ties.
pub fn trial_items(first: &[f64], second: &[f64], rng: &mut impl Rng) -> Vec<usize> {
    let mut shuffled: Vec<usize> = (0..first.len()).collect();
    shuffled.shuffle(rng);
    let mut chosen = Vec::new();
    for is_of_kind in [f64::gt, f64::lt, f64::eq] {
        let items = shuffled.iter().copied();
        let of_kind = items.filter(|item| is_of_kind(&first[*item], &second[*item]));
        chosen.extend(of_kind.take(TRIAL_ITEMS_OF_A_KIND));
    }
    // Other items make up for a kind that has too few.
    shuffled.retain(|item| !chosen.contains(item));
    chosen.extend(shuffled);
    chosen.truncate(TRIAL_ITEMS);
    chosen
}
