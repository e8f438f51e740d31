//! The gate, the race and stepping stones, on tasks with many items.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use coevo_core::abi::{Finish, Status};
use coevo_core::service::verifier::{Aggregate, Direction, Split, Verdict};
use coevo_core::{hash, lock};

use super::fakes::World;
use super::{ASYNCHRONOUS, BEST_OF_N, ROUTED, SEARCHES, Scenario, always};
use crate::Screen;
use crate::record::{Best, Candidate, Outcome};

const ITEMS: usize = 96;

/// An item needs one of the numbers below 16, and any harness with 18 or 19 fails every other item.
fn by_numbers(source: &str, index: usize) -> f64 {
    let knows = |number: usize| source.contains(&format!(" {number},"));
    let is_harmed = (knows(18) || knows(19)) && index.is_multiple_of(2);
    f64::from(knows(index % 16) && !is_harmed)
}

/// A world with many items, whose scores come from a harness's source and the item's index.
fn world(
    settings: &str,
    score: fn(&str, usize) -> f64,
    change: impl FnOnce(&mut World),
) -> Arc<World> {
    World::new(settings, |world| {
        world.local = false;
        world.set_item_count(ITEMS);
        world.grade = Box::new(move |source, index, verdict| {
            verdict.score = Some(score(source, index));
        });
        change(world);
    })
}

/// How many items of `split` the harness of `candidate` has run on.
fn runs(world: &World, candidate: &Candidate, split: Split) -> usize {
    let sha256 = candidate.sha256.as_ref().unwrap();
    let effects = lock(&world.effects);
    let has_run = |hash: &String| effects.contains(&format!("{sha256}/{hash}"));
    let items = world.items[&split].iter();
    items.filter(|item| has_run(&item.hash)).count()
}

fn raced(scenario: Scenario, change: impl FnOnce(&mut World)) -> Arc<World> {
    world(scenario.settings, by_numbers, |world| {
        world.local = scenario.local;
        world.settings.screen = Some(Screen::Race);
        world.add_domains();
        change(world);
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn every_method_screens_alike_at_any_worker_count_and_crowns_only_whole_scores() {
    for scenario in SEARCHES.into_iter().chain([ROUTED]) {
        let context = scenario.settings;
        let one = raced(scenario, |_| {});
        let eight = raced(scenario, |world| world.workers = 8);
        let summary = one.run(&[24]).await.unwrap();
        eight.run(&[24]).await.unwrap();
        assert_eq!(one.lineage(), eight.lineage(), "{context}");
        assert_eq!(lock(&one.effects).len(), lock(&eight.effects).len());
        // Clients without labels have no gate, and a test of their own below.
        let has_gate = one.settings.evolvenet.supervised;
        assert!(summary.dropped > 0 || !has_gate, "{context}");
        assert!(!summary.failures.contains_key("dropped"));

        let candidates: Vec<Candidate> = one.all();
        for best in one.all::<Best>() {
            let leader = &candidates[best.id as usize];
            assert_eq!(runs(&one, leader, Split::Validation), ITEMS, "{context}");
        }
        for candidate in &candidates {
            let is_dropped = candidate.outcome == Outcome::Dropped;
            assert_eq!(candidate.screening.is_some(), is_dropped);
            assert!(!is_dropped || candidate.validation.is_none());
        }
        let sent = one.prompts_sent().concat();
        assert!(!sent.contains("-validation") && !sent.contains("-test"));
    }
}

#[tokio::test]
async fn a_screened_run_resumes_extends_and_replays() {
    for scenario in SEARCHES {
        let unbroken = raced(scenario, |_| {});
        unbroken.run(&[7, 12]).await.unwrap();

        let killed = raced(scenario, |_| {});
        for budgets in [&[7][..], &[7, 12]] {
            loop {
                killed.writes_left.store(131, Ordering::SeqCst);
                match killed.run(budgets).await {
                    Ok(_) => break,
                    Err(error) => assert_eq!(error.cause, "killed"),
                }
            }
        }
        killed.writes_left.store(i64::MAX, Ordering::SeqCst);
        let context = scenario.settings;
        assert_eq!(killed.lineage().0, unbroken.lineage().0, "{context}");
        assert_eq!(killed.repeated_effects(), 0, "{context}");
        assert_eq!(killed.replay(&[7, 12]).await.unwrap(), killed.summary());
    }

    let asynchronous = raced(ASYNCHRONOUS, |world| world.workers = 8);
    let summary = asynchronous.run(&[24]).await.unwrap();
    assert!(summary.dropped > 0);
    assert_eq!(asynchronous.replay(&[24]).await.unwrap(), summary);
}

#[tokio::test]
async fn the_gate_drops_an_edit_that_mends_nothing_before_any_validation_item() {
    let world = world(BEST_OF_N, by_numbers, always("17,"));
    world.run(&[1]).await.unwrap();
    let child = &world.all::<Candidate>()[1];
    let seen = child.screening.unwrap();
    assert_eq!((seen.split, seen.items, seen.rival), (Split::Train, 6, 0));
    assert_eq!(runs(&world, child, Split::Validation), 0);
    assert_eq!(child.reward, Some(0.0));
    // Six failures fill the prompt, so the parent ran on no more than those.
    assert_eq!(runs(&world, &world.all::<Candidate>()[0], Split::Train), 6);
}

#[tokio::test]
async fn a_parent_that_is_perfect_on_the_checked_items_does_not_close_the_gate() {
    let world = world(BEST_OF_N, by_numbers, |world| {
        always("1,")(world);
        world.set_item_count(2 * ITEMS);
        world.items.get_mut(&Split::Train).unwrap().truncate(ITEMS);
        world.grade = Box::new(|source, index, verdict| {
            verdict.score = Some(f64::from(index < ITEMS || source.contains(" 1,")));
        });
    });
    assert_eq!(world.run(&[1]).await.unwrap().best.validation, Some(1.0));
}

#[tokio::test]
async fn the_race_drops_a_clear_loser_after_one_block_whichever_way_the_score_points() {
    for direction in [Direction::Maximize, Direction::Minimize] {
        let settings = format!("{BEST_OF_N}check_items = 0");
        let score = |source: &str, _| 0.25 + 0.5 * f64::from(source.contains(" 1,"));
        let world = world(&settings, score, |world| {
            always("1,")(world);
            world.manifest.direction = direction;
        });
        world.run(&[1]).await.unwrap();
        let child = &world.all::<Candidate>()[1];
        if direction == Direction::Maximize {
            assert_eq!(child.validation, Some(0.75));
            continue;
        }
        let seen = child.screening.unwrap();
        assert_eq!((seen.items, seen.score, seen.rival_score), (20, 0.75, 0.25));
        assert_eq!(runs(&world, child, Split::Validation), 20);
    }
}

#[tokio::test]
async fn the_race_and_the_reward_go_by_the_tasks_aggregate() {
    // The edit is right on every rare item and on a third of the others, where its parent is
    // right on all the others alone. So its mean is lower, and its balanced score is higher.
    let score = |source: &str, index: usize| match source.contains(" 1,") {
        true => f64::from(index % 4 < 2),
        false => f64::from(!index.is_multiple_of(4)),
    };
    for aggregate in [Aggregate::Mean, Aggregate::MacroF1] {
        let world = world(BEST_OF_N, score, |world| {
            always("1,")(world);
            world.manifest.aggregate = aggregate;
        });
        let summary = world.run(&[1]).await.unwrap();
        let child = &world.all::<Candidate>()[1];
        if aggregate == Aggregate::Mean {
            assert_eq!(child.outcome, Outcome::Dropped);
            continue;
        }
        assert_eq!(
            (summary.initial.validation, summary.best.id),
            (Some(0.5), 1)
        );
        assert!((child.validation.unwrap() - 2.0 / 3.0).abs() < 1e-12);
        assert!(child.reward.unwrap() > 0.0);
    }
}

#[tokio::test]
async fn a_harness_that_can_no_longer_catch_up_is_dropped() {
    // It loses one item in eight, which is never a clear lag after the first block alone.
    let settings = format!("{BEST_OF_N}check_items = 0\nstop_at_perfect = false");
    let score = |source: &str, index| f64::from(!source.contains(" 1,") || index % 8 != 0);
    let world = world(&settings, score, always("1,"));
    world.run(&[1]).await.unwrap();
    let seen = world.all::<Candidate>()[1].screening.unwrap();
    assert_eq!(seen.items, 20);
}

#[tokio::test]
async fn a_harness_that_crashes_on_a_whole_block_has_failed_and_is_no_stone() {
    let world = world("check_items = 0", by_numbers, always("crash,"));
    let summary = world.run(&[2]).await.unwrap();
    assert_eq!((summary.failures["error"], summary.dropped), (2, 0));
    let child = &world.all::<Candidate>()[1];
    assert_eq!(runs(&world, child, Split::Validation), 20);
}

#[tokio::test]
async fn evolvenet_races_a_harness_that_has_only_a_training_score() {
    let settings = "method = 'evolvenet'
        evolvenet = { clients = 1, supervised = false, aggregate = 'select-best' }";
    let score = |source: &str, _| 0.5 - 0.25 * f64::from(source.contains(','));
    let world = world(settings, score, |world| {
        world.script = Box::new(|request| {
            let is_edit = request.messages[0].content.contains("Improve the program");
            let reply = if is_edit { "1," } else { "Choice: 1" };
            (reply.into(), Finish::Stop)
        });
    });
    world.run(&[1]).await.unwrap();
    let entrant = &world.all::<Candidate>()[2];
    assert_eq!(entrant.outcome, Outcome::Dropped);
    assert_eq!(runs(&world, entrant, Split::Validation), 20);
}

#[tokio::test]
async fn later_prompts_say_that_a_harness_was_dropped_and_not_that_it_failed() {
    let score = |source: &str, _| 0.5 - 0.25 * f64::from(source.contains(','));
    for (settings, words) in [
        ("", "On 6 training items it scored 0.25 and candidate 0"),
        ("method = 'pacevolve'\npacevolve.group = 2", ": no gain"),
    ] {
        let world = world(settings, score, |_| {});
        world.run(&[8]).await.unwrap();
        assert!(world.prompts_sent().concat().contains(words), "{settings}");
    }

    // Each client's edit gains, and a merge of them loses.
    let score = |source: &str, _| [0.5, 0.75, 0.25][edits(source).min(2)];
    let settings = "method = 'evolvenet'\nevolvenet.clients = 2";
    let world = world(settings, score, |world| {
        world.settings.edit = crate::Format::Block;
        world.script = Box::new(|request| {
            let is_client = request.messages[0].content.contains("Improve the program");
            let block = if is_client { "    1," } else { "    1, 2," };
            (format!("```\n{block}\n```"), Finish::Stop)
        });
    });
    world.run(&[4]).await.unwrap();
    let retry = world.edit_prompt(4);
    assert!(retry.contains("it fell clearly behind"), "{retry}");
}

#[tokio::test]
async fn gepa_races_the_survivors_of_its_minibatch_if_the_task_says_so() {
    // The edit wins on every training item, and loses on the other items.
    let score = |source: &str, index| f64::from(source.contains(',') == (index < 16));
    for (screen, validated) in [("", ITEMS), ("screen = 'race'", 20)] {
        let world = world(&format!("method = 'gepa'\n{screen}"), score, |world| {
            always("1,")(world);
            world.items.get_mut(&Split::Train).unwrap().truncate(16);
        });
        world.run(&[1]).await.unwrap();
        let child = &world.all::<Candidate>()[1];
        assert_eq!(runs(&world, child, Split::Validation), validated);
    }
}

#[tokio::test]
async fn dropped_programs_use_up_the_patience_of_openevolve() {
    let settings = "method = 'openevolve'\nbatch = 1\nopenevolve.patience = 3";
    let summary = world(settings, by_numbers, always("17,")).run(&[24]).await;
    assert_eq!(summary.unwrap().proposals, 3);
}

#[tokio::test]
async fn few_items_are_not_screened() {
    for Scenario { settings, local } in SEARCHES {
        let [none, race] = [Screen::None, Screen::Race].map(|screen| {
            world(settings, by_numbers, |world| {
                world.local = local;
                world.set_item_count(39);
                world.settings.screen = Some(screen);
            })
        });
        none.run(&[8]).await.unwrap();
        race.run(&[8]).await.unwrap();
        assert_eq!(none.lineage(), race.lineage(), "{settings}");
    }
}

#[tokio::test]
async fn a_trained_group_is_rewarded_on_one_draw_however_far_each_member_gets() {
    // Each number has a gain of its own on every item, and so does each item.
    let score = |source: &str, index| (hash::seed(index as u64, source) % 100) as f64 / 100.0;
    let settings = "screen = 'race'\nevo2 = { collect = 0, group = 8, reflections = 0 }";
    let world = world(settings, score, |world| world.local = true);
    world.run(&[8]).await.unwrap();

    let mut draw = world.items[&Split::Validation].clone();
    rand::seq::SliceRandom::shuffle(&mut draw[..], &mut hash::rng(7, "search/race/1"));
    let on_draw = |candidate: &Candidate| {
        let harness = crate::harness(&*world.stored, candidate.sha256.as_ref().unwrap()).unwrap();
        let scores = draw[..20]
            .iter()
            .map(|item| score(harness.source(), item.index));
        scores.sum::<f64>() / 20.0
    };
    let candidates: Vec<Candidate> = world.all();
    let mut outcomes = BTreeMap::<Outcome, u32>::new();
    for child in candidates[1..].iter().filter(|c| !c.outcome.is_unusable()) {
        let gain = on_draw(child) - on_draw(&candidates[0]);
        assert!((child.reward.unwrap() - gain).abs() < 1e-9, "{child:?}");
        *outcomes.entry(child.outcome).or_default() += 1;
    }
    assert!(outcomes.contains_key(&Outcome::Dropped), "{outcomes:?}");
}

#[tokio::test]
async fn a_trained_policy_is_not_screened_unless_the_task_says_so() {
    let world = world("", by_numbers, |world| world.local = true);
    assert_eq!(world.run(&[8]).await.unwrap().dropped, 0);
}

const ONE_AT_A_TIME: &str = "check_items = 0\nevo2 = { collect = 0, group = 1, reflections = 0 }";

/// A frozen Evo2 that makes one edit at a time, each of which adds a line.
fn climbing(score: fn(&str, usize) -> f64) -> Arc<World> {
    world(ONE_AT_A_TIME, score, |world| {
        world.script = Box::new(|request| (format!("{},", request.seed), Finish::Stop));
    })
}

fn edits(source: &str) -> usize {
    source.matches(',').count()
}

#[tokio::test]
async fn stepping_stones_cross_a_plateau_without_whole_scores() {
    let world = climbing(|source, _| 0.25 + 0.5 * f64::from(edits(source) >= 3));
    let summary = world.run(&[3]).await.unwrap();
    assert_eq!((summary.best.id, summary.best.validation), (3, Some(0.75)));
    let candidates: Vec<Candidate> = world.all();
    for stone in &candidates[1..3] {
        assert_eq!(stone.outcome, Outcome::Dropped);
        assert_eq!(runs(&world, stone, Split::Validation), 20);
        assert_eq!(candidates[stone.id as usize + 1].parent, Some(stone.id));
    }
    assert!(candidates[1].metrics.is_empty());
    let prompt = world.edit_prompt(2);
    assert!(prompt.contains("It scores roughly 0.25 on 96 held-out items"));
    assert!(prompt.contains("On 20 held-out items it scored 0.25 and candidate 0 scored 0.25"));
}

#[tokio::test]
async fn a_path_that_falls_behind_or_leads_nowhere_returns_to_the_best() {
    let parents = |world: &World| -> Vec<_> {
        let candidates = world.all::<Candidate>().into_iter();
        candidates
            .filter(|c| c.role.is_some())
            .flat_map(|c| c.parent)
            .collect()
    };
    let falling = climbing(|source, _| 0.5 - 0.25 * f64::from(edits(source) >= 2));
    falling.run(&[4]).await.unwrap();
    assert_eq!(parents(&falling), [0, 1, 0, 3]);

    // After six stones comes a whole score. That harness is as good and deeper, so it is built on.
    let flat = climbing(|_, _| 0.5);
    let summary = flat.run(&[8]).await.unwrap();
    assert_eq!(flat.all::<Candidate>()[7].validation, Some(0.5));
    assert_eq!(summary.best.id, 0);
}

#[tokio::test]
async fn a_few_more_tokens_are_not_a_clear_lag() {
    for (extra_tokens, parent) in [(2, 1), (100, 0)] {
        let settings = format!("cost_weight = 0.05\n{ONE_AT_A_TIME}");
        let world = world(&settings, by_numbers, |world| {
            world.script = Box::new(|request| (format!("{},", request.seed), Finish::Stop));
            world.grade = Box::new(move |source, _, verdict| {
                verdict.score = Some(0.5);
                verdict.usage.as_mut().unwrap().tokens += extra_tokens * edits(source) as u64;
            });
        });
        world.run(&[2]).await.unwrap();
        assert_eq!(world.all::<Candidate>()[2].parent, Some(parent));
    }
}

#[tokio::test]
async fn the_last_stone_gets_a_whole_score_that_spends_no_budget() {
    let world = climbing(|source, index| f64::from(index < 40 + edits(source)));
    let summary = world.run(&[1]).await.unwrap();
    let candidates: Vec<Candidate> = world.all();
    assert_eq!(candidates[1].outcome, Outcome::Dropped);
    assert_eq!((summary.proposals, summary.best.id), (1, 2));
    assert_eq!(candidates[2].sha256, candidates[1].sha256);
    assert_eq!(summary.best.validation, Some(41.0 / 96.0));
}

#[tokio::test]
async fn without_a_range_scoring_stops_soon_after_the_first_failure() {
    for (settings, split) in [
        ("check_items = 0\nscreen = 'none'", Split::Validation),
        ("check_items = 0", Split::Validation),
        ("repairs = 0", Split::Train),
    ] {
        let world = world(&format!("{BEST_OF_N}{settings}"), by_numbers, |world| {
            always("1,")(world);
            world.manifest.range = None;
            world.grade = Box::new(|source, _, verdict: &mut Verdict| {
                if source.contains(" 1,") {
                    verdict.status = Status::Timeout;
                }
            });
        });
        world.run(&[1]).await.unwrap();
        let child = &world.all::<Candidate>()[1];
        assert_eq!(child.outcome, Outcome::Failed, "{settings}");
        assert_eq!(child.status, Some(Status::Timeout));
        assert_eq!(runs(&world, child, split), 2, "{settings}");
    }
}
