//! EvolveNet against the fake services.

use std::sync::Arc;

use coevo_core::abi::Finish;
use coevo_core::lock;
use coevo_core::service::model::Request;
use serde_json::{Value, json};

use super::fakes::World;
use crate::record::{Candidate, Event, Outcome};

/// Two clients, each of which appends one useful number for every item. The merger and the judge
/// always reply `verdict`.
fn world(settings: &str, verdict: &'static str) -> Arc<World> {
    let script = move |request: &Request| {
        let prompt = &request.messages[0].content;
        let text = if prompt.contains("Adopt NUMBER") || prompt.contains("Choice: NUMBER") {
            verdict
        } else if prompt.contains("smallest change") {
            "0, 4, 8, 12,"
        } else {
            "1, 5, 9, 13,"
        };
        (text.into(), Finish::Stop)
    };
    let settings = format!("method = 'evolvenet'\n[evolvenet]\nclients = 2\n{settings}");
    World::new(&settings, |world| {
        world.local = false;
        world.script = Box::new(script);
    })
}

fn events(world: &World, kind: &str) -> Vec<Value> {
    Event::read(&world.all(), kind)
}

fn prompts(world: &World) -> Vec<String> {
    lock(&world.requests)
        .iter()
        .map(|request| request.messages[0].content.clone())
        .collect()
}

#[tokio::test]
async fn under_append_a_merge_chooses_among_the_added_lines() {
    for (verdict, score, adopted) in [
        ("Adopt: 1, 2", 0.5, [true, true]),
        ("Reject 1: no\nAdopt 2: as 1", 0.25, [false, true]),
    ] {
        let world = world("", verdict);
        assert_eq!(world.run(&[3]).await.unwrap().best.validation, Some(score));
        let merge = &events(&world, "merge")[0];
        assert_eq!(
            merge["mechanisms"][1],
            json!({"adopted": true, "clients": [2], "description": "1, 5, 9, 13,"})
        );
        assert_eq!(
            [0, 1].map(|client| merge["clients"][client]["lines_kept"] == 1),
            adopted
        );
    }
}

#[tokio::test]
async fn a_merge_over_the_line_budget_is_a_failed_attempt() {
    let world = world("budget_lines = 1", "Adopt: 1, 2");
    let summary = world.run(&[4]).await.unwrap();
    let first = &world.all::<Candidate>()[3];
    assert_eq!((first.outcome, first.validation), (Outcome::Rejected, None));
    assert!(prompts(&world)[3].contains("it adds 2 lines, and the line budget is 1"));
    // The retry names the same lines, so one of them is dropped.
    assert_eq!((summary.best.id, summary.best.validation), (4, Some(0.25)));
}

#[tokio::test]
async fn a_round_without_budget_for_a_merge_selects_the_best() {
    let world = world("", "");
    assert_eq!(world.run(&[1]).await.unwrap().best.validation, Some(0.25));
    assert_eq!(events(&world, "gate")[0]["stage"], "select-best");
}

#[tokio::test]
async fn rounds_end_a_run_early_and_the_first_client_wins_a_tie() {
    let world = world("rounds = 1\naggregate = 'select-best'", "");
    let summary = world.run(&[50]).await.unwrap();
    assert_eq!((summary.proposals, summary.stopped), (2, None));
    assert_eq!(
        Some(summary.best.sha256),
        world.all::<Candidate>()[1].sha256
    );
}

#[tokio::test]
async fn an_unsupervised_client_sees_no_score_and_a_failed_judge_keeps_the_incumbent() {
    for (verdict, changed) in [
        ("Choice: 1", true),
        ("Choice: 9", false),
        ("Hard to say.", false),
    ] {
        let world = world(
            "supervised = false\nrounds = 1\nbranches = 2\nlocal_rounds = 2\n\
             aggregate = 'select-best'",
            verdict,
        );
        world.run(&[8]).await.unwrap();
        assert!(
            events(&world, "client")
                .iter()
                .all(|client| client["changed"] == changed),
            "{verdict}"
        );
        let prompts = prompts(&world);
        assert!(
            prompts
                .iter()
                .any(|prompt| prompt.contains("# Another branch"))
        );
        for prompt in prompts {
            let leaks = ["scores ", "score 0", "worst first", "answer-"];
            assert!(
                prompt.contains("output-train") && !leaks.iter().any(|leak| prompt.contains(leak)),
                "{prompt}"
            );
        }
    }
}

#[tokio::test]
async fn a_warm_client_goes_on_from_its_own_result() {
    let world = world("warm_start = true", "Reject: all");
    world.run(&[7]).await.unwrap();
    let mut parents: Vec<_> = world.all::<Candidate>()[5..7]
        .iter()
        .map(|candidate| candidate.parent)
        .collect();
    parents.sort();
    assert_eq!(parents, [Some(1), Some(2)]);
}
