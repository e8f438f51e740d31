//! Checking the machine, and a task's data, code and models.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use coevo_core::gateway::bare_name;
use coevo_core::service::Finding;
use coevo_core::service::journal::Scratch;
use coevo_core::service::model::{ModelSettings, ModelSource};
use coevo_core::service::sandbox::Backend;
use coevo_core::service::verifier::Verifier;
use coevo_core::{Error, Result};
use coevo_endpoints::HttpService;
use coevo_search::Proposer;

use crate::coding_agent::Installation;
use crate::services::{self, Reach, Services, Wiring};
use crate::task::{DataOptions, Models};
use crate::{Context, DEFAULT_SEED, Task, tinker};

pub struct Diagnosis {
    pub finding: Finding,
    /// Whether a fault here would stop the task. A native sandbox, say, may go unused.
    pub is_needed: bool,
}

/// Checks this machine, `models`, and `task` where there is one.
pub async fn doctor(
    task: Option<&Task>,
    models: &Models,
    context: &Context,
) -> Result<Vec<Diagnosis>> {
    let default_sandbox = coevo_sandbox::Settings::default();
    let wiring = match task {
        Some(task) => Wiring::of(task, DEFAULT_SEED),
        None => Wiring::without_task(models, &default_sandbox, DEFAULT_SEED),
    };
    let wiring = Wiring {
        reach: Reach::None,
        ..wiring
    };
    let services = Services::wire(&wiring, Arc::new(Scratch::default()), context)?;

    let mut findings = vec![Finding::new("cache", check_cache())];
    // Loading the task's code may build a sandbox, so it goes before the sandboxes are looked at.
    let task_findings = match task {
        Some(task) => check_task(task, &services, context).await,
        None => Vec::new(),
    };
    findings.extend(services.sandboxes.doctor().await);
    findings.extend(task_findings);
    findings.extend(check_models(models, wiring.folder, context).await?);

    let is_rust = task.is_some_and(|task| task.snapshot.harness.entry == "Cargo.toml");
    let sandbox = wiring.sandbox;
    let has_coding_agent = task.is_some_and(|task| task.file.search.proposer == Proposer::Command);
    let backends = [Some(sandbox.kind), sandbox.solvers];
    let is_native = backends.contains(&Some(Backend::Native)) || has_coding_agent;
    let diagnose = |finding: Finding| {
        let is_needed = match finding.subject.as_str() {
            "native sandbox" => is_native || is_rust,
            "native Python" => is_native,
            "Rust harnesses" => is_rust,
            _ => true,
        };
        Diagnosis { finding, is_needed }
    };
    Ok(findings.into_iter().map(diagnose).collect())
}

fn check_cache() -> Result<String> {
    let cache = services::cache()?;
    let write_a_file = || {
        std::fs::create_dir_all(&cache)?;
        tempfile::tempfile_in(&cache)?.write_all(&[0; 4096])
    };
    write_a_file().map_err(|e| services::unwritable_cache(&cache, e))?;
    Ok(format!("`{}` is writable", cache.display()))
}

async fn check_task(task: &Task, services: &Services, context: &Context) -> Vec<Finding> {
    let loaded = match task.load(DataOptions::split(DEFAULT_SEED), &*context.progress) {
        Ok(loaded) => loaded,
        Err(error) => return vec![Finding::new("data", Err(error))],
    };
    let splits = loaded.manifest().splits.iter();
    let sizes: Vec<_> = splits
        .map(|(name, split)| format!("{} {name}", split.count))
        .collect();
    let mut findings = vec![Finding::new("data", Ok(sizes.join(", ")))];

    if task.file.caps.dollars.is_some() {
        let priced = services.check_prices(&task.roles(&loaded));
        findings.push(Finding::new(
            "caps",
            priced.map(|()| "every remote model has prices".into()),
        ));
    }

    if let Err(error) = tinker::check_training(task) {
        findings.push(Finding::new("training", Err(error)));
    }

    for (name, settings) in &task.file.services {
        let probe = async { HttpService::new(name, settings)?.probe().await };
        findings.push(Finding::new(format!("service {name}"), probe.await));
    }
    if task.file.search.proposer == Proposer::Command {
        let found = Installation::find(task).map(|found| found.describe());
        findings.push(Finding::new("coding agent", found));
    }

    let harness = Arc::new(task.snapshot.harness.clone());
    let code = match services.verifier(loaded, context).check(&harness).await {
        Ok(None) => Ok("the harness and the task's scripts load".into()),
        Ok(Some(fault)) => Err(Error::input(fault).hint(format!("mend `{}`", harness.entry))),
        Err(error) => Err(error),
    };
    findings.push(Finding::new("code", code));
    findings
}

/// Checks each model once for each key that it is reached with.
async fn check_models(models: &Models, folder: &Path, context: &Context) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let mut checked = Vec::new();
    for model in models.roles().flat_map(|role| models.of(role, folder)) {
        let name_and_key = (model.name.clone(), model.api_key_env.clone());
        if checked.contains(&name_and_key) {
            continue;
        }
        checked.push(name_and_key);
        findings.push(match ModelSource::parse(&model.name)? {
            ModelSource::Endpoint { .. } => coevo_endpoints::doctor(&model).await,
            ModelSource::Tinker { .. } => {
                Finding::new(bare_name(&model.name), check_tinker(&model, context).await)
            }
            ModelSource::Folder(path) if !path.is_dir() => Finding::new(
                bare_name(&model.name),
                Err(ModelSource::malformed(path.display())),
            ),
            _ => coevo_trainer::doctor(&model),
        });
    }
    Ok(findings)
}

async fn check_tinker(settings: &ModelSettings, context: &Context) -> Result<String> {
    let model = tinker::model(settings, &context.progress)?;
    let model = model.ok_or_else(|| ModelSource::malformed(bare_name(&settings.name)))?;
    model.examine().await
}
