//! `coevo doctor`: check the machine and a task's models, and say how to mend each fault.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use coevo_core::gateway::bare_name;
use coevo_core::service::Finding;
use coevo_core::service::journal::Scratch;
use coevo_core::service::model::ModelSource;
use coevo_core::service::sandbox::Backend;
use coevo_core::service::verifier::Verifier;
use coevo_core::{Error, Result};
use serde_json::json;

use crate::args::{Changes, Machine, SEED, TaskArgs};
use crate::console::Console;
use crate::output;
use crate::services::{self, Blueprint, Reach, Services};
use crate::task::{Change, Models, Task};

#[derive(clap::Args)]
pub struct Args {
    /// A task whose data and models to check too
    task: Option<String>,
    #[command(flatten)]
    changes: Changes,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub async fn main(args: Args, console: Arc<Console>) -> Result<ExitCode> {
    let mut findings = vec![Finding::new("cache", check_cache())];
    let task = args
        .task
        .map(|task| {
            Task::open(
                &TaskArgs {
                    task,
                    changes: args.changes.clone(),
                },
                Vec::new(),
            )
        })
        .transpose()?;
    let (models, sandbox, folder) = match &task {
        Some(task) => (
            task.file.models.clone(),
            task.file.sandbox.clone(),
            task.snapshot.folder.as_path(),
        ),
        None => (
            Models::changed(&Change::all(&args.changes)?)?,
            Default::default(),
            Path::new(""),
        ),
    };

    let caps = task.as_ref().map(|task| task.file.caps).unwrap_or_default();
    let blueprint = Blueprint {
        models: &models,
        sandbox: &sandbox,
        folder,
        caps,
        seed: SEED,
        reach: Reach::None,
    };
    let services = Services::wire(
        &blueprint,
        &Machine::default(),
        Arc::new(Scratch::default()),
        console.clone(),
    )?;
    let is_rust = task
        .as_ref()
        .is_some_and(|task| task.snapshot.harness.entry == "Cargo.toml");
    let is_native = [Some(sandbox.kind), sandbox.solvers].contains(&Some(Backend::Native));
    let is_needed = |finding: &Finding| match finding.subject.as_str() {
        "native sandbox" => is_native || is_rust,
        "native Python" => is_native,
        "Rust harnesses" => is_rust,
        _ => true,
    };
    if let Some(task) = &task {
        let loaded = task.load(SEED, false, &*console);
        let splits = loaded.as_ref().map_err(Error::clone).map(|loaded| {
            let splits = loaded
                .manifest()
                .splits
                .iter()
                .map(|(name, split)| format!("{} {name}", split.count));
            splits.collect::<Vec<_>>().join(", ")
        });
        findings.push(Finding::new("data", splits));
        if let Ok(loaded) = loaded {
            if caps.dollars.is_some() {
                let priced = services.check_prices(&services::roles(task, &loaded));
                findings.push(Finding::new(
                    "caps",
                    priced.map(|()| "every remote model has prices".into()),
                ));
            }
            let fault = loaded
                .connect(services.kernel.clone())
                .check(&task.snapshot.harness.clone().into())
                .await;
            let loads = fault.and_then(|fault| match fault {
                None => Ok("the harness and the task's scripts load".into()),
                Some(fault) => {
                    Err(Error::input(fault).hint(format!("mend `{}`", task.snapshot.harness.entry)))
                }
            });
            findings.push(Finding::new("code", loads));
        }
    }
    // Loading the code may have built a sandbox, so they are looked at afterwards.
    findings.splice(1..1, services.sandboxes.doctor().await);
    let mut seen = Vec::new();
    for settings in Models::ROLES
        .into_iter()
        .flat_map(|role| models.of(role, folder))
    {
        let route = (settings.name.clone(), settings.api_key_env.clone());
        if !seen.contains(&route) {
            seen.push(route);
            findings.push(match ModelSource::parse(&settings.name)? {
                ModelSource::Endpoint { .. } => coevo_endpoints::doctor(&settings).await,
                ModelSource::Folder(path) if !path.is_dir() => Finding::new(
                    bare_name(&settings.name),
                    Err(ModelSource::malformed(path.display())),
                ),
                _ => coevo_trainer::doctor(&settings),
            });
        }
    }
    console.clear();

    let ok = findings
        .iter()
        .all(|finding| finding.ok || !is_needed(finding));
    if args.json {
        output::print_json(&json!({"ok": ok, "findings": findings}))?;
    } else {
        output::print(
            &findings
                .iter()
                .map(|finding| line(finding, is_needed(finding)))
                .collect::<Vec<_>>()
                .join("\n"),
        )?;
    }
    Ok(super::success(ok))
}

fn line(finding: &Finding, is_needed: bool) -> String {
    let Finding {
        subject,
        ok,
        detail,
        remedy,
    } = finding;
    let remedy = remedy
        .as_ref()
        .map(|remedy| format!("\n      hint: {remedy}"))
        .unwrap_or_default();
    let mark = match (ok, is_needed) {
        (true, _) => "ok  ",
        (false, true) => "FAIL",
        (false, false) => "note",
    };
    format!("{mark}  {subject}: {detail}{remedy}")
}

fn check_cache() -> Result<String> {
    let cache = services::cache()?;
    std::fs::create_dir_all(&cache)
        .and_then(|()| std::io::Write::write_all(&mut tempfile::tempfile_in(&cache)?, &[0; 4096]))
        .map_err(|e| {
            Error::unwritable(&cache, e)
                .hint("free some room, or set COEVO_CACHE to a folder that you can write")
        })?;
    Ok(format!("`{}` is writable", cache.display()))
}
