//! Leaving enough of each cap to score the initial and the best harness on the test split.
//!
//! The reserve follows what the best harness used on validation. A cap only ever decides where a
//! search stops, never what it does, so a run that is resumed with a higher cap goes on as an
//! unbroken one would have.

use std::sync::Arc;
use std::time::Instant;

use coevo_core::evaluate::verdict_key;
use coevo_core::service::journal::Entry;
use coevo_core::service::verifier::{Split, Verdict};
use coevo_core::spend::{Amount, Spent};
use coevo_core::{Error, Harness, Result};

use crate::Services;
use crate::record::Best;
use crate::search::{Node, Search};

/// A test item is taken to cost this many times the mean of the validation items.
const MARGIN: f64 = 1.25;
/// The role whose requests no harness's usage includes.
const JUDGE: &str = "judge";
const EXECUTOR: &str = "executor";

/// Scores the initial harness, and reserves the time that two harnesses would take on the test
/// split at that pace. Building the sandbox and loading the models happen once, and do not count.
/// A reply from the cache takes no time here, and counts as one that the test has to wait for.
pub(crate) async fn time_scoring(
    services: &Services,
    search: &Search,
    initial: Arc<Harness>,
) -> Result<Node> {
    let gateway = &services.gateway;
    // This builds what the sandbox needs. `score_initial` finds the result stored, and acts on it.
    services.evaluator.check(&initial).await?;
    let scored = unscored(services, &initial.sha256(), Split::Validation)?;
    let loading_before = gateway.loading_time();
    let reused = || gateway.spend().total().reused.requests;
    let reused_before = reused();
    let started = Instant::now();
    let root = search.score_initial(initial).await?;
    let loading = gateway.loading_time() - loading_before;
    let seconds = started.elapsed().saturating_sub(loading).as_secs_f64();

    let for_each_item = |total: f64| if scored > 0.0 { total / scored } else { 0.0 };
    let items = test_items(services);
    let waves = (items / services.evaluator.worker_count() as f64).ceil();
    let waits = waves * for_each_item((reused() - reused_before) as f64);
    let tests = 2.0 * MARGIN;
    gateway.reserve_time(tests * items * for_each_item(seconds), tests * waits)?;
    Ok(root)
}

/// Makes the reserve fit `best`, which is about to be stored as the leader with this `index`.
///
/// If the caps can pay for the test of the present leader and not for that of `best`, the search
/// stops here. `best` stays a scored candidate, and takes the lead once the cap is raised.
pub(crate) fn follow(
    services: &Services,
    best: &Best,
    index: u64,
    has_caught_up: bool,
) -> Result<()> {
    let gateway = &services.gateway;
    let leader = |index: u64| services.journal.get::<Best>(&index.to_string());
    let is_new = index > 0 && has_caught_up && leader(index)?.is_none();
    if is_new && services.evaluator.is_offline() {
        return Err(Error::stopped("the journal holds no more leaders"));
    }
    if !gateway.caps().limit_cost() {
        return Ok(());
    }

    let root = leader(0)?.unwrap_or_else(|| best.clone());
    let root_cost = item_cost(services, &root)? * unscored(services, &root.sha256, Split::Test)?;
    let for_each_item = item_cost(services, best)?;
    if is_new && let Some(present) = leader(index - 1)? {
        let is_tested = unscored(services, &present.sha256, Split::Test)? == 0.0;
        let best_cost = for_each_item * unscored(services, &best.sha256, Split::Test)?;
        if (is_tested || gateway.holds_whole_test())
            && let Err(mut stop) = gateway.afford_test(root_cost + best_cost)
        {
            stop.cause += &format!(
                ": candidate {} is better on validation, but its test would cost too much",
                best.id
            );
            return Err(gateway.stop(stop));
        }
    }

    // Where `best` needs no test of its own, this leaves room for a successor of the same cost.
    let expected = root_cost + for_each_item * test_items(services);
    if index == 0
        && has_caught_up
        && root_cost != Amount::default()
        && let Err(stop) = gateway.afford_test(expected)
    {
        services.progress.warn(&format!(
            "the caps leave too little to score two harnesses on the test split, so the run may \
             end without test scores; {}",
            stop.hint.unwrap_or_default()
        ));
    }
    gateway.reserve_for_test(expected);
    Ok(())
}

fn test_items(services: &Services) -> f64 {
    services.evaluator.verifier().items(Split::Test).len() as f64
}

/// How many items of `split` have no verdict on the harness with this hash.
fn unscored(services: &Services, sha256: &str, split: Split) -> Result<f64> {
    let mut count = 0.0;
    for item in services.evaluator.verifier().items(split) {
        let key = verdict_key(sha256, item);
        if services.journal.read(Verdict::KIND, &key)?.is_none() {
            count += 1.0;
        }
    }
    Ok(count)
}

/// What it is expected to cost to score `leader` on one test item. The cache may lack the test
/// split, so reused replies count in full.
fn item_cost(services: &Services, leader: &Best) -> Result<Amount> {
    let spend = services.gateway.spend();
    let of_role = |role| {
        let spent = spend.roles.get(role);
        spent.map(Spent::without_cache).unwrap_or_default()
    };
    let verdicts = services.journal.keys(Verdict::KIND)?.len().max(1) as f64;

    let executor = Amount::paid(&of_role(EXECUTOR));
    let harness = match leader.usage {
        Some(usage) => {
            // A usage has no dollars if it was measured before the model had prices.
            let at_mean_price = usage.tokens * executor.dollars / executor.tokens.max(1.0);
            Amount {
                dollars: usage.dollars.unwrap_or(at_mean_price),
                tokens: usage.tokens,
            }
        }
        None => executor * (1.0 / verdicts),
    };
    // Verdicts on the same output share the judge's reply, and a new item has none to share.
    let judge = of_role(JUDGE);
    let judged = verdicts.min(judge.requests.max(1) as f64);
    Ok((harness + Amount::paid(&judge) * (1.0 / judged)) * MARGIN)
}
