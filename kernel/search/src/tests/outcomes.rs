//! How a search ends, and what becomes of replies and harnesses that are of no use.

use coevo_core::abi::Finish;
use coevo_core::service::verifier::Direction;
use coevo_core::{ErrorKind, lock};

use super::fakes::World;
use super::{BEST_OF_N, always};
use crate::record::{Candidate, Outcome};

#[tokio::test]
async fn a_target_or_a_cap_stops_the_search_with_its_results() {
    let summary = World::new("target = 0.125", |_| {})
        .run(&[500])
        .await
        .unwrap();
    assert!(summary.stopped.unwrap().contains("target") && summary.proposals < 500);
    assert!(summary.best.test >= Some(0.125));

    let capped = World::new("", |world| world.caps.tokens = Some(3000));
    let summary = capped.run(&[30]).await.unwrap();
    assert!(
        summary
            .stopped
            .as_ref()
            .unwrap()
            .contains("cap of 3000 tokens")
            && summary.best.validation.is_some()
    );
    assert_eq!(capped.replay(&[30]).await.unwrap(), summary);
    let resumed = World::new("", |world| world.stored = capped.stored.clone());
    let unbroken = World::new("", |_| {});
    assert_eq!(resumed.run(&[30]).await.unwrap().stopped, None);
    unbroken.run(&[30]).await.unwrap();
    assert_eq!(resumed.lineage().0, unbroken.lineage().0);
}

#[tokio::test]
async fn a_broken_initial_harness_is_refused_before_any_request() {
    for (initial, cause) in [
        ("unloadable", "cannot be loaded"),
        ("crash", "failed on 4 of 4 items"),
    ] {
        let world = World::new("", |world| {
            world.initial = initial;
            world.settings.edit = Default::default();
        });
        let error = world.run(&[4]).await.unwrap_err();
        assert!(
            error.kind == ErrorKind::Input && error.cause.contains(cause),
            "{error}"
        );
        assert!(lock(&world.requests).is_empty());
    }
}

#[tokio::test]
async fn many_unusable_replies_end_the_run_and_show_one() {
    let world = World::new(BEST_OF_N, always("I would rather not."));
    let error = world.run(&[100]).await.unwrap_err();
    assert!(
        error.kind == ErrorKind::Outage && error.cause.contains("I would rather not."),
        "{error}"
    );
    assert_eq!(
        (world.summary().proposals, lock(&world.requests).len()),
        (20, 40)
    );
    assert_eq!(world.run_to_end(&[100, 30]).await.failures["syntax"], 30);
}

#[tokio::test]
async fn a_budget_spent_on_unusable_replies_is_a_failure_that_shows_one() {
    let world = World::new(BEST_OF_N, always("I would rather not."));
    let error = world.run(&[10]).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Outage);
    assert!(error.cause.starts_with("0 of 10 replies were usable"));
    assert!(error.cause.ends_with("I would rather not."), "{error}");
    assert!(world.summary().wasted && world.summary().initial.test.is_some());
    assert_eq!(world.replay(&[10]).await.unwrap().proposals, 10);
}

#[tokio::test]
async fn a_harness_is_scored_once_and_a_truncated_reply_never() {
    let world = World::new(BEST_OF_N, always("3,"));
    assert_eq!(world.run(&[6]).await.unwrap().failures["duplicate"], 5);
    assert!(
        world.all::<Candidate>()[1..]
            .iter()
            .all(|candidate| candidate.reward == Some(0.0625))
    );
    assert_eq!(world.repeated_effects(), 0);

    let world = World::new(BEST_OF_N, |world| {
        world.script = Box::new(|_| ("3,".into(), Finish::Length))
    });
    let summary = world.run_to_end(&[6]).await;
    assert_eq!((summary.failures["truncated"], summary.best.id), (6, 0));
    let warnings = lock(&world.warnings);
    assert!(
        warnings.len() == 2
            && warnings[0].contains("max_tokens")
            && warnings[0].contains("reasoning")
    );
}

#[tokio::test]
async fn a_crash_never_wins_where_less_is_better() {
    let world = World::new(BEST_OF_N, |world| {
        world.manifest.direction = Direction::Minimize;
        world.manifest.range = None;
        world.script = Box::new(|request| {
            (
                ["crash,", "3,"][request.seed as usize % 2].into(),
                Finish::Stop,
            )
        });
    });
    assert_eq!(world.run(&[8]).await.unwrap().best.id, 0);
    let candidates = world.all::<Candidate>();
    let reward = |outcome| {
        candidates[1..]
            .iter()
            .find(|c| c.outcome == outcome)
            .unwrap()
            .reward
            .unwrap()
    };
    assert!(reward(Outcome::Failed) < reward(Outcome::Scored) && reward(Outcome::Scored) < 0.0);
}
