//! PACEvolve++ against the fake services.

use coevo_core::abi::Finish;
use coevo_core::lock;
use coevo_core::service::model::Request;
use coevo_core::service::trainer::{Average, Objective};
use serde_json::Value;

use super::always;
use super::fakes::World;
use super::scripts::guess;
use crate::record::{Candidate, Event, Outcome};

const PACEVOLVE: &str = "method = 'pacevolve'\n[pacevolve]\n";

fn is_for_implementer(request: &Request) -> bool {
    request.messages[0]
        .content
        .contains("Follow this directive")
}

#[tokio::test]
async fn the_advisor_is_trained_and_the_implementer_stays_frozen() {
    let world = World::new(&format!("{PACEVOLVE}islands = 3\ngroup = 6"), |_| {});
    let summary = world.run(&[30]).await.unwrap();
    assert!(summary.training.active && summary.steps.len() == 5);
    assert!(
        summary
            .steps
            .iter()
            .filter(|step| step.updated)
            .all(|step| step.entropy.and(step.gradient_norm).is_some())
    );
    let alphas: Vec<_> = Event::read::<Value>(&world.all(), "step")
        .iter()
        .map(|step| step["alpha"].clone())
        .collect();
    assert_eq!(alphas, [0.0, 0.25, 0.5, 0.75, 1.0]);
    assert!(
        lock(&world.requests)
            .iter()
            .all(|request| request.adapter.is_none() == is_for_implementer(request))
    );

    let steps = lock(&world.steps);
    assert_eq!(
        steps[0].objective,
        Objective::Clipped {
            low: 0.2,
            high: 0.28,
            average: Average::Tokens
        }
    );
    let turns = || {
        steps
            .iter()
            .flat_map(|step| step.groups.iter().flatten())
            .flat_map(|sample| &sample.turns)
    };
    for prefill in ["Idea:", "Proposal 1:", "Choice:", "Choice: 1\nExperiment:"] {
        assert!(turns().any(|turn| turn.prefill == prefill), "{prefill}");
    }
    assert!(
        turns().all(|turn| turn.text != "1"),
        "a truncated reply has a loss"
    );

    let candidates = world.all::<Candidate>();
    for island in 0..3 {
        let residents: Vec<_> = candidates[1..]
            .iter()
            .filter(|candidate| candidate.details["island"] == island)
            .collect();
        assert_eq!(residents.len(), 10);
        for resident in &residents {
            assert!(
                resident.parent == Some(0)
                    || residents
                        .iter()
                        .any(|other| Some(other.id) == resident.parent)
            );
            assert_eq!(
                resident.reward,
                Some(resident.validation.map_or(-1.0, |score| 5.0 * score))
            );
        }
    }
}

#[tokio::test]
async fn a_baseline_is_one_setting() {
    let world = World::new(
        &format!("{PACEVOLVE}objective = 'grpo'\ntrain_on = 'selection'"),
        |_| {},
    );
    assert!(world.run(&[16]).await.unwrap().training.active);
    let steps = lock(&world.steps).clone();
    assert!(
        steps[0].groups[0]
            .iter()
            .flat_map(|sample| &sample.turns)
            .all(|turn| turn.prefill.starts_with("Choice:"))
    );

    let world = World::new(&format!("{PACEVOLVE}objective = 'none'"), |_| {});
    assert!(world.run(&[16]).await.unwrap().steps.is_empty());
}

#[tokio::test]
async fn a_collapsed_group_never_reaches_the_optimiser() {
    let world = World::new(PACEVOLVE, always("99,"));
    let training = world.run(&[8]).await.unwrap().training;
    assert_eq!(
        (
            training.active,
            training.skipped_steps,
            lock(&world.steps).len()
        ),
        (false, 1, 0)
    );
}

#[tokio::test]
async fn a_harness_that_fails_gets_one_more_attempt_and_no_validation_item() {
    let script = |request: &Request| match request.messages.len() {
        _ if !is_for_implementer(request) => guess(request),
        1 => ("crash,".into(), Finish::Stop),
        _ => ("3,".into(), Finish::Stop),
    };
    let world = World::new(PACEVOLVE, |world| {
        world.local = false;
        world.script = Box::new(script);
    });
    assert_eq!(world.run(&[1]).await.unwrap().proposals, 1);
    let child = &world.all::<Candidate>()[1];
    assert_eq!((child.outcome, child.exchanges.len()), (Outcome::Scored, 2));
    let retry = lock(&world.requests).last().unwrap().messages[2]
        .content
        .clone();
    assert!(
        retry.contains("it crashed")
            && retry.contains("input-train")
            && !retry.contains("validation"),
        "{retry}"
    );
}

#[tokio::test]
async fn pools_stay_small_and_histories_are_summarised() {
    let world = World::new(
        &format!("{PACEVOLVE}pool = 2\nsummarise_every = 3\npatience = 99"),
        |world| world.local = false,
    );
    world.run(&[32]).await.unwrap();
    let islands = Event::read::<Value>(&world.all(), "island");
    let pools = || {
        islands
            .iter()
            .map(|island| island["pool"].as_array().unwrap())
    };
    assert!(pools().all(|pool| pool.len() <= 2));
    assert!(
        pools()
            .flatten()
            .all(|idea| idea["history"].as_array().unwrap().len() < 3)
    );
    assert!(
        pools()
            .flatten()
            .any(|idea| idea["description"] == "Join them." && idea["summary"] != "")
    );
}

#[tokio::test]
async fn unusable_advice_spends_a_proposal_and_no_code_is_asked_for() {
    let world = World::new(PACEVOLVE, |world| {
        world.local = false;
        always("I would rather not.")(world);
    });
    assert_eq!(world.run_to_end(&[5]).await.failures["malformed"], 5);
    assert!(!lock(&world.requests).iter().any(is_for_implementer));
    assert!(
        world
            .run(&[5, 50])
            .await
            .unwrap_err()
            .cause
            .contains("I would rather not.")
    );
}
