//! Cost as an objective, and the work that a search with a frozen policy leaves out.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use coevo_core::abi::Finish;
use coevo_core::gateway::Exchange;

use super::fakes::World;
use super::{ASYNCHRONOUS, BEST_OF_N, SEARCHES, Scenario};
use crate::record::{Candidate, Event};

/// Has each harness score and cost what its last line says, as in `(0.5, 200),`. The initial one
/// scores 0.5 for 100 tokens, and the policy gives `replies` in turn.
fn priced(settings: &str, replies: &'static [&str]) -> Arc<World> {
    World::new(&format!("{BEST_OF_N}batch = 1\n{settings}"), |world| {
        world.local = false;
        let turn = AtomicUsize::new(0);
        world.script = Box::new(move |_| {
            let reply = replies[turn.fetch_add(1, Ordering::SeqCst)];
            (reply.into(), Finish::Stop)
        });
        world.grade = Box::new(|source, _, verdict| {
            let line = source.split(['(', ')']).nth(1).unwrap_or("0.5, 100");
            let (score, tokens) = line.split_once(", ").unwrap();
            verdict.score = Some(score.parse().unwrap());
            verdict.usage.as_mut().unwrap().tokens = tokens.parse().unwrap();
        });
    })
}

#[tokio::test]
async fn a_tie_goes_to_the_cheaper_harness() {
    let replies = &["(0.5, 200),", "(0.5, 50),", "(0.50, 50),", "(0.25, 10),"];
    assert_eq!(priced("", replies).run(&[4]).await.unwrap().best.id, 2);
}

#[tokio::test]
async fn a_weight_trades_score_for_each_doubling_of_cost() {
    let replies = &[
        "(0.75, 400),",
        "(0.625, 100),",
        "(0.25, 25),",
        "(0.5, 800),",
    ];
    for (weight, winner) in [(0.0, 1), (0.05, 1), (0.1, 2), (0.25, 3)] {
        let world = priced(&format!("cost_weight = {weight:?}"), replies);
        let summary = world.run(&[4]).await.unwrap();
        assert_eq!(summary.best.id, winner, "{weight}");
        // The reward counts the cost, and the score stays what was measured.
        let dear = &world.all::<Candidate>()[1];
        assert_eq!(dear.validation, Some(0.75));
        assert!((dear.reward.unwrap() - (0.25 - 2.0 * weight)).abs() < 1e-12);

        let front: Vec<_> = summary.front.iter().map(|point| point.id).collect();
        assert_eq!(front, [3, 2, 1]);
    }
}

#[tokio::test]
async fn a_frozen_search_is_complete_at_a_perfect_score() {
    let any_edit_is_perfect = |world: &mut World| {
        world.grade = Box::new(|source, _, verdict| {
            verdict.score = Some(f64::from(source.contains(',')));
        });
    };
    for Scenario { settings, local } in SEARCHES.into_iter().chain([ASYNCHRONOUS]) {
        let world = World::new(settings, |world| {
            world.local = local;
            any_edit_is_perfect(world);
        });
        let summary = world.run(&[30]).await.unwrap();
        let is_frozen = !world.settings.is_trained(local);
        assert_eq!(summary.perfect, is_frozen, "{settings}");
        assert_eq!(summary.proposals < 30, is_frozen, "{settings}");
        assert_eq!((summary.stopped, summary.best.test), (None, Some(1.0)));

        let extended = world.run(&[30, 34]).await.unwrap();
        assert_eq!(extended.proposals == summary.proposals, is_frozen);
    }
    for settings in ["stop_at_perfect = false", "cost_weight = 0.01"] {
        let world = World::new(&format!("{BEST_OF_N}{settings}"), any_edit_is_perfect);
        assert_eq!(world.run(&[12]).await.unwrap().proposals, 12);
    }
}

/// The requests of a remote Evo2 whose labels start with `prefix`.
async fn requests(settings: &str, budget: u64, prefix: &str) -> Vec<Exchange> {
    let world = World::new(settings, |world| world.local = false);
    world.run(&[budget]).await.unwrap();
    let mut exchanges: Vec<Exchange> = world.all();
    exchanges.retain(|exchange| exchange.label.starts_with(&format!("search/{prefix}")));
    exchanges
}

#[tokio::test]
async fn a_frozen_evo2_asks_for_nothing_that_cannot_pay_off() {
    // Four proposals end before the library is ever offered.
    assert_eq!(requests("", 4, "describe").await.len(), 0);
    assert_eq!(
        requests("evo2.frugal = false", 4, "describe").await.len(),
        2
    );
    assert!(!requests("", 24, "describe").await.is_empty());

    for (settings, may_keep) in [("", false), ("evo2.frugal = false", true)] {
        let reflections = requests(settings, 12, "reflect").await;
        let prompt = &reflections[0].request.messages[0].content;
        assert_eq!(prompt.contains("keep or revise"), may_keep);
    }
}

#[tokio::test]
async fn a_frozen_evo2_builds_on_the_best_and_a_trained_one_draws_as_published() {
    for local in [false, true] {
        let settings = "evo2 = { collect = 0, group = 1, reflections = 0 }";
        let world = World::new(settings, |world| world.local = local);
        world.run(&[24]).await.unwrap();
        let candidates: Vec<Candidate> = world.all();
        let is_from_best = |child: &Candidate| {
            let earlier = candidates[..child.id as usize].iter();
            let best = earlier.flat_map(|c| c.validation).fold(0.0, f64::max);
            candidates[child.parent.unwrap() as usize].validation == Some(best)
        };
        assert_eq!(candidates[1..].iter().all(is_from_best), !local);
    }
}

#[tokio::test]
async fn openevolve_fits_its_islands_to_the_budget_and_migrates() {
    for (settings, budget, islands) in [("", 12, 1), ("", 48, 2), ("openevolve.islands = 4", 48, 4)]
    {
        let settings = format!("method = 'openevolve'\nstop_at_perfect = false\n{settings}");
        let world = World::new(&settings, |world| world.local = false);
        world.run(&[budget]).await.unwrap();
        let events: Vec<Event> = world.all();
        assert_eq!(events[0].data["islands"], islands);
        let has_migrated = events.iter().any(|event| event.kind == "migration");
        assert_eq!(has_migrated, islands > 1);
    }
}
