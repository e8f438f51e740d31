//! What a run would do, found with no network, model or sandbox.

use std::collections::BTreeMap;
use std::path::PathBuf;

use coevo_core::Result;
use coevo_core::gateway::bare_name;
use coevo_core::service::model::ModelSettings;
use coevo_core::service::trainer::Lora;
use coevo_core::service::verifier::Manifest;
use coevo_trainer::tinker;
use serde::Serialize;

use crate::check::{check_search, search_without_models};
use crate::estimate::{Estimate, ItemCost};
use crate::task::{DataOptions, is_local, is_tinker};
use crate::{Context, Task};

/// The JSON of `--dry-run`, whose keys are public.
#[derive(Serialize)]
pub struct DryRun {
    pub task: String,
    pub method: String,
    pub budget: u64,
    pub seed: u64,
    pub verifier: Manifest,
    pub models: Vec<RoleModel>,
    /// The bytes that local models need. It is unknown until their configurations are downloaded.
    pub memory: Option<u64>,
    /// What the search will do, in lines for a person.
    pub plan: Vec<String>,
    pub estimate: Estimate,
    /// What the policy would be told of the harness's environment, in Markdown.
    pub environment: String,
    #[serde(skip)]
    pub has_local_models: bool,
}

#[derive(Serialize)]
pub struct RoleModel {
    pub role: String,
    pub name: String,
    #[serde(skip)]
    pub adapter: Option<PathBuf>,
    /// Where a Tinker model is and how it would be trained, in lines for a person.
    #[serde(skip)]
    pub server_notes: Vec<String>,
}

/// One copy of a local model in memory. Roles that name the same one share it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Weights {
    model: String,
    precision: Option<String>,
}

pub fn dry_run(task: &Task, seed: u64, context: &Context) -> Result<DryRun> {
    let search = &task.file.search;
    check_search(task)?;
    let loaded = task.load(DataOptions::split(seed), &*context.progress)?;
    let manifest = loaded.manifest().clone();
    let roles = task.roles(&loaded);
    let environment = crate::environment::describe(task, &loaded)?;
    let item_cost = ItemCost::of(task, &loaded)?;
    let is_trainable = task.trainable_policy().is_some();
    let (plan, services) = search_without_models(task, seed, loaded, context)?;
    let work = coevo_search::estimate::estimate(plan, &services, is_trainable)?;

    let mut models = Vec::new();
    let mut checked = Vec::new();
    let mut memory = BTreeMap::<Weights, Option<u64>>::new();
    for role in roles {
        let lora = search.lora().filter(|_| is_trainable && role == "policy");
        for model in task.models(role) {
            models.push(RoleModel {
                role: role.into(),
                name: bare_name(&model.name).into(),
                adapter: model.adapter.clone(),
                server_notes: server_notes(&model, lora.as_ref())
                    .map_err(|e| e.context(format!("`models.{role}`")))?,
            });
            if is_local(&model) {
                if !checked.contains(&model) {
                    coevo_trainer::check_model(&model)?;
                    checked.push(model.clone());
                }
                let need = coevo_trainer::estimate_memory(&model, lora.as_ref());
                let weights = Weights {
                    model: model.name,
                    precision: model.precision,
                };
                let largest_need = memory.entry(weights).or_default();
                *largest_need = need.max(*largest_need);
            } else {
                check_remote(&model).map_err(|e| e.context(format!("`models.{role}`")))?;
            }
        }
    }
    Ok(DryRun {
        task: task.snapshot.name.clone(),
        method: search.method.to_string(),
        budget: search.budget,
        seed,
        plan: search.plan(is_trainable, &manifest),
        verifier: manifest,
        models,
        memory: memory.values().copied().sum(),
        estimate: Estimate::new(task, &item_cost, &work),
        environment,
        has_local_models: !memory.is_empty(),
    })
}

fn check_remote(model: &ModelSettings) -> Result<()> {
    coevo_endpoints::check_settings(model)?;
    if is_tinker(model) {
        tinker::check_files(model)?;
    }
    Ok(())
}

fn server_notes(model: &ModelSettings, lora: Option<&Lora>) -> Result<Vec<String>> {
    let Some(server) = coevo_endpoints::training_server(model)? else {
        return Ok(Vec::new());
    };
    let mut notes = vec![format!("at {}", server.base_url)];
    // An adapter to start from has its own rank and layers.
    if let Some(lora) = lora.filter(|_| model.adapter.is_none()) {
        notes.push(tinker::describe_lora(lora)?);
    }
    Ok(notes)
}
