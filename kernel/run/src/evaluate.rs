//! Scoring one harness, or the data's own reference solutions. It has no journal on the disk, so
//! only a cache keeps its replies.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_core::evaluate::{Evaluation, Mode};
use coevo_core::service::journal::Scratch;
use coevo_core::service::verifier::{Item, Split, Verdict, Verifier};
use coevo_core::spend::Spend;
use coevo_core::{Error, ErrorKind, Result, hash};
use coevo_journal::Cache;
use coevo_verifiers::TaskVerifier;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use crate::services::{self, Services, Wiring};
use crate::task::DataOptions;
use crate::warm_start::warn_if_test_was_seen;
use crate::{Context, Scoring, Task};

/// The name of the progress bar.
const BAR: &str = "scoring";
/// The folder, in the user's cache, of every [`SavedReplies`].
const SAVED_REPLIES: &str = "unfinished-evals";

pub struct EvalOptions {
    pub seed: u64,
    /// The items to score. Unset, they are all of the data's records.
    pub split: Option<Split>,
    /// Scores the data's reference solutions in place of the task's harness.
    pub reference: bool,
    /// Asks for [`Evaluated::predictions`].
    pub predictions: bool,
    /// Where the context names no cache, keeps the replies until the evaluation is finished.
    pub save_replies: bool,
}

pub struct Evaluated {
    /// The items that were scored. They are all that were asked for, unless it is `unfinished`.
    pub items: Vec<Item>,
    /// One verdict for each of `items`.
    pub evaluation: Evaluation,
    pub unfinished: Option<Unfinished>,
    pub spend: Spend,
    /// Whether the tests shared a process with the code under test.
    pub shared_process: bool,
    /// The text of the benchmark's official predictions file, if every item was scored.
    pub predictions: Option<String>,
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

pub async fn evaluate(task: &Task, options: &EvalOptions, context: &Context) -> Result<Evaluated> {
    let data = DataOptions {
        seed: options.seed,
        whole: options.split.is_none(),
    };
    let loaded = task.load(data, &*context.progress)?;
    let saved = SavedReplies::of(task, options)?;
    let mut context = context.clone();
    if options.save_replies && context.cache.is_none() {
        context.cache = Some(saved.folder.clone());
    }
    let context = &context;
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
    let verifier = services.verifier(loaded, context);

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
            let score_item = |index| verifier.reference(&items[index]);
            return Ok(score_each(items.len(), score_item, context).await);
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
    let scored = context
        .cancel
        .supervise(score, gateway, &*context.progress)
        .await;
    let is_finished = scored.as_ref().is_ok_and(|scored| scored.error.is_none());
    saved.tidy(is_finished, &services, context);

    let Scored { verdicts, error } = scored?;
    let unfinished = match error {
        None => None,
        Some(error) if leaves_results(&error) => Some(Unfinished {
            error,
            total_items: items.len(),
            replies_are_kept: services.caches_replies_of(&roles),
        }),
        Some(error) => return Err(error),
    };
    let items: Vec<_> = verdicts.keys().map(|index| items[*index].clone()).collect();
    let verdicts: Vec<_> = verdicts.into_values().collect();
    let predictions = if options.predictions && is_finished {
        let rows: Vec<_> = items.iter().cloned().zip(verdicts.clone()).collect();
        Some(predictions(task, &verifier, &rows)?)
    } else {
        None
    };
    Ok(Evaluated {
        items,
        evaluation: Evaluation { verdicts },
        unfinished,
        spend: gateway.spend(),
        shared_process: verifier.manifest().shared_process,
        predictions,
    })
}

/// The cache that an evaluation has to itself, so that a repeat of it pays only for the rest.
///
/// It goes when the evaluation is finished. The next one then asks the models again, which may have
/// changed behind their names.
struct SavedReplies {
    folder: PathBuf,
}

impl SavedReplies {
    /// The folder's name only says which evaluation may remove it. Whether a reply in it fits is
    /// decided by the reply's key.
    fn of(task: &Task, options: &EvalOptions) -> Result<Self> {
        let executors = task.models("executor");
        let executors: Vec<_> = executors.iter().map(|model| &model.name).collect();
        let name = hash::of(&(
            task.snapshot.folder.to_string_lossy(),
            task.file.data.path.as_deref().map(Path::to_string_lossy),
            task.snapshot.harness.sha256(),
            executors,
            options.seed,
            options.split,
            options.reference,
        ));
        let folder = services::cache()?.join(SAVED_REPLIES).join(name);
        Ok(Self { folder })
    }

    /// Removes the folder unless it holds replies that a repeat could use.
    fn tidy(&self, is_finished: bool, services: &Services, context: &Context) {
        let is_own = context.cache.as_ref() == Some(&self.folder);
        match &services.replies {
            Some(cache) if is_own && (is_finished || cache.is_empty()) => cache.discard(),
            // An earlier attempt may have left some, which this one did not want.
            _ if is_finished => Cache::new(&self.folder, context.progress.clone()).discard(),
            _ => {}
        }
    }
}

/// What came of scoring items until the first error.
#[derive(Default)]
struct Scored {
    /// By the index of their item.
    verdicts: BTreeMap<usize, Verdict>,
    error: Option<Error>,
}

async fn score_harness(
    scoring: Scoring<'_>,
    items: &[Item],
    services: &Services,
    context: &Context,
) -> Result<Scored> {
    let harness = Arc::new(scoring.task.snapshot.harness.clone());
    let verifier = context.spread(scoring).await?;
    let evaluator = services.evaluator(verifier, services.journal.clone(), Mode::Live, context);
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
    let score_item = |index: usize| {
        let evaluation = evaluator.evaluate(&harness, &items[index..=index]);
        async { Ok(evaluation.await?.verdicts.remove(0)) }
    };
    Ok(score_each(items.len(), score_item, context).await)
}

/// Scores the items numbered below `count`, side by side. After an error no item starts. Those
/// under way are still finished after a cap or an outage, because their replies are paid for.
async fn score_each<F: Future<Output = Result<Verdict>>>(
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
