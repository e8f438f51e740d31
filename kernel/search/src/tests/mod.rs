//! Whole searches against fake services.

mod evo2;
mod evolvenet;
mod fakes;
mod pacevolve;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use coevo_core::abi::Finish;
use coevo_core::service::verifier::Direction;
use coevo_core::{ErrorKind, Harness, lock};

use self::fakes::{INITIAL, World};
use crate::Settings;
use crate::record::{Candidate, Outcome};

const BEST_OF_N: &str = "method = 'best-of-n'\n";
const OPENEVOLVE: &str =
    "method = 'openevolve'\nopenevolve = { islands = 2, migration_interval = 2 }\n";
/// Settings, and whether the policy is local. Every method belongs here.
const SEARCHES: [(&str, bool); 9] = [
    ("method = 'evolvenet'\nevolvenet = { clients = 2 }", true),
    (
        "method = 'evolvenet'\nevolvenet = { clients = 2, branches = 2, local_rounds = 2, warm_start = true }",
        false,
    ),
    (
        "method = 'evolvenet'\nevolvenet = { clients = 2, supervised = false, aggregate = 'select-best' }",
        true,
    ),
    (
        "method = 'pacevolve'\npacevolve = { group = 3, ideas = 2, patience = 1, pool = 2, summarise_every = 2 }",
        true,
    ),
    (
        "method = 'pacevolve'\npacevolve = { group = 3, patience = 1, pool = 2, summarise_every = 2 }",
        false,
    ),
    (OPENEVOLVE, false),
    ("", true),
    ("", false),
    (BEST_OF_N, false),
];

fn always(reply: &'static str) -> impl FnOnce(&mut World) {
    move |world| world.script = Box::new(move |_| (reply.into(), Finish::Stop))
}

fn repeats(world: &World) -> usize {
    let effects = lock(&world.effects);
    effects.len() - effects.iter().collect::<BTreeSet<_>>().len()
}

#[tokio::test]
async fn a_run_killed_at_any_write_resumes_to_the_same_end_and_repeats_nothing() {
    for (settings, local) in SEARCHES {
        let unbroken = World::new(settings, |world| world.local = local);
        unbroken.run(&[9]).await.unwrap();
        for writes in 0..i64::MAX - unbroken.writes_left.load(Ordering::SeqCst) {
            let world = World::new(settings, |world| {
                (world.local, world.writes_left) = (local, writes.into())
            });
            assert_eq!(world.run(&[9]).await.unwrap_err().cause, "killed");
            // A second kill, early in the re-execution, loses nothing either.
            let stored = world.summary();
            world.writes_left.store(1, Ordering::SeqCst);
            assert!(world.run(&[9]).await.is_err());
            assert_eq!(world.summary().proposals, stored.proposals);

            world.writes_left.store(i64::MAX, Ordering::SeqCst);
            world.run(&[9]).await.unwrap();
            assert_eq!(
                world.lineage(),
                unbroken.lineage(),
                "{settings} killed after {writes} writes"
            );
            assert_eq!(
                repeats(&world),
                0,
                "{settings} killed after {writes} writes"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_worker_and_eight_agree() {
    for (settings, local) in SEARCHES {
        let [one, eight] =
            [1, 8].map(|n| World::new(settings, |world| (world.local, world.workers) = (local, n)));
        let summary = one.run(&[40]).await.unwrap();
        eight.run(&[40]).await.unwrap();
        assert_eq!(one.lineage(), eight.lineage());
        assert_eq!(
            (summary.proposals, summary.test_openings, repeats(&eight)),
            (40, 1, 0)
        );
        assert!(summary.ended && summary.stopped.is_none() && summary.gain.unwrap().mean > 0.0);
        assert_eq!(
            crate::harness(&*one.stored, &summary.best.sha256)
                .unwrap()
                .sha256(),
            summary.best.sha256
        );
    }
}

#[tokio::test]
async fn a_finished_run_extends_without_paying_twice_and_replays() {
    for (settings, local) in SEARCHES {
        for first in 0..12 {
            let world = World::new(settings, |world| world.local = local);
            let short = world.run(&[first]).await.unwrap();
            assert_eq!(short.proposals, first);
            let before = world.lineage().0;
            let summary = world.run(&[first, 17]).await.unwrap();
            let openings = 1 + u64::from(summary.best.sha256 != short.best.sha256);
            assert_eq!(
                (summary.proposals, summary.test_openings, repeats(&world)),
                (17, openings, 0)
            );
            assert_eq!(world.lineage().0[..before.len()], before);

            let paid = lock(&world.requests).len() + lock(&world.steps).len();
            assert_eq!(world.execute(&[first, 17], true).await.unwrap(), summary);
            assert_eq!(lock(&world.requests).len() + lock(&world.steps).len(), paid);
            assert!(
                world
                    .run(&[first, 17, 16])
                    .await
                    .unwrap_err()
                    .cause
                    .contains("has made 17 proposals")
            );
        }
    }
}

#[tokio::test]
async fn a_search_that_leaves_its_journal_stops_and_overwrites_nothing() {
    let world = World::new("", |_| {});
    world.run(&[8]).await.unwrap();
    let before = world.lineage();
    let changed = World::new("prompt.edit = 'More!'", |changed| {
        changed.stored = world.stored.clone()
    });
    assert!(
        changed
            .run(&[8])
            .await
            .unwrap_err()
            .cause
            .contains("the stored candidate 1 differs")
    );
    assert_eq!(world.lineage(), before);
}

#[tokio::test]
async fn a_target_or_a_cap_stops_the_search_with_its_results() {
    let summary = World::new("target = 0.125", |_| {})
        .run(&[500])
        .await
        .unwrap();
    assert!(summary.stopped.unwrap().contains("target") && summary.proposals < 500);
    assert!(summary.best.test >= Some(0.125));

    let capped = World::new("", |world| world.caps.tokens = Some(150));
    let summary = capped.run(&[30]).await.unwrap();
    assert!(
        summary
            .stopped
            .as_ref()
            .unwrap()
            .contains("cap of 150 tokens")
            && summary.best.validation.is_some()
    );
    assert_eq!(capped.execute(&[30], true).await.unwrap(), summary);
    let (resumed, unbroken) = (
        World::new("", |world| world.stored = capped.stored.clone()),
        World::new("", |_| {}),
    );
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
            (world.initial, world.settings.edit) = (initial, Default::default())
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
    assert_eq!(world.run(&[100, 30]).await.unwrap().failures["syntax"], 30);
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
    assert_eq!(repeats(&world), 0);

    let world = World::new(BEST_OF_N, |world| {
        world.script = Box::new(|_| ("3,".into(), Finish::Length))
    });
    let summary = world.run(&[6]).await.unwrap();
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
        (world.manifest.direction, world.manifest.range) = (Direction::Minimize, None);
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

#[tokio::test]
async fn the_policy_sees_only_what_the_feedback_level_allows() {
    for (level, visible) in [("hashes", 0), ("traces", 2), ("answers", 3)] {
        let world = World::new(&format!("feedback = '{level}'"), |_| {});
        world.run(&[12]).await.unwrap();
        let requests = lock(&world.requests);
        let prompts = serde_json::to_string(&*requests).unwrap();
        for (place, text) in ["input-train", "output-train", "answer-train"]
            .into_iter()
            .enumerate()
        {
            assert_eq!(prompts.contains(text), place < visible, "{text} at {level}");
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

#[test]
fn bad_settings_are_named() {
    for (settings, cause) in [
        ("batch = 0", "`search.batch` must be"),
        (
            "evo2.learning_rate = nan",
            "`search.evo2.learning_rate` must be",
        ),
        ("prompt.edit = '{{ goal'", "not a valid template"),
        ("prompt.prefill = '{{ gaol }}'", "unknown variable `gaol`"),
        ("prompt.pattern = '('", "not a regular expression"),
    ] {
        let settings: Settings = toml::from_str(settings).unwrap();
        let error = settings
            .validate(&Harness::single("harness.py", INITIAL))
            .unwrap_err();
        assert!(error.cause.contains(cause), "{error}");
    }
    assert_eq!(
        "evo".parse::<crate::Method>().unwrap_err().hint.unwrap(),
        "did you mean `evo2`?"
    );
}

#[tokio::test]
async fn an_asynchronous_search_killed_at_any_write_keeps_its_order() {
    let settings =
        "method = 'openevolve'\nopenevolve = { islands = 2, mode = 'async', async_ratio = 1 }";
    for writes in (0..).step_by(3) {
        let first = World::new(settings, |world| world.writes_left = writes.into());
        let finished = first.run(&[12]).await.is_ok();
        let past = first.lineage().0;
        // Another number of workers finishes the work in another order.
        let world = World::new(settings, |world| {
            (world.stored, world.workers) = (first.stored.clone(), 5)
        });
        let summary = world.run(&[12, 16]).await.unwrap();
        assert_eq!(
            (summary.proposals, &world.lineage().0[..past.len()]),
            (16, &past[..])
        );
        assert_eq!(world.execute(&[12, 16], true).await.unwrap(), summary);
        if finished {
            assert!(
                !past.is_sorted_by_key(|candidate| candidate.id),
                "nothing was merged out of turn"
            );
            break;
        }
    }
}
