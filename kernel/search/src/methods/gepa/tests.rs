//! The Pareto front and the merge, apart from any search. Whole searches are in `tests/gepa.rs`.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::Harness;
use coevo_core::hash::{self, Rng};

use super::merge::{self, Merge, combine, trial_items};
use super::pool::Pool;
use crate::search::Node;

fn rng() -> Rng {
    hash::rng(1, "test")
}

/// A harness with a file for each pair of a path and a text.
fn files(files: &[(&str, &str)]) -> Harness {
    let mut harness = Harness::single("harness.py", "");
    for (path, text) in files {
        harness.files.insert((*path).into(), (*text).into());
    }
    harness
}

/// A harness of one file, with a block for each of `texts`.
fn with_blocks(texts: &[&str]) -> Harness {
    let block = |text: &&str| format!("# EVOLVE-BLOCK-START\n{text}\n# EVOLVE-BLOCK-END\n");
    Harness::single("harness.py", texts.iter().map(block).collect::<String>())
}

fn add(pool: &mut Pool, harness: Harness, by_item: &[f64], parents: &[usize]) {
    let mean = by_item.iter().sum::<f64>() / by_item.len() as f64;
    let node = Node {
        id: pool.members.len() as u64,
        harness: Arc::new(harness),
        score: mean,
        fitness: mean,
        is_estimate: false,
        metrics: BTreeMap::new(),
        usage: None,
        depth: 0,
        attempt: Arc::default(),
    };
    pool.add(node, by_item.into(), parents);
}

fn pool_of(scores: &[[f64; 4]]) -> Pool {
    let mut pool = Pool::default();
    for by_item in scores {
        add(&mut pool, files(&[]), by_item, &[]);
    }
    pool
}

/// How many items each member of the front leads, by its index.
fn front_of(scores: &[[f64; 4]]) -> BTreeMap<usize, usize> {
    let front = pool_of(scores).front.into_iter();
    front.map(|one| (one.member, one.items_led)).collect()
}

#[test]
fn a_weak_member_stays_on_the_front_while_it_alone_leads_an_item() {
    let scores = [[1., 1., 1., 0.], [0., 0., 0., 1.], [0.9, 0.9, 0.9, 0.9]];
    assert_eq!(front_of(&scores), [(0, 3), (1, 1)].into());
}

#[test]
fn members_that_only_share_the_lead_leave_from_the_lowest_mean_up() {
    // Any two of these lead every item between them, and the second has the lowest mean.
    let scores = [[1., 1., 0.5, 0.], [0., 1., 1., 0.], [1., 0.5, 1., 0.]];
    assert_eq!(front_of(&scores), [(0, 3), (2, 3)].into());
    // Of equals, the newest stays.
    assert_eq!(front_of(&[[0.; 4]; 3]), [(2, 4)].into());
}

#[test]
fn a_parent_is_drawn_by_the_number_of_items_that_it_leads() {
    let pool = pool_of(&[[1., 1., 1., 0.], [0., 0., 0., 1.], [0.9; 4]]);
    let mut rng = rng();
    let mut counts = [0; 3];
    for _ in 0..4000 {
        counts[pool.draw_from_front(&mut rng)] += 1;
    }
    assert!((2900..3100).contains(&counts[0]), "{counts:?}");
    assert_eq!(counts[2], 0);
}

#[test]
fn a_merge_takes_each_changed_block_and_the_stronger_version_of_one_that_both_changed() {
    let merged = combine(
        &with_blocks(&["a", "b", "c", "d"]),
        &with_blocks(&["strong a", "b", "strong c", "d"]),
        &with_blocks(&["a", "weak b", "weak c", "d"]),
    );
    assert_eq!(
        merged,
        with_blocks(&["strong a", "weak b", "strong c", "d"])
    );
}

#[test]
fn a_merge_takes_whole_files_where_there_are_no_blocks_to_pair() {
    let merged = combine(
        &files(&[("a", "old"), ("b", "old"), ("gone", "old")]),
        &files(&[("a", "strong"), ("b", "old"), ("gone", "old")]),
        &files(&[("a", "weak"), ("b", "weak"), ("new", "weak")]),
    );
    let expected = files(&[("a", "strong"), ("b", "weak"), ("new", "weak")]);
    assert_eq!(merged, expected);

    let stronger = with_blocks(&["strong a", "b"]);
    let weaker = with_blocks(&["a", "weak b", "added"]);
    let merged = combine(&with_blocks(&["a", "b"]), &stronger, &weaker);
    assert_eq!(merged, stronger);
}

/// The merge in a pool of three. The first has `ancestor_scores`, and the second is its child. The
/// third has the blocks `third`, and is a child of `third_parent`.
fn merge_among(ancestor_scores: [f64; 3], third: [&str; 2], third_parent: usize) -> Option<Merge> {
    let mut pool = Pool::default();
    add(&mut pool, with_blocks(&["a", "b"]), &ancestor_scores, &[]);
    add(&mut pool, with_blocks(&["A", "b"]), &[1., 1., 0.], &[0]);
    add(
        &mut pool,
        with_blocks(&third),
        &[0., 0., 1.],
        &[third_parent],
    );
    merge::find(&pool, &mut rng(), |member| member.node.score, |_| true)
}

#[test]
fn only_two_lines_of_descent_that_changed_different_parts_and_lost_nothing_are_merged() {
    let merge = merge_among([0.; 3], ["a", "B"], 0).unwrap();
    assert_eq!(merge.harness, with_blocks(&["A", "B"]));
    assert_eq!([merge.stronger, merge.weaker, merge.ancestor], [1, 2, 0]);

    let same_part = merge_among([0.; 3], ["other", "b"], 0);
    assert!(same_part.is_none());
    let descendant = merge_among([0.; 3], ["a", "B"], 1);
    assert!(descendant.is_none());
    let worse_than_ancestor = merge_among([0.5; 3], ["a", "B"], 0);
    assert!(worse_than_ancestor.is_none());
}

#[test]
fn a_merge_is_tried_on_items_that_each_parent_wins_and_on_a_tie() {
    let first = [[1.; 10], [0.; 10], [0.; 10]].concat();
    let second = [[0.; 10], [1.; 10], [0.; 10]].concat();
    let items = trial_items(&first, &second, &mut rng());
    let kinds: Vec<_> = items.iter().map(|item| item / 10).collect();
    assert_eq!(kinds, [0, 0, 1, 1, 2]);

    let mut items = trial_items(&[1.; 4], &[0.; 4], &mut rng());
    items.sort_unstable();
    assert_eq!(items, [0, 1, 2, 3]);
}
