//! Hints and harnesses that the user gives on a resume.

use coevo_core::evaluate::Mode;
use coevo_core::{Harness, lock};

use super::fakes::{INITIAL, World};
use super::{ASYNCHRONOUS, BEST_OF_N, SEARCHES, Scenario};
use crate::Steering;
use crate::methods::evo2::Parents;
use crate::record::Candidate;

const HINT: &str = "Try {{ odd }} numbers.";

fn steering() -> Steering {
    let known = "    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,\n    # EVOLVE-BLOCK-END";
    let source = INITIAL.replace("    # EVOLVE-BLOCK-END", known);
    Steering {
        hints: vec![HINT.into()],
        added: vec![Harness::single("harness.py", source)],
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_is_steered_wherever_it_was_killed_goes_on_and_replays() {
    for Scenario { settings, local } in SEARCHES.into_iter().chain([ASYNCHRONOUS]) {
        let whole = World::new(settings, |world| world.local = local);
        whole.run(&[6]).await.unwrap();
        let writes = lock(&whole.writes).clone();

        for cut in (0..=writes.len()).rev().step_by(11) {
            let context = format!("{settings} cut at {cut}");
            let configure = |world: &mut World| {
                world.local = local;
                world.steering = steering();
                world.preload(&writes[..cut]);
            };
            let rehearsal = World::new(settings, configure);
            rehearsal.execute(&[6, 14], Mode::Stored).await.unwrap();

            let world = World::new(settings, configure);
            let before = world.lineage().0;
            let summary = world.run(&[6, 14]).await.unwrap();
            let candidates = world.lineage().0;
            assert!(candidates.starts_with(&before), "{context}");
            assert_eq!(summary.proposals, 14, "{context}");
            assert!(summary.best.validation >= Some(13.0 / 16.0), "{context}");
            assert!(world.prompts_sent().concat().contains(HINT), "{context}");

            let paid = lock(&world.effects).len();
            assert_eq!(world.run(&[6, 14]).await.unwrap(), summary, "{context}");
            assert_eq!(lock(&world.effects).len(), paid, "{context}");
            assert_eq!(world.replay(&[6, 14]).await.unwrap(), summary, "{context}");
        }
    }
}

#[tokio::test]
async fn a_harness_added_to_a_finished_run_is_tested_and_then_built_on() {
    for Scenario { settings, local } in SEARCHES.into_iter().chain([ASYNCHRONOUS]) {
        let configure = |world: &mut World| {
            world.local = local;
            world.settings.evo2.parents = Some(Parents::Best);
        };
        let first = World::new(settings, configure);
        first.run(&[6]).await.unwrap();
        let world = World::new(settings, |world| {
            configure(world);
            world.steering = steering();
            world.stored = first.stored.clone();
        });
        let summary = world.run(&[6]).await.unwrap();
        assert!(lock(&world.requests).is_empty(), "{settings}");
        assert_eq!((summary.proposals, summary.test_openings), (6, 2));
        assert_eq!(summary.best.test, Some(13.0 / 16.0), "{settings}");

        world.run(&[6, 30]).await.unwrap();
        let is_child = |c: &Candidate| c.parent == Some(summary.best.id);
        let has_child = world.all::<Candidate>().iter().any(is_child);
        assert_eq!(has_child, settings != BEST_OF_N, "{settings}");
    }
}

#[tokio::test]
async fn the_user_is_warned_once_of_an_added_harness_that_crashes() {
    let world = World::new(BEST_OF_N, |world| {
        let crashing = Harness::single("harness.py", format!("{INITIAL}crash"));
        world.steering.added.push(crashing);
    });
    for _ in 0..2 {
        world.run(&[0]).await.unwrap();
    }
    let warnings = lock(&world.warnings);
    assert_eq!(warnings.len(), 1);
    assert!(warnings[0].contains("no score: it failed on 4 of 4 items"));
}
