//! Whole searches by GEPA: its minibatch gate, what it pays for, and its merges.

use std::collections::BTreeSet;
use std::sync::Arc;

use coevo_core::abi::Finish;
use coevo_core::service::verifier::{Direction, Item, Split};
use coevo_core::{ErrorKind, hash, lock};

use super::fakes::{World, Write};
use super::{always, hunk};
use crate::Format;
use crate::record::{Candidate, Outcome, Screening};

const GEPA: &str = "method = 'gepa'\n";

const TWO_BLOCKS: &str = "A = [
    # EVOLVE-BLOCK-START
    0,
    # EVOLVE-BLOCK-END
]
B = [
    # EVOLVE-BLOCK-START
    4,
    # EVOLVE-BLOCK-END
]
";

/// The indices of the items of `split` on which `candidate` was run.
fn items_run(world: &World, candidate: &Candidate, split: Split) -> BTreeSet<usize> {
    let effects = lock(&world.effects);
    let sha256 = candidate.sha256.as_ref().unwrap();
    let was_run = |item: &&Item| effects.contains(&format!("{sha256}/{}", item.hash));
    let items = world.items[&split].iter().filter(was_run);
    items.map(|item| item.index).collect()
}

fn set_training_items(world: &mut World, count: usize) {
    let item = |index| Item {
        split: Split::Train,
        index,
        id: index.to_string(),
        hash: hash::of(&(Split::Train, index)),
        label: hash::of(&("label", Split::Train, index)),
        ..Item::default()
    };
    let items = (0..count).map(item).collect();
    world.items.insert(Split::Train, items);
}

#[tokio::test]
async fn a_child_that_only_ties_on_its_minibatch_is_dropped_and_pays_for_nothing_else() {
    let world = World::new(GEPA, |world| {
        set_training_items(world, 20);
        always("999,")(world);
    });
    world.run(&[1]).await.unwrap();
    let [parent, child] = &world.all::<Candidate>()[..] else {
        panic!("there should be two candidates");
    };
    assert_eq!(child.outcome, Outcome::Dropped);
    let seen = Screening {
        split: Split::Train,
        items: 3,
        score: 0.0,
        rival: 0,
        rival_score: 0.0,
    };
    assert_eq!(child.screening, Some(seen));

    let minibatch = items_run(&world, parent, Split::Train);
    assert_eq!(minibatch.len(), 3);
    assert_eq!(items_run(&world, child, Split::Train), minibatch);
    assert!(items_run(&world, child, Split::Validation).is_empty());
    let prompt = world.edit_prompt(1);
    for item in &world.items[&Split::Train] {
        let is_shown = prompt.contains(&item.label[..12]);
        assert_eq!(is_shown, minibatch.contains(&item.index));
    }
}

#[tokio::test]
async fn a_child_is_validated_only_if_it_gains_in_the_tasks_direction() {
    for (direction, outcome, validated) in [
        (Direction::Maximize, Outcome::Scored, 4),
        (Direction::Minimize, Outcome::Dropped, 0),
    ] {
        let world = World::new(GEPA, |world| {
            world.manifest.direction = direction;
            world.manifest.range = None;
            always("0, 4, 8, 12,")(world);
        });
        world.run(&[1]).await.unwrap();
        let child = &world.all::<Candidate>()[1];
        assert_eq!(child.outcome, outcome);
        assert_eq!(items_run(&world, child, Split::Train).len(), 3);
        assert_eq!(items_run(&world, child, Split::Validation).len(), validated);
    }
}

#[tokio::test]
async fn a_minibatch_on_which_the_parent_is_perfect_asks_for_no_edit() {
    let world = World::new("method = 'gepa'\ngepa.minibatch = 1", |world| {
        world.initial = "A = [ 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,
    # EVOLVE-BLOCK-START
    # EVOLVE-BLOCK-END
]
";
        always("999,")(world);
    });
    world.run(&[5]).await.unwrap();
    let imperfect = &world.items[&Split::Train][3].label[..12];
    for id in 1..=5 {
        assert!(world.edit_prompt(id).contains(imperfect));
    }
}

#[tokio::test]
async fn the_search_stops_once_every_minibatch_is_perfect_and_replays() {
    let world = World::new(GEPA, |world| {
        set_training_items(world, 1);
        always("0, 1, 2, 3,")(world);
    });
    let summary = world.run(&[10]).await.unwrap();
    assert_eq!(summary.proposals, 1);
    assert_eq!(summary.best.test, Some(0.25));
    let reason = summary.stopped.as_ref().unwrap();
    assert!(reason.contains("perfect on 100 minibatches"), "{reason}");
    assert_eq!(world.replay(&[10]).await.unwrap(), summary);
}

#[tokio::test]
async fn a_task_without_training_items_is_refused() {
    let world = World::new(GEPA, |world| set_training_items(world, 0));
    let error = world.run(&[1]).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Input);
    assert!(error.cause.contains("needs training items"), "{error}");
}

/// A search whose policy has two good edits, both of the initial harness. One trades the number in
/// the first block for two others, and one trades that in the second for `second_numbers`.
fn diverging(settings: &str, second_numbers: &'static str, stored: &[Write]) -> Arc<World> {
    World::new(&format!("{GEPA}gepa.minibatch = 4\n{settings}"), |world| {
        world.initial = TWO_BLOCKS;
        world.settings.edit = Format::Diff;
        world.preload(stored);
        world.script = Box::new(move |request| {
            let edit = if !request.messages[0].content.contains(TWO_BLOCKS) {
                let end = "    # EVOLVE-BLOCK-END\n]\nB = [";
                hunk(end, &format!("    999,\n{end}"))
            } else if request.seed % 2 == 0 {
                hunk("    0,", "    8, 9,")
            } else {
                hunk("    4,", second_numbers)
            };
            (edit, Finish::Stop)
        });
    })
}

fn merges(world: &World) -> Vec<Candidate> {
    let mut candidates = world.all::<Candidate>();
    candidates.retain(|candidate| candidate.details.get("stage") == Some(&"merge".into()));
    candidates
}

#[tokio::test]
async fn a_merge_spends_no_budget_and_can_win() {
    let world = diverging("gepa.merge = true", "    12, 13,", &[]);
    let summary = world.run(&[16]).await.unwrap();
    let [merge] = &merges(&world)[..] else {
        panic!("there should be one merge");
    };
    assert_eq!(summary.proposals, 16);
    assert_eq!(summary.best.id, merge.id);
    assert_eq!(merge.validation, Some(0.25));
    assert_eq!(merge.details["ancestor"], 0);
    assert!(merge.donor.is_some() && merge.donor != merge.parent);
    assert!(merge.role.is_none() && merge.reward.is_none());
    assert!(!world.prompts_sent().concat().contains("-validation"));
}

#[tokio::test]
async fn a_merge_that_does_worse_than_a_parent_is_dropped() {
    let world = diverging("gepa.merge = true", "    8, 9,", &[]);
    world.run(&[16]).await.unwrap();
    let [merge] = &merges(&world)[..] else {
        panic!("there should be one merge");
    };
    assert_eq!(merge.outcome, Outcome::Dropped);
    let seen = merge.screening.unwrap();
    assert_eq!(seen.split, Split::Validation);
    assert_eq!([seen.score, seen.rival_score], [2.0 / 16.0, 3.0 / 16.0]);
}

#[tokio::test]
async fn nothing_is_merged_by_default_or_beyond_the_limit() {
    for settings in ["", "gepa.merge = true\ngepa.max_merges = 0"] {
        let world = diverging(settings, "    12, 13,", &[]);
        let summary = world.run(&[16]).await.unwrap();
        assert_eq!(summary.best.validation, Some(3.0 / 16.0));
        assert!(merges(&world).is_empty());
    }
}

#[tokio::test]
async fn with_the_best_as_parent_no_weaker_harness_is_edited() {
    let world = diverging("gepa.parents = 'best'", "    12, 13,", &[]);
    world.run(&[8]).await.unwrap();
    let candidates = world.all::<Candidate>();
    assert!(candidates[2..].iter().all(|later| later.parent == Some(1)));
}

#[tokio::test]
async fn a_search_with_a_merge_resumes_from_any_write() {
    let whole = diverging("gepa.merge = true", "    12, 13,", &[]);
    whole.run(&[16]).await.unwrap();
    let writes = lock(&whole.writes).clone();
    for cut in 0..writes.len() {
        let world = diverging("gepa.merge = true", "    12, 13,", &writes[..cut]);
        world.run(&[16]).await.unwrap();
        assert_eq!(world.lineage(), whole.lineage(), "cut at {cut}");
    }
}
