//! What a model may see of the items.

use coevo_core::abi::Finish;
use coevo_core::service::model::Request;
use coevo_core::service::verifier::Split;
use coevo_core::{hash, lock};

use super::fakes::World;
use super::{ROUTED, SEARCHES, Scenario};

#[tokio::test]
async fn the_policy_sees_only_what_the_feedback_level_allows() {
    for (level, visible) in [("hashes", 0), ("traces", 2), ("answers", 3)] {
        let world = World::new(&format!("feedback = '{level}'"), |_| {});
        world.run(&[12]).await.unwrap();
        let requests = lock(&world.requests);
        let prompts = serde_json::to_string(&*requests).unwrap();
        for (rank, text) in ["input-train", "output-train", "answer-train"]
            .into_iter()
            .enumerate()
        {
            assert_eq!(prompts.contains(text), rank < visible, "{text} at {level}");
        }
        assert!(!prompts.contains("-validation") && !prompts.contains("-test"));
        assert_eq!(prompts.contains("bytes cut"), visible > 0);
        assert!(
            requests
                .iter()
                .all(|request| request.messages[0].content.len() < 16_000)
        );
    }
}

/// An item's hash covers its answer, so a model that saw one could test guesses against it.
#[tokio::test]
async fn no_request_or_candidate_depends_on_an_items_hash() {
    for Scenario { settings, local } in SEARCHES.into_iter().chain([ROUTED]) {
        let mut courses = Vec::new();
        for answers in ["some answers", "other answers"] {
            let world = World::new(settings, |world| {
                world.local = local;
                world.add_domains();
                for item in world.items.values_mut().flatten() {
                    item.hash = hash::of(&(&item.label, answers));
                }
            });
            world.run(&[16]).await.unwrap();
            let mut requests: Vec<_> = lock(&world.requests).iter().map(hash::of).collect();
            requests.sort();
            courses.push((requests, world.lineage()));
        }
        assert_eq!(courses[0], courses[1], "{settings}");
    }
}

#[tokio::test]
async fn a_merger_knows_items_by_their_labels() {
    // The client gains 1 and 5, which fixes two items. The merge loses 0, which breaks one.
    let script = |request: &Request| {
        let is_merge = request.messages[0].content.contains("Merge the clients");
        let numbers = if is_merge { "99," } else { "0, 1, 5," };
        (numbers.into(), Finish::Stop)
    };
    let world = World::new("method = 'evolvenet'\nevolvenet.clients = 1", |world| {
        world.local = false;
        world.settings.edit = crate::Format::Block;
        world.initial = "A = [\n    # EVOLVE-BLOCK-START\n    0,\n    # EVOLVE-BLOCK-END\n]\n";
        world.script = Box::new(script);
    });
    world.run(&[3]).await.unwrap();

    let retry = lock(&world.requests)[2].messages[0].content.clone();
    let label = |split, index: usize| &world.items[&split][index].label[..12];
    let fixed = retry.lines().find(|line| line.starts_with("Newly solved"));
    for index in [0, 1] {
        assert!(fixed.unwrap().contains(label(Split::Train, index)));
    }
    assert!(retry.contains(&format!("## Item {}", label(Split::Train, 1))));
    assert!(retry.contains(&format!("## Broken item {}", label(Split::Validation, 0))));
    for item in world.items.values().flatten() {
        assert!(!retry.contains(&item.hash[..12]));
    }
}
