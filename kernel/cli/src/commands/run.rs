//! `coevo run`: the main job, or its plan.

use std::path::PathBuf;
use std::process::ExitCode;

use coevo_core::Result;
use coevo_core::spend::Caps;
use coevo_run::task::Change;
use coevo_run::{Context, DEFAULT_SEED, DryRun, Run, Task};
use indicatif::HumanBytes;
use serde_json::json;

use crate::app::App;
use crate::args::{CacheArgs, MachineArgs, TaskArgs};
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    task: TaskArgs,
    /// Start from this harness: a file, a folder, or a run's folder for its best
    #[arg(long, value_name = "PATH")]
    harness: Option<PathBuf>,
    /// Give the policy this adapter, or that of this run, and do not train it further
    #[arg(long, value_name = "PATH")]
    adapter: Option<PathBuf>,
    /// The search method: evo2, evolvenet, pacevolve, openevolve, gepa or best-of-n
    #[arg(long)]
    method: Option<String>,
    /// How many edits to ask of a model, valid or not
    #[arg(long, value_name = "N")]
    budget: Option<u32>,
    /// Fixes the splits, the search and WebAssembly guests' random numbers
    #[arg(long, value_name = "N", default_value_t = DEFAULT_SEED)]
    seed: u64,
    /// The run's folder, which must not exist [default: runs/TASK-N]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    machine: MachineArgs,
    #[command(flatten)]
    cache: CacheArgs,
    /// Print the plan, with no network, model or sandbox
    #[arg(long)]
    dry_run: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, app: &App) -> Result<ExitCode> {
    let context = app.context_with_cache(&args.machine, &args.cache);
    let mut changes = Vec::new();
    changes.extend(
        args.method
            .map(|method| Change::new("search.method", method)),
    );
    changes.extend(
        args.budget
            .map(|budget| Change::new("search.budget", budget)),
    );
    if let Some(path) = &args.harness {
        changes.push(Change::path("harness", path)?);
    }
    if let Some(path) = &args.adapter {
        changes.extend(coevo_run::frozen_adapter(path)?);
    }
    let task = args.task.open(changes, &context)?;
    if args.dry_run {
        return print_plan(&task, args.seed, args.json, &context);
    }
    let ending = Run::start(task, args.seed, args.out.as_deref(), &context).await?;
    app.report(ending, args.json)
}

/// `--dry-run`.
pub fn print_plan(task: &Task, seed: u64, json: bool, context: &Context) -> Result<ExitCode> {
    // The plan may be for another machine, whose device this one lacks.
    let context = Context {
        machine: Default::default(),
        ..context.clone()
    };
    let plan = coevo_run::dry_run(task, seed, &context)?;
    if json {
        output::print_json(&plan)?;
    } else {
        output::print(&describe(task, &plan).join("\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(task: &Task, plan: &DryRun) -> Vec<String> {
    let mut lines = Vec::new();
    let mut row = |name: &str, text: &str| lines.push(format!("{name:13}{text}"));
    row("task", &format!("{}, seed {}", plan.task, plan.seed));

    let sandbox = json!(task.file.sandbox.kind);
    let sandbox = sandbox.as_str().unwrap_or_default();
    row(
        "harness",
        &format!("{} in the {sandbox} sandbox", task.snapshot.harness.entry),
    );

    let splits = plan.verifier.splits.iter();
    let sizes: Vec<_> = splits
        .map(|(name, split)| format!("{} {name}", output::split_size(split)))
        .collect();
    let aggregate = output::aggregate(plan.verifier.aggregate).map(|name| format!(" ({name})"));
    let scorer = format!("`{}`{}", plan.verifier.kind, aggregate.unwrap_or_default());
    row(
        "items",
        &format!("{}, scored by {scorer}", sizes.join(", ")),
    );

    for model in &plan.models {
        row(&model.role, &model.name);
        if let Some(adapter) = &model.adapter {
            row("", &format!("with the adapter {}", adapter.display()));
        }
        for note in &model.server_notes {
            row("", note);
        }
    }
    match plan.memory {
        _ if !plan.has_local_models => {}
        Some(bytes) => row(
            "memory",
            &format!("about {} for local models", HumanBytes(bytes)),
        ),
        None => row(
            "memory",
            "unknown until the models are downloaded, as is whether they can load",
        ),
    }
    row("caps", &describe_caps(task.file.caps));
    for (index, step) in plan.plan.iter().enumerate() {
        row(if index == 0 { "search" } else { "" }, step);
    }
    for (index, line) in crate::estimate::lines(&plan.estimate).iter().enumerate() {
        row(if index == 0 { "estimate" } else { "" }, line);
    }
    lines
}

fn describe_caps(caps: Caps) -> String {
    let mut set = Vec::new();
    set.extend(caps.dollars.map(|dollars| format!("{dollars:?} dollars")));
    set.extend(caps.tokens.map(|tokens| format!("{tokens} tokens")));
    set.extend(caps.seconds.map(|seconds| format!("{seconds:?} seconds")));
    if set.is_empty() {
        "none".into()
    } else {
        set.join(", ")
    }
}
