//! Scoring one harness or two, or the data's own reference solutions. It has no journal on the disk,
//! so only a cache keeps its replies.

mod saved_replies;
mod subject;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use coevo_core::evaluate::{Evaluation, Evaluator, Mode};
use coevo_core::service::journal::Scratch;
use coevo_core::service::verifier::{Aggregate, Item, Split, Verdict, Verifier};
use coevo_core::spend::Spend;
use coevo_core::statistics::Interval;
use coevo_core::{Error, ErrorKind, Harness, Result};
use coevo_verifiers::{Example, TaskVerifier};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::task::JoinSet;

use self::saved_replies::SavedReplies;
pub use self::subject::{EvalRequest, Subject};
use crate::services::{Services, Wiring};
use crate::task::DataOptions;
use crate::warm_start::warn_if_test_was_seen;
use crate::{Context, Moves, Scoring, Task};

/// The name of the progress bar.
const BAR: &str = "scoring";

pub struct EvalOptions {
    /// The items to score. Unset, they are all of the data's records.
    pub split: Option<Split>,
    /// Scores the data's reference solutions in place of the task's harness.
    pub reference: bool,
    /// Asks for [`Evaluated::predictions`].
    pub predictions: bool,
    /// The most [`Evaluated::mistakes`].
    pub mistakes: usize,
    /// Where the context names no cache, keeps the replies until the evaluation is finished.
    pub save_replies: bool,
}

impl EvalOptions {
    pub const DEFAULT_MISTAKES: usize = 3;
}

#[derive(Default)]
pub struct Evaluated {
    /// The items that were scored. They are all that were asked for, unless it is `unfinished`.
    pub items: Vec<Item>,
    /// One verdict for each of `items`.
    pub evaluation: Evaluation,
    pub aggregate: Aggregate,
    /// This, `baseline` and `rival` are set only if every item was scored.
    pub interval: Option<Interval>,
    /// The score of always giving the commonest answer.
    pub baseline: Option<f64>,
    pub rival: Option<Rival>,
    /// The items with the worst scores, worst first. No test item is among them.
    pub mistakes: Vec<Mistake>,
    pub unfinished: Option<Unfinished>,
    pub spend: Spend,
    /// Whether the tests shared a process with the code under test.
    pub shared_process: bool,
    /// The text of the benchmark's official predictions file, if every item was scored.
    pub predictions: Option<String>,
}

/// The other harness, on the same items.
pub struct Rival {
    pub evaluation: Evaluation,
    pub interval: Option<Interval>,
    /// How much better than this the first harness is.
    pub gain: Option<Interval>,
    pub moves: Moves,
}

/// An item with less than a perfect score.
pub struct Mistake {
    /// Its index in [`Evaluated::items`].
    pub index: usize,
    pub example: Example,
}

/// How an evaluation was cut short.
pub struct Unfinished {
    /// A cap or an outage.
    pub error: Error,
    /// How many items were to be scored.
    pub total_items: usize,
    /// Whether a cache holds the replies so far, so that a repeat pays only for the rest.
    pub replies_are_kept: bool,
}

pub async fn evaluate(
    subject: &Subject,
    options: &EvalOptions,
    context: &Context,
) -> Result<Evaluated> {
    let task = &subject.task;
    let data = DataOptions {
        seed: subject.seed,
        whole: options.split.is_none(),
    };
    let loaded = task.load(data, &*context.progress)?;
    let saved = SavedReplies::of(subject, options)?;
    let mut context = context.clone();
    if options.save_replies && context.cache.is_none() {
        context.cache = Some(saved.folder.clone());
    }
    let context = &context;
    let wiring = Wiring::of(task, subject.seed);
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
    let verifier = services.verifier(loaded, context);

    let split = options.split.unwrap_or(Split::Validation);
    let items = verifier.items(split);
    if items.is_empty() {
        return Err(Error::input(format!("the {split} split is empty"))
            .hint(format!("set `data.{split}`, or choose another `--split`")));
    }
    if split == Split::Test && !options.reference {
        for run in &subject.runs {
            warn_if_test_was_seen(run, &*verifier, &*context.progress);
        }
    }
    // A benchmark that has no such file is refused before anything is paid.
    if options.predictions {
        predictions(task, &verifier, &[])?;
    }

    let gateway = &services.kernel.gateway;
    let work = async {
        let scoring = Scoring {
            verifier: verifier.clone(),
            task,
            data,
            gateway: gateway.clone(),
            journal: services.journal.clone(),
        };
        let spread = context.spread(scoring).await?;
        let evaluator = services.evaluator(spread, services.journal.clone(), Mode::Live, context);
        let mut test_hashes = HashSet::new();
        let scored = if options.reference {
            let verifier = &verifier;
            let score = |index| async move { Ok(vec![verifier.reference(&items[index]).await?]) };
            score_each(items.len(), score, context).await
        } else {
            let harnesses = loadable_harnesses(subject, &evaluator).await?;
            test_hashes = subject.open_tests(items, &*context.progress);
            score_harnesses(&harnesses, items, &evaluator, context).await
        };
        let mut evaluated = summarise(scored, items, &evaluator).await?;
        let find = |hidden: &_| mistakes(&evaluated, &verifier, hidden, options.mistakes);
        if data.whole && !find(&test_hashes)?.is_empty() {
            test_hashes.extend(subject.test_hashes());
        }
        evaluated.mistakes = find(&test_hashes)?;
        Ok(evaluated)
    };
    let evaluated = context
        .cancel
        .supervise(work, gateway, &*context.progress)
        .await;
    let is_finished = evaluated.as_ref().is_ok_and(|it| it.unfinished.is_none());
    saved.tidy(is_finished, &services, context);

    let mut evaluated = evaluated?;
    if let Some(unfinished) = &mut evaluated.unfinished {
        unfinished.replies_are_kept = services.caches_replies_of(&roles);
    } else if options.predictions {
        let rows = items
            .iter()
            .cloned()
            .zip(evaluated.evaluation.verdicts.clone());
        let rows: Vec<_> = rows.filter(|(item, _)| item.repeat == 0).collect();
        evaluated.predictions = Some(predictions(task, &verifier, &rows)?);
    }
    evaluated.spend = gateway.spend();
    Ok(evaluated)
}

/// What came of scoring items until the first error.
#[derive(Default)]
struct Scored {
    /// For the index of each item, the verdict of each harness.
    verdicts: BTreeMap<usize, Vec<Verdict>>,
    error: Option<Error>,
}

/// The harness of `subject`, and then any rival. It fails unless each can be loaded.
async fn loadable_harnesses(subject: &Subject, evaluator: &Evaluator) -> Result<Vec<Arc<Harness>>> {
    let all = [&subject.task.snapshot.harness]
        .into_iter()
        .chain(&subject.rival);
    let harnesses: Vec<_> = all.cloned().map(Arc::new).collect();
    for (harness, name) in harnesses.iter().zip(["the harness", "the other harness"]) {
        if let Some(fault) = evaluator.check(harness).await? {
            let cause = format!("{name} cannot be loaded: {}", fault.trim_end());
            let hint = format!(
                "mend `{}`; `coevo exec` runs it on one input",
                harness.entry
            );
            return Err(Error::input(cause).hint(hint));
        }
    }
    Ok(harnesses)
}

async fn score_harnesses(
    harnesses: &[Arc<Harness>],
    items: &[Item],
    evaluator: &Arc<Evaluator>,
    context: &Context,
) -> Scored {
    let hashes: Vec<_> = harnesses.iter().map(|harness| harness.sha256()).collect();
    let score_item = |index: usize| {
        let pairs: Vec<_> = harnesses.iter().cloned().zip(hashes.clone()).collect();
        let evaluator = evaluator.clone();
        let item = items[index].clone();
        // A task of its own lets the item use another core, and ends when it is dropped.
        let mut task = JoinSet::new();
        task.spawn(async move {
            let mut verdicts = Vec::new();
            for (harness, sha256) in pairs {
                verdicts.push(evaluator.verdict(&harness, &sha256, &item).await?);
            }
            Ok(verdicts)
        });
        task.join_all().map(|mut results| results.remove(0))
    };
    score_each(items.len(), score_item, context).await
}

/// The figures of what was `scored` of `all_items`.
async fn summarise(scored: Scored, all_items: &[Item], evaluator: &Evaluator) -> Result<Evaluated> {
    let unfinished = match scored.error {
        Some(error) if !leaves_results(&error) => return Err(error),
        error => error.map(|error| Unfinished {
            error,
            total_items: all_items.len(),
            replies_are_kept: false,
        }),
    };
    let mut items = Vec::new();
    let mut own = Vec::new();
    let mut of_rival = Vec::new();
    for (index, verdicts) in scored.verdicts {
        let mut verdicts = verdicts.into_iter();
        items.push(all_items[index].clone());
        own.extend(verdicts.next());
        of_rival.extend(verdicts.next());
    }
    let verifier = evaluator.verifier();
    let manifest = verifier.manifest();
    let mut evaluated = Evaluated {
        evaluation: evaluator.combine(&items, own).await?,
        aggregate: manifest.aggregate,
        shared_process: manifest.shared_process,
        items,
        unfinished,
        ..Evaluated::default()
    };
    if evaluated.unfinished.is_some() {
        return Ok(evaluated);
    }

    let own = &evaluated.evaluation;
    evaluated.interval = evaluator.interval(all_items, own).await?;
    evaluated.baseline = verifier.baseline(all_items[0].split).await?;
    if !of_rival.is_empty() {
        let evaluation = evaluator.combine(all_items, of_rival).await?;
        let mut moves = Moves::default();
        for (old, new) in evaluation.verdicts.iter().zip(&own.verdicts) {
            moves.add(old, new, manifest.direction);
        }
        evaluated.rival = Some(Rival {
            interval: evaluator.interval(all_items, &evaluation).await?,
            gain: evaluator.gain(all_items, &evaluation, own).await?,
            evaluation,
            moves,
        });
    }
    Ok(evaluated)
}

/// Up to `count` records with the worst verdicts, other than those with one of `test_hashes`.
fn mistakes(
    evaluated: &Evaluated,
    verifier: &TaskVerifier,
    test_hashes: &HashSet<String>,
    count: usize,
) -> Result<Vec<Mistake>> {
    let manifest = verifier.manifest();
    let verdicts = &evaluated.evaluation.verdicts;
    let fitness = |score: Option<f64>| score.map_or(f64::MIN, |it| manifest.direction.fitness(it));
    // Without a range, only a failure is sure to be a mistake.
    let is_mistake = |verdict: &Verdict| {
        let is_short = manifest
            .perfect()
            .is_some_and(|it| fitness(verdict.score) < fitness(Some(it)));
        verdict.is_failure() || (is_short && !verdict.skipped)
    };
    let mut worst_first: Vec<_> = (0..verdicts.len())
        .filter(|at| is_mistake(&verdicts[*at]))
        .collect();
    worst_first.sort_by(|a, b| fitness(verdicts[*a].score).total_cmp(&fitness(verdicts[*b].score)));

    let items = &evaluated.items;
    let test_items = items.iter().filter(|item| test_hashes.contains(&item.hash));
    let mut passed_over: HashSet<_> = test_items.map(|item| &item.id).collect();
    let mut mistakes = Vec::new();
    for index in worst_first {
        if mistakes.len() < count && passed_over.insert(&items[index].id) {
            let example = verifier.loaded().example(&items[index])?;
            mistakes.extend(example.map(|example| Mistake { index, example }));
        }
    }
    Ok(mistakes)
}

/// Scores the items numbered below `count`, side by side. After an error no item starts. Those
/// under way are still finished after a cap or an outage, because their replies are paid for.
async fn score_each<F: Future<Output = Result<Vec<Verdict>>>>(
    count: usize,
    score_item: impl Fn(usize) -> F,
    context: &Context,
) -> Scored {
    let workers = usize::from(context.machine.workers).max(1);
    let mut waiting = 0..count;
    let mut under_way = FuturesUnordered::new();
    let mut scored = Scored::default();
    loop {
        let done = scored.verdicts.len() as u64;
        context.progress.bar(BAR, done, count as u64);
        while scored.error.is_none()
            && under_way.len() < workers
            && let Some(index) = waiting.next()
        {
            under_way.push(score_item(index).map(move |verdict| (index, verdict)));
        }
        match under_way.next().await {
            None => return scored,
            Some((index, Ok(verdict))) => {
                scored.verdicts.insert(index, verdict);
            }
            Some((_, Err(error))) => {
                let first = scored.error.get_or_insert(error);
                if !leaves_results(first) {
                    return scored;
                }
            }
        }
    }
}

/// Whether the verdicts from before `error` are worth showing: it is a cap or an outage.
fn leaves_results(error: &Error) -> bool {
    matches!(error.kind, ErrorKind::Stopped | ErrorKind::Outage)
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
