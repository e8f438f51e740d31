//! Opening the test split, after the method has ended. [`reserve`] leaves the caps room for that.
//!
//! This is the only code in the crate that reads test items. It needs the [`Services`], which no
//! method is given.

pub(crate) mod reserve;

use coevo_core::Result;
use coevo_core::evaluate::Evaluation;
use coevo_core::service::journal::Entry;
use coevo_core::service::verifier::{Item, Split};

use crate::Services;
use crate::record::{TestDetails, TestOpening};
use crate::search::{Node, Search};

/// How many test items are tried to see whether a score depends on the random seed.
const PROBED_ITEMS: usize = 2;

/// Scores the initial harness, `root`, and the best one on the test split.
pub(crate) async fn open(services: &Services, search: &Search, root: &Node) -> Result<()> {
    let items = services.evaluator.verifier().items(Split::Test);
    let Some(best) = search.best() else {
        return Ok(());
    };
    if items.is_empty() || !search.has_caught_up() {
        return Ok(());
    }
    if repeats_validation(services, root, &best).await? {
        tracing::info!("the test split holds nothing unseen, so it stays closed");
        return Ok(());
    }

    let journal = &services.journal;
    let mut opening = TestOpening {
        after: search.proposals(),
        sha256: best.harness.sha256(),
        ..TestOpening::default()
    };
    let mut key = opening.after.to_string();
    for earlier_key in journal.keys(TestOpening::KIND)? {
        let earlier: TestOpening = journal.get(&earlier_key)?.unwrap_or_default();
        if earlier.sha256 == opening.sha256 {
            // An extension that found nothing better has nothing new to test.
            opening.after = earlier.after;
            key = earlier_key;
            break;
        }
        if earlier_key == key {
            // A harness that the user added has won, with no proposal since the last opening.
            key = format!("{key}/{}", opening.sha256);
        }
    }
    if journal.get::<TestOpening>(&key)?.is_none() {
        if services.evaluator.is_offline() {
            return Ok(());
        }
        // An opening counts from its first item, whether or not it is finished.
        services.gateway.admit()?;
        journal.put(&key, &opening)?;
        tracing::info!(
            best = best.id,
            items = items.len(),
            "opening the test split"
        );
    }

    let before = evaluate(services, "test, initial harness", root, items).await?;
    let after = evaluate(services, "test, best harness", &best, items).await?;
    let stored: TestOpening = journal.get(&key)?.unwrap_or_default();
    // A finished opening stays as it is, whatever a later release would add to it.
    if stored.initial.is_some() || stored.best.is_some() || services.evaluator.is_offline() {
        return Ok(());
    }

    let evaluator = &services.evaluator;
    opening.initial = before.score();
    opening.best = after.score();
    opening.initial_details = Some(details(services, items, &before).await?);
    opening.best_details = Some(details(services, items, &after).await?);
    opening.gain = evaluator.gain(items, &before, &after).await?;
    if best.harness == root.harness {
        // A harness gains exactly nothing on itself.
        opening.gain = opening.gain.map(|gain| gain.mapped(0.0, 0.0));
    }
    opening.baseline = evaluator.verifier().baseline(Split::Test).await?;
    journal.put(&key, &opening)
}

async fn details(
    services: &Services,
    items: &[Item],
    evaluation: &Evaluation,
) -> Result<TestDetails> {
    Ok(TestDetails {
        interval: services.evaluator.interval(items, evaluation).await?,
        metrics: evaluation.metrics(),
    })
}

/// Whether a test would only repeat the validation scores.
///
/// A task without data trains and selects on one item, and its test items differ from that one only
/// in their random seeds. They show nothing new of harnesses whose scores ignore the seed.
async fn repeats_validation(services: &Services, root: &Node, best: &Node) -> Result<bool> {
    let verifier = services.evaluator.verifier();
    let [train] = verifier.items(Split::Train) else {
        return Ok(false);
    };
    let [validation] = verifier.items(Split::Validation) else {
        return Ok(false);
    };
    if train.hash != validation.hash {
        return Ok(false);
    }
    let test = verifier.items(Split::Test);
    let probed = &test[..test.len().min(PROBED_ITEMS)];
    for node in [best, root] {
        let again = evaluate(services, "scoring again", node, probed).await?;
        let mut scores = again.verdicts.iter().map(|verdict| verdict.score);
        if scores.any(|score| score != Some(node.score)) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Evaluates `node` under a progress bar named `label`.
async fn evaluate(
    services: &Services,
    label: &str,
    node: &Node,
    items: &[Item],
) -> Result<Evaluation> {
    let show_progress = |done| services.progress.bar(label, done, items.len() as u64);
    services
        .evaluator
        .evaluate_with(&node.harness, items, show_progress)
        .await
}
