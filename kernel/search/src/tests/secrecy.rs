//! What a model may see of the items.

use coevo_core::abi::Finish;
use coevo_core::service::model::Request;
use coevo_core::service::verifier::{Feedback, Split};
use coevo_core::{hash, lock};
use serde_json::{Value, json};

use super::fakes::World;
use super::scripts::{curious_agent, guess};
use super::{ASYNCHRONOUS, ROUTED, SEARCHES, Scenario};
use crate::record::{Candidate, Event};
use crate::settings::Proposer;

/// Every input, output, answer, stream and error of the fake task names its split. The fake agent
/// searches all of its files for those names.
#[tokio::test(flavor = "multi_thread")]
async fn a_proposer_sees_only_training_items_and_only_what_the_feedback_level_allows() {
    for Scenario { settings, local } in SEARCHES.into_iter().chain([ASYNCHRONOUS, ROUTED]) {
        for proposer in [Proposer::Reply, Proposer::Agent] {
            for level in [Feedback::Hashes, Feedback::Traces, Feedback::Answers] {
                let world = World::new(settings, |world| {
                    world.local = local;
                    world.add_domains();
                    world.settings.proposer = proposer;
                    world.settings.feedback = level;
                    world.script = Box::new(|request| match guess(request) {
                        (text, finish) if text == "(" => ("crash,".into(), finish),
                        reply => reply,
                    });
                });
                world.run(&[12]).await.unwrap();
                let sent = world.prompts_sent().concat();
                let context = format!("{settings}, {proposer:?}, {level:?}");
                assert!(
                    !sent.contains("-validation") && !sent.contains("-test"),
                    "{context}"
                );
                for item in world.items.values().flatten() {
                    let is_named = sent.contains(&item.label[..12]);
                    assert!(item.split == Split::Train || !is_named, "{context}");
                }

                let shows_traces = level >= Feedback::Traces;
                for text in ["input-train", "output-train", "stdout-train"] {
                    assert_eq!(sent.contains(text), shows_traces, "{text}: {context}");
                }
                let shows_answers =
                    level == Feedback::Answers && world.settings.evolvenet.supervised;
                assert_eq!(sent.contains("answer-train"), shows_answers, "{context}");
                let has_searched = sent.contains(".md:");
                assert_eq!(
                    has_searched,
                    shows_traces && proposer == Proposer::Agent,
                    "{context}"
                );
            }
        }
    }
}

#[tokio::test]
async fn long_items_are_cut_to_the_room_of_a_prompt() {
    let world = World::new("prompt = { bytes = 4000, history_bytes = 2000 }", |world| {
        world.padding = 50_000;
    });
    world.run(&[24]).await.unwrap();
    for request in lock(&world.requests).iter() {
        let prompt = &request.messages[0].content;
        assert!(prompt.len() < 9000, "{prompt}");
    }
    assert!(world.prompts_sent().concat().contains("bytes cut"));
}

#[tokio::test]
async fn a_client_knows_only_its_own_shard_and_attempts() {
    let settings = "method = 'evolvenet'\nproposer = 'agent'\n\
                    evolvenet = { clients = 2, local_rounds = 3 }";
    let world = World::new(settings, |world| {
        world.agent = Box::new(|request| {
            let mut calls = vec![("search", json!({"pattern": "^##"}))];
            calls.extend(curious_agent(request));
            calls
        });
    });
    world.run(&[20]).await.unwrap();
    let (candidates, events, _) = world.lineage();
    let shards: Vec<Value> = Event::read(&events, "shard");
    let client_of = |candidate: &Candidate| candidate.details.get("client").cloned();
    for candidate in candidates
        .iter()
        .filter(|c| c.role.as_deref() == Some("policy"))
    {
        let seen = json!(world.request(&format!("agent/{}/1", candidate.id))).to_string();
        let shard = shards
            .iter()
            .find(|shard| Some(&shard["client"]) == client_of(candidate).as_ref());
        for item in &world.items[&Split::Train] {
            let is_own = shard.unwrap()["items"]
                .as_array()
                .unwrap()
                .contains(&json!(item.id));
            assert_eq!(seen.contains(&item.label[..12]), is_own);
        }
        for other in candidates
            .iter()
            .filter(|c| c.role.as_deref() == Some("policy"))
        {
            let is_earlier_own =
                other.id < candidate.id && client_of(other) == client_of(candidate);
            assert_eq!(
                seen.contains(&format!("## Candidate {},", other.id)),
                is_earlier_own
            );
        }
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
    let (_, refusal) = retry.split_once("Your first merge was refused").unwrap();
    insta::assert_snapshot!(refusal);
    assert!(refusal.contains("it scores 0.0, and the program at the top 0.0625"));
    assert!(refusal.contains(&format!("## Item {}", label(Split::Train, 0))));
    assert!(!retry.contains("-validation") && !retry.contains(label(Split::Validation, 0)));
    for item in world.items.values().flatten() {
        assert!(!retry.contains(&item.hash[..12]));
    }
}
