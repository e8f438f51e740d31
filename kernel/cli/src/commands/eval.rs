//! `coevo eval`: score one harness, or the data's own reference solutions.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::abi::Status;
use coevo_core::evaluate::{Evaluation, Evaluator};
use coevo_core::service::journal::{Journal, Scratch};
use coevo_core::service::progress::Progress;
use coevo_core::service::verifier::{Item, Split, Verdict, Verifier};
use coevo_core::{Error, Result, text};
use coevo_verifiers::TaskVerifier;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::args::{Machine, SEED, TaskArgs};
use crate::console::Console;
use crate::output::{self, count};
use crate::ray;
use crate::run::watch;
use crate::services::{self, Blueprint, Services};
use crate::task::{Change, Task};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    task: TaskArgs,
    /// The harness to score in place of the task's own, such as a run's best/
    #[arg(long, value_name = "FILE")]
    harness: Option<PathBuf>,
    /// Which items to score
    #[arg(long, value_enum, default_value = "validation")]
    split: Part,
    /// Score the data's own reference solutions, to check a set-up
    #[arg(long, conflicts_with_all = ["harness", "ray"])]
    reference: bool,
    /// Write the benchmark's official predictions file
    #[arg(long, value_name = "FILE")]
    predictions: Option<PathBuf>,
    /// Fixes the splits and WebAssembly guests' random numbers
    #[arg(long, value_name = "N", default_value_t = SEED)]
    seed: u64,
    #[command(flatten)]
    machine: Machine,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Train,
    Validation,
    Test,
    All,
}

pub async fn main(args: Args, console: Arc<Console>) -> Result<ExitCode> {
    if let Some(path) = args.predictions.as_ref().filter(|path| path.exists()) {
        return Err(Error::input(format!("`{}` already exists", path.display()))
            .hint("choose another `--predictions`"));
    }
    let harness = args
        .harness
        .iter()
        .map(|path| Change::path("harness", path))
        .collect::<Result<_>>()?;
    let task = Task::open(&args.task, harness)?;
    let loaded = task.load(args.seed, args.split == Part::All, &*console)?;
    let journal: Arc<dyn Journal> = Arc::new(Scratch::default());
    let services = Services::wire(
        &Blueprint::of(&task, args.seed),
        &args.machine,
        journal.clone(),
        console.clone(),
    )?;
    let roles = if args.reference {
        loaded.roles()
    } else {
        services::scoring_roles(&task, &loaded)
    };
    services.preflight(if args.machine.ray.is_none() {
        &roles
    } else {
        &[]
    })?;
    services.check_prices(&roles)?;
    let gateway = services.kernel.gateway.clone();
    let examiner = loaded.connect(services.kernel);

    let split = match args.split {
        Part::Train => Split::Train,
        Part::Validation | Part::All => Split::Validation,
        Part::Test => Split::Test,
    };
    let items = examiner.items(split);
    if items.is_empty() {
        return Err(Error::input(format!("the {split} split is empty"))
            .hint(format!("set `data.{split}`, or choose another `--split`")));
    }
    let predictions = |rows: &[(Item, Verdict)]| {
        examiner
            .predictions(&task.snapshot.name, rows)
            .ok_or_else(|| {
                Error::input(format!(
                    "`{}` has no official predictions file",
                    examiner.manifest().kind
                ))
                .hint("leave out `--predictions`; `--json` prints every item's output")
            })
    };
    args.predictions
        .as_ref()
        .map(|_| predictions(&[]))
        .transpose()?;

    let done = |done| console.bar("scoring", done, items.len() as u64);
    let workers = usize::from(args.machine.workers);
    let scoring = async {
        if args.reference {
            return references(&examiner, items, workers, done).await;
        }
        let harness = Arc::new(task.snapshot.harness.clone());
        let verifier = ray::spread(
            examiner.clone(),
            &task,
            args.seed,
            args.split == Part::All,
            &args.machine,
            &gateway,
            &journal,
        )
        .await?;
        let evaluator = Evaluator::new(
            verifier,
            journal,
            gateway.clone(),
            workers,
            coevo_core::evaluate::Mode::Live,
        );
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
        evaluator.evaluate_with(&harness, items, done).await
    };
    let evaluation = watch(scoring, &gateway, &console).await?;
    console.clear();

    let rows: Vec<_> = items
        .iter()
        .cloned()
        .zip(evaluation.verdicts.iter().cloned())
        .collect();
    if let Some(path) = &args.predictions {
        output::save(path, &predictions(&rows)?)?;
    }
    let shared_process = examiner.manifest().shared_process;
    if args.json {
        let items = rows.iter().map(|(item, verdict)| {
            let Verdict { status, score, output, feedback, metrics, .. } = verdict;
            json!({"id": item.id, "status": status, "score": score, "output": output, "feedback": feedback, "metrics": metrics})
        });
        output::print_json(&json!({
            "score": evaluation.score(),
            "metrics": evaluation.metrics(),
            "shared_process": shared_process,
            "spend": gateway.spend(),
            "items": items.collect::<Vec<_>>(),
        }))?;
    } else {
        let mut lines = describe(&evaluation, &rows);
        lines.extend(
            shared_process.then(|| "The tests share a process with the code under test.".into()),
        );
        lines.extend(
            Some(output::spend(&gateway.spend()))
                .filter(|spent| !spent.is_empty())
                .map(|spent| format!("Spent: {spent}")),
        );
        output::print(&lines.join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

async fn references(
    examiner: &TaskVerifier,
    items: &[Item],
    workers: usize,
    done: impl Fn(u64),
) -> Result<Evaluation> {
    let verdicts = futures::stream::iter(items.iter().enumerate())
        .map(|(place, item)| async move {
            examiner
                .reference(item)
                .await
                .map(|verdict| (place, verdict))
        })
        .buffer_unordered(workers)
        .enumerate()
        .map(|(finished, verdict)| {
            done(finished as u64 + 1);
            verdict
        });
    let verdicts: BTreeMap<_, _> = verdicts.try_collect().await?;
    Ok(Evaluation {
        verdicts: verdicts.into_values().collect(),
    })
}

/// The score, the metrics, and the first failure of each kind.
fn describe(evaluation: &Evaluation, rows: &[(Item, Verdict)]) -> Vec<String> {
    let items = count(rows.len() as u64, "item");
    let mut lines = vec![match evaluation.score() {
        None => format!("No score on {items}, because of the failures below."),
        score => format!("Score {} on {items}", output::score(score)),
    }];
    lines.extend(
        evaluation
            .metrics()
            .into_iter()
            .map(|(name, mean)| format!("  {name} {}", output::score(Some(mean)))),
    );
    let mut failures = BTreeMap::<Status, Vec<_>>::new();
    for row in rows
        .iter()
        .filter(|(_, verdict)| verdict.status != Status::Ok)
    {
        failures.entry(row.1.status).or_default().push(row);
    }
    for (status, rows) in failures {
        let (item, verdict) = rows[0];
        let reason = text::cut(verdict.feedback.trim(), 600);
        lines.push(format!(
            "{} ended with `{status}`, first {}: {reason}",
            count(rows.len() as u64, "item"),
            item.id
        ));
    }
    lines
}
