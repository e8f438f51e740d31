//! Training one policy on many tasks.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use coevo_core::lock;
use coevo_core::service::journal::Journal;
use coevo_core::service::verifier::Split;

use super::always;
use super::fakes::World;
use crate::record::Candidate;
use crate::task_journal;

const TASKS: usize = 3;
const SETTINGS: &str = "evo2 = { collect = 2, groups = 2, reflections = 1 }";

fn world(settings: &str, change: impl FnOnce(&mut World)) -> Arc<World> {
    World::new(settings, |world| {
        world.task_count = Some(TASKS);
        change(world);
    })
}

/// The candidates of each task, without what timing decides.
fn candidates(world: &World) -> Vec<Vec<Candidate>> {
    let of_task = |index| {
        let section: &dyn Journal = &task_journal(&*world.stored, index);
        let untimed = |candidate| Candidate {
            spend: Default::default(),
            ..candidate
        };
        let all = section.all().unwrap().map(Result::unwrap);
        all.map(untimed).collect()
    };
    (0..TASKS).map(of_task).collect()
}

#[tokio::test]
async fn tasks_take_turns_and_share_the_budget_and_the_policy() {
    let settings = "target = 0.1
        evo2 = { collect = 0, train = 'grpo', group = 4, groups = 2, reflections = 0 }";
    let world = world(settings, |_| {});
    let summary = world.run(&[48]).await.unwrap();
    assert!(summary.ended && summary.stopped.is_none() && summary.training.active);
    assert_eq!((summary.proposals, summary.steps.len()), (48, 6));
    for task in &summary.tasks {
        assert_eq!(task.proposals, 16);
        assert!(task.best.validation > task.initial.validation);
    }
    // Each step starts from the weights that the one before it left.
    let adapters: Vec<_> = summary.steps.iter().map(|step| &step.adapter).collect();
    let trained = lock(&world.steps).clone();
    for step in &trained[1..] {
        assert!(adapters.contains(&&Some(step.adapter.clone())));
    }
    // The tasks are alike, and still each has draws and replies of its own.
    let candidates = candidates(&world);
    let exchanges = candidates
        .iter()
        .flatten()
        .flat_map(|c| c.exchanges.first());
    assert_eq!(exchanges.collect::<BTreeSet<_>>().len(), 48);

    let valid = candidates.iter().flatten().filter(|c| c.outcome.is_valid());
    let in_curve: u64 = summary.curve.iter().map(|period| period.valid).sum();
    assert_eq!(in_curve as usize, valid.count() - TASKS);
    assert!(summary.curve.iter().all(|period| period.proposals == 12));
}

#[tokio::test]
async fn no_test_item_is_run() {
    let world = world(SETTINGS, |_| {});
    world.run(&[20]).await.unwrap();
    let writes = lock(&world.writes);
    let was_run = |split| {
        let mut items = world.items[&split].iter();
        items.any(|item| writes.iter().any(|write| write.key.ends_with(&item.hash)))
    };
    assert!(was_run(Split::Validation) && !was_run(Split::Test));
}

#[tokio::test]
async fn training_killed_at_any_write_resumes_to_the_same_end() {
    let unbroken = world(SETTINGS, |_| {});
    let summary = unbroken.run(&[16]).await.unwrap();
    assert!(summary.training.sft_steps > 0 && summary.training.rl_steps > 0);
    let all_writes = i64::MAX - unbroken.writes_left.load(Ordering::SeqCst);
    // The time grows with the square of the writes, so only some of them get a kill.
    for writes in (0..all_writes).step_by(5) {
        let killed = world(SETTINGS, |world| world.writes_left = writes.into());
        assert!(killed.run(&[16]).await.unwrap_err().cause == "killed");
        killed.writes_left.store(i64::MAX, Ordering::SeqCst);
        // What was stored by then replays, with no divergence.
        let stored = World::new(SETTINGS, |world| {
            world.task_count = Some(TASKS);
            world.preload(&lock(&killed.writes));
        });
        stored.replay(&[16]).await.unwrap();

        assert_eq!(killed.run(&[16]).await.unwrap(), summary, "{writes}");
        assert_eq!(candidates(&killed), candidates(&unbroken), "{writes}");
        assert_eq!(lock(&killed.effects).len(), lock(&unbroken.effects).len());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn training_extends_and_does_not_depend_on_the_workers() {
    for first in 0..12 {
        let [one, eight] = [1, 8].map(|n| world(SETTINGS, |world| world.workers = n));
        one.run_to_end(&[first]).await;
        let before = candidates(&one);
        let summary = one.run(&[first, 24]).await.unwrap();
        assert_eq!(summary.proposals, 24);
        for (before, after) in before.iter().zip(candidates(&one)) {
            assert_eq!(after[..before.len()], *before);
        }
        assert_eq!(eight.run(&[first, 24]).await.unwrap(), summary);
        assert_eq!(one.replay(&[first, 24]).await.unwrap(), summary);
    }
}

#[tokio::test]
async fn unusable_replies_are_counted_over_all_tasks() {
    let world = world("max_unusable = 7\nevo2.reflections = 0", always("("));
    let error = world.run(&[40]).await.unwrap_err();
    assert!(error.cause.starts_with("7 replies in a row"), "{error}");
    assert_eq!(world.summary().proposals, 7);
}
