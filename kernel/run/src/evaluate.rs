//! Scoring one harness, or the data's own reference solutions. Nothing is stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use coevo_core::evaluate::{Evaluation, Mode};
use coevo_core::service::journal::Scratch;
use coevo_core::service::verifier::{Item, Split, Verdict, Verifier};
use coevo_core::spend::Spend;
use coevo_core::{Error, Result};
use coevo_verifiers::TaskVerifier;
use futures::{StreamExt, TryStreamExt};

use crate::services::{Services, Wiring};
use crate::task::DataOptions;
use crate::warm_start::warn_if_test_was_seen;
use crate::{Context, Scoring, Task};

/// The name of the progress bar.
const BAR: &str = "scoring";

pub struct EvalOptions {
    pub seed: u64,
    /// The items to score. Unset, they are all of the data's records.
    pub split: Option<Split>,
    /// Scores the data's reference solutions in place of the task's harness.
    pub reference: bool,
    /// Asks for [`Evaluated::predictions`].
    pub predictions: bool,
}

pub struct Evaluated {
    pub items: Vec<Item>,
    /// One verdict for each of `items`.
    pub evaluation: Evaluation,
    pub spend: Spend,
    /// Whether the tests shared a process with the code under test.
    pub shared_process: bool,
    /// The text of the benchmark's official predictions file.
    pub predictions: Option<String>,
}

pub async fn evaluate(task: &Task, options: &EvalOptions, context: &Context) -> Result<Evaluated> {
    let data = DataOptions {
        seed: options.seed,
        whole: options.split.is_none(),
    };
    let loaded = task.load(data, &*context.progress)?;
    let wiring = Wiring::of(task, options.seed);
    let services = Services::wire(&wiring, Arc::new(Scratch::default()), context)?;
    let roles = if options.reference {
        loaded.roles()
    } else {
        task.scoring_roles(&loaded)
    };
    if context.cluster.is_none() {
        services.check_keys(&roles)?;
    }
    services.check_prices(&roles)?;
    let verifier = loaded.connect(services.kernel.clone());

    let split = options.split.unwrap_or(Split::Validation);
    let items = verifier.items(split);
    if items.is_empty() {
        return Err(Error::input(format!("the {split} split is empty"))
            .hint(format!("set `data.{split}`, or choose another `--split`")));
    }
    if split == Split::Test && !options.reference {
        warn_if_test_was_seen(&task.harness_path(), &*verifier, &*context.progress);
    }
    // A benchmark that has no such file is refused before anything is paid.
    if options.predictions {
        predictions(task, &verifier, &[])?;
    }

    let gateway = &services.kernel.gateway;
    let score = async {
        if options.reference {
            return score_references(&verifier, items, context).await;
        }
        let scoring = Scoring {
            verifier: verifier.clone(),
            task,
            data,
            gateway: gateway.clone(),
            journal: services.journal.clone(),
        };
        score_harness(scoring, items, &services, context).await
    };
    let evaluation = context
        .cancel
        .supervise(score, gateway, &*context.progress)
        .await?;

    let predictions = if options.predictions {
        let rows: Vec<_> = items
            .iter()
            .cloned()
            .zip(evaluation.verdicts.clone())
            .collect();
        Some(predictions(task, &verifier, &rows)?)
    } else {
        None
    };
    Ok(Evaluated {
        items: items.into(),
        evaluation,
        spend: gateway.spend(),
        shared_process: verifier.manifest().shared_process,
        predictions,
    })
}

async fn score_harness(
    scoring: Scoring<'_>,
    items: &[Item],
    services: &Services,
    context: &Context,
) -> Result<Evaluation> {
    let harness = Arc::new(scoring.task.snapshot.harness.clone());
    let verifier = context.spread(scoring).await?;
    let evaluator = services.evaluator(verifier, Mode::Live, context);
    if let Some(fault) = evaluator.check(&harness).await? {
        return Err(Error::input(format!(
            "the harness cannot be loaded: {}",
            fault.trim_end()
        ))
        .hint(format!(
            "mend `{}`; `coevo exec` runs it on one input",
            harness.entry
        )));
    }
    let show_progress = |done| context.progress.bar(BAR, done, items.len() as u64);
    evaluator
        .evaluate_with(&harness, items, show_progress)
        .await
}

async fn score_references(
    verifier: &TaskVerifier,
    items: &[Item],
    context: &Context,
) -> Result<Evaluation> {
    let score = |index: usize| async move {
        let verdict = verifier.reference(&items[index]).await?;
        Ok::<_, Error>((index, verdict))
    };
    let workers = usize::from(context.machine.workers).max(1);
    let mut scored = futures::stream::iter(0..items.len())
        .map(score)
        .buffer_unordered(workers);
    let mut verdicts = BTreeMap::new();
    while let Some((index, verdict)) = scored.try_next().await? {
        verdicts.insert(index, verdict);
        context
            .progress
            .bar(BAR, verdicts.len() as u64, items.len() as u64);
    }
    Ok(Evaluation {
        verdicts: verdicts.into_values().collect(),
    })
}

fn predictions(task: &Task, verifier: &TaskVerifier, rows: &[(Item, Verdict)]) -> Result<String> {
    verifier
        .predictions(&task.snapshot.name, rows)
        .ok_or_else(|| {
            Error::input(format!(
                "`{}` has no official predictions file",
                verifier.manifest().kind
            ))
            .hint("leave out `--predictions`; `--json` prints every item's output")
        })
}
