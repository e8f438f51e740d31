//! Killing, resuming, extending and replaying searches.

use std::sync::atomic::Ordering;

use coevo_core::evaluate::Mode;
use coevo_core::{ErrorKind, lock};

use super::fakes::World;
use super::{ASYNCHRONOUS, ROUTED, SEARCHES, Scenario};

#[tokio::test]
async fn a_run_killed_at_any_write_resumes_to_the_same_end_and_repeats_nothing() {
    for Scenario { settings, local } in SEARCHES {
        let unbroken = World::new(settings, |world| world.local = local);
        unbroken.run(&[9]).await.unwrap();
        for writes in 0..i64::MAX - unbroken.writes_left.load(Ordering::SeqCst) {
            let world = World::new(settings, |world| {
                world.local = local;
                world.writes_left = writes.into();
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
                world.repeated_effects(),
                0,
                "{settings} killed after {writes} writes"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_worker_and_eight_agree() {
    for Scenario { settings, local } in SEARCHES {
        let [one, eight] = [1, 8].map(|n| {
            World::new(settings, |world| {
                world.local = local;
                world.workers = n;
            })
        });
        let summary = one.run(&[40]).await.unwrap();
        eight.run(&[40]).await.unwrap();
        assert_eq!(one.lineage(), eight.lineage());
        assert_eq!(
            (
                summary.proposals,
                summary.test_openings,
                eight.repeated_effects()
            ),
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
    for Scenario { settings, local } in SEARCHES {
        for first in 0..12 {
            let world = World::new(settings, |world| world.local = local);
            let short = world.run_to_end(&[first]).await;
            assert_eq!(short.proposals, first);
            let before = world.lineage().0;
            let summary = world.run(&[first, 17]).await.unwrap();
            let openings = 1 + u64::from(summary.best.sha256 != short.best.sha256);
            assert_eq!(
                (
                    summary.proposals,
                    summary.test_openings,
                    world.repeated_effects()
                ),
                (17, openings, 0)
            );
            assert_eq!(world.lineage().0[..before.len()], before);

            let paid = lock(&world.requests).len() + lock(&world.steps).len();
            assert_eq!(world.replay(&[first, 17]).await.unwrap(), summary);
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
async fn an_asynchronous_search_killed_at_any_write_keeps_its_order() {
    let settings = ASYNCHRONOUS.settings;
    for writes in (0..).step_by(3) {
        let first = World::new(settings, |world| world.writes_left = writes.into());
        let finished = first.run(&[12]).await.is_ok();
        let past = first.lineage().0;
        // Another number of workers finishes the work in another order.
        let world = World::new(settings, |world| {
            world.stored = first.stored.clone();
            world.workers = 5;
        });
        let summary = world.run(&[12, 16]).await.unwrap();
        assert_eq!(
            (summary.proposals, &world.lineage().0[..past.len()]),
            (16, &past[..])
        );
        assert_eq!(world.replay(&[12, 16]).await.unwrap(), summary);
        if finished {
            assert!(
                !past.is_sorted_by_key(|candidate| candidate.id),
                "nothing was merged out of turn"
            );
            break;
        }
    }
}

/// Before a resume, the search is rehearsed from its journal alone. If that stopped before the last
/// stored candidate it would fail, and a sound run could not be resumed.
#[tokio::test(flavor = "multi_thread")]
async fn an_offline_pass_meets_every_candidate_of_a_journal_cut_anywhere() {
    for Scenario { settings, local } in SEARCHES.into_iter().chain([ASYNCHRONOUS, ROUTED]) {
        let configure = |world: &mut World| {
            world.local = local;
            world.workers = 4;
            world.add_domains();
        };
        // The run is extended once, so that some cuts fall after an opening of the test split.
        let whole = World::new(settings, configure);
        whole.run(&[5]).await.unwrap();
        let first_writes = lock(&whole.writes).len();
        whole.run(&[5, 11]).await.unwrap();
        let writes = lock(&whole.writes).clone();

        for cut in 0..=writes.len() {
            let budgets: &[u64] = if cut <= first_writes { &[5] } else { &[5, 11] };
            for budgets in [budgets, &[budgets, &[20]].concat()] {
                let world = World::new(settings, |world| {
                    configure(world);
                    world.preload(&writes[..cut]);
                });
                let stored = world.lineage().0;
                let result = world.execute(budgets, Mode::Stored).await;
                let context = format!("{settings} cut at {cut} with {budgets:?}");
                assert_eq!(result.err(), None, "{context}");
                assert!(world.lineage().0.starts_with(&stored), "{context}");
                assert!(lock(&world.effects).is_empty(), "{context}");
                assert!(lock(&world.released).is_empty(), "{context}");
            }
        }
    }
}

#[tokio::test]
async fn an_offline_pass_that_cannot_reach_a_stored_candidate_is_refused() {
    let whole = World::new("", |_| {});
    whole.run(&[8]).await.unwrap();
    let mut writes = lock(&whole.writes).clone();
    writes.retain(|write| write.kind != "exchange" || write.value["label"] != "search/edit/2/0");
    let world = World::new("", |world| world.preload(&writes));
    let error = world.execute(&[8], Mode::Stored).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Diverged);
    assert!(error.cause.contains("candidate 1 differs"), "{error}");
}
