//! `coevo run`: the main job, or its plan.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::Result;
use coevo_core::gateway::bare_name;
use indicatif::HumanBytes;
use serde_json::json;

use crate::args::{Machine, SEED, TaskArgs};
use crate::console::Console;
use crate::run::{self, Run};
use crate::task::{Change, Task};
use crate::{output, services};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    task: TaskArgs,
    /// The search method: evo2, evolvenet, pacevolve, openevolve or best-of-n
    #[arg(long)]
    method: Option<String>,
    /// How many edits to ask of a model, valid or not
    #[arg(long, value_name = "N")]
    budget: Option<u32>,
    /// Fixes the splits, the search and WebAssembly guests' random numbers
    #[arg(long, value_name = "N", default_value_t = SEED)]
    seed: u64,
    /// The run's folder, which must not exist [default: runs/TASK-N]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    machine: Machine,
    /// Print the plan, with no network, model or sandbox
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, console: Arc<Console>) -> Result<ExitCode> {
    let method = args
        .method
        .map(|method| Change::new("search.method", method));
    let budget = args
        .budget
        .map(|budget| Change::new("search.budget", budget));
    let task = Task::open(&args.task, method.into_iter().chain(budget).collect())?;
    if args.dry_run {
        return plan(&task, args.seed, args.json, &console).map(|()| ExitCode::SUCCESS);
    }
    Run::start(
        task,
        args.seed,
        args.out.as_deref(),
        &args.machine,
        &console,
    )
    .await?
    .report(args.json)
}

pub fn plan(task: &Task, seed: u64, json: bool, console: &Arc<Console>) -> Result<()> {
    let Task { file, snapshot } = task;
    file.search.validate(&snapshot.harness)?;
    let loaded = task.load(seed, false, &**console)?;
    let (manifest, roles) = (loaded.manifest().clone(), services::roles(task, &loaded));
    run::admit(task, seed, loaded, console)?;
    let trainable = services::trainable_policy(task).is_some();
    let lora = file.search.lora().filter(|_| trainable);

    let mut models = Vec::new();
    // Roles on one checkpoint share its weights, so the largest need counts once.
    let mut memory = std::collections::BTreeMap::<_, Option<u64>>::new();
    for role in roles {
        for settings in file.models.of(role, &snapshot.folder) {
            if services::is_local(&settings) {
                let need = coevo_trainer::estimate_memory(
                    &settings,
                    lora.as_ref().filter(|_| role == "policy"),
                );
                let known = memory
                    .entry((settings.name.clone(), settings.precision.clone()))
                    .or_default();
                *known = need.max(*known);
            }
            models.push((role, bare_name(&settings.name).to_owned()));
        }
    }
    let bytes: Option<u64> = memory.values().copied().sum();
    let steps = file.search.plan(trainable);

    if json {
        return output::print_json(&json!({
            "task": snapshot.name,
            "method": file.search.method.to_string(),
            "budget": file.search.budget,
            "seed": seed,
            "verifier": manifest,
            "models": models.iter().map(|(role, name)| json!({"role": role, "name": name})).collect::<Vec<_>>(),
            "memory": bytes,
            "plan": steps,
        }));
    }
    let splits: Vec<_> = manifest
        .splits
        .iter()
        .map(|(name, split)| format!("{} {name}", split.count))
        .collect();
    let mut rows = vec![
        ("task", format!("{}, seed {seed}", snapshot.name)),
        (
            "harness",
            format!(
                "{} in the {} sandbox",
                snapshot.harness.entry,
                json!(file.sandbox.kind).as_str().unwrap_or_default()
            ),
        ),
        (
            "items",
            format!("{}, scored by `{}`", splits.join(", "), manifest.kind),
        ),
    ];
    rows.extend(models);
    if !memory.is_empty() {
        let unknown = || "unknown until the models' config.json files are downloaded".to_owned();
        rows.push((
            "memory",
            bytes.map_or_else(unknown, |bytes| {
                format!("about {} for local models", HumanBytes(bytes))
            }),
        ));
    }
    let caps = json!(file.caps);
    let caps = caps
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, cap)| !cap.is_null());
    let caps: Vec<_> = caps.map(|(name, cap)| format!("{cap} {name}")).collect();
    rows.push((
        "caps",
        if caps.is_empty() {
            "none".into()
        } else {
            caps.join(", ")
        },
    ));
    rows.extend(
        steps
            .into_iter()
            .enumerate()
            .map(|(line, step)| (if line == 0 { "search" } else { "" }, step)),
    );
    output::print(
        &rows
            .iter()
            .map(|(name, text)| format!("{name:13}{text}"))
            .collect::<Vec<_>>()
            .join("\n"),
    )
}
