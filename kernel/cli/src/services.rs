//! Wiring: the one place that knows every service, and hands each the others that it needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::dispatch::Kernel;
use coevo_core::gateway::{Gateway, Member};
use coevo_core::service::journal::Journal;
use coevo_core::service::model::{Completion, Model, ModelSettings, ModelSource, Request};
use coevo_core::service::progress::Progress;
use coevo_core::spend::Caps;
use coevo_core::{Error, Result};
use coevo_sandbox::Sandboxes;
use coevo_trainer::Local;

use crate::args::Machine;
use crate::task::{Models, Task};

/// Where coevo keeps what it can build or download again.
pub fn cache() -> Result<PathBuf> {
    let cache = coevo_sandbox::user_cache();
    std::path::absolute(&cache).map_err(|e| Error::unreadable(&cache, e))
}

/// The settings that services are built from.
pub struct Blueprint<'a> {
    pub models: &'a Models,
    pub sandbox: &'a coevo_sandbox::Settings,
    pub folder: &'a Path,
    pub caps: Caps,
    pub seed: u64,
    pub reach: Reach,
}

/// Which models a process may call.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    All,
    /// On a node of a cluster, where each job would have to load a local model.
    Remote,
    /// Only stored replies answer.
    None,
}

/// A local model, as a node of a cluster sees it.
struct OutOfReach;

#[async_trait]
impl Model for OutOfReach {
    async fn revision(&self) -> Result<String> {
        Err(
            Error::input("with `--ray`, a harness or a judge cannot call a local model")
                .hint("serve the model, and name it with `--executor openai/NAME@BASE_URL`"),
        )
    }

    async fn chat(&self, _: Request) -> Result<Completion> {
        self.revision().await.map(|_| Completion::default())
    }
}

impl<'a> Blueprint<'a> {
    pub fn of(task: &'a Task, seed: u64) -> Self {
        let Task { file, snapshot } = task;
        Self {
            models: &file.models,
            sandbox: &file.sandbox,
            folder: &snapshot.folder,
            caps: file.caps,
            seed,
            reach: Reach::All,
        }
    }
}

pub struct Services {
    pub kernel: Kernel,
    pub sandboxes: Arc<Sandboxes>,
    pub local: Arc<Local>,
}

impl Services {
    /// Connects the services. None of them loads, builds or sends anything until it is called.
    pub fn wire(
        blueprint: &Blueprint<'_>,
        machine: &Machine,
        journal: Arc<dyn Journal>,
        progress: Arc<dyn Progress>,
    ) -> Result<Self> {
        let local = Local::new(&machine.device, progress.clone())?;
        // Roles with the same settings share one client, and so its cap on requests in flight.
        let mut connected: Vec<(ModelSettings, Arc<dyn Model>)> = Vec::new();
        let mut connect = |settings: &ModelSettings| -> Result<Arc<dyn Model>> {
            if let Some((_, model)) = connected.iter().find(|(known, _)| known == settings) {
                return Ok(model.clone());
            }
            let model = match ModelSource::parse(&settings.name)? {
                ModelSource::Endpoint { .. } => {
                    coevo_endpoints::connect(settings, progress.clone())?
                }
                _ if blueprint.reach == Reach::Remote => Arc::new(OutOfReach),
                ModelSource::Folder(path) if !path.is_dir() => {
                    return Err(ModelSource::malformed(path.display()));
                }
                _ => local.model(settings)?,
            };
            connected.push((settings.clone(), model.clone()));
            Ok(model)
        };

        let mut roles = BTreeMap::<String, Vec<Member>>::new();
        for role in Models::ROLES {
            for mut settings in blueprint.models.of(role, blueprint.folder) {
                crate::commands::openevolve::forget_absent_key(&mut settings);
                if !is_local(&settings) && blueprint.reach != Reach::None {
                    // Requests then queue in the gateway, where a cap or Ctrl-C can still hold them back.
                    settings.concurrency = Some(coevo_endpoints::concurrency(&settings)?);
                }
                let model = (blueprint.reach != Reach::None)
                    .then(|| connect(&settings))
                    .transpose();
                let model = model.map_err(|e| e.context(format!("`models.{role}`")))?;
                roles
                    .entry(role.into())
                    .or_default()
                    .push(Member { settings, model });
            }
        }
        let gateway = Gateway::new(roles, journal, blueprint.seed, blueprint.caps)?;

        let mut sandbox = blueprint.sandbox.clone();
        for path in [&mut sandbox.python, &mut sandbox.runner]
            .into_iter()
            .flatten()
        {
            // A bare name that the task's folder lacks is a program on PATH.
            if path.components().count() > 1 || blueprint.folder.join(&path).exists() {
                *path = blueprint.folder.join(&path);
            }
        }
        sandbox
            .readable
            .iter_mut()
            .for_each(|path| *path = blueprint.folder.join(&path));
        let sandboxes = Sandboxes::new(sandbox, cache()?, machine.workers.into(), progress);
        Ok(Self {
            kernel: Kernel {
                sandbox: sandboxes.clone(),
                gateway,
                seed: blueprint.seed,
            },
            sandboxes,
            local,
        })
    }

    /// Refuses a role that has no key, before anything is paid.
    pub fn preflight(&self, roles: &[&str]) -> Result<()> {
        self.remote(roles).try_for_each(|(role, settings)| {
            coevo_endpoints::check_key(settings).map_err(|e| e.context(format!("`models.{role}`")))
        })
    }

    /// Refuses a role that a cap on dollars cannot meter.
    pub fn check_prices(&self, roles: &[&str]) -> Result<()> {
        self.remote(roles).try_for_each(|(role, settings)| {
            self.kernel.gateway.check_price(role, settings).map_err(|error| {
                error.hint(format!(
                    "give dollars for a million tokens, in task.toml or as `--set 'models.{role}.prices={{input=0.5,output=2}}'`; \
                     `--executor` and `--policy` drop the prices of the task's own model"
                ))
            })
        })
    }

    fn remote<'a>(
        &'a self,
        roles: &'a [&str],
    ) -> impl Iterator<Item = (&'a str, &'a ModelSettings)> {
        let members = |role| std::iter::repeat(role).zip(self.kernel.gateway.settings(role));
        roles
            .iter()
            .copied()
            .flat_map(members)
            .filter(|(_, settings)| !is_local(settings))
    }
}

pub fn is_local(settings: &ModelSettings) -> bool {
    ModelSource::parse(&settings.name).is_ok_and(|source| source.is_local())
}

/// The policy's settings, when it is one local model and so can be trained.
pub fn trainable_policy(task: &Task) -> Option<ModelSettings> {
    let members = task.file.models.of("policy", &task.snapshot.folder);
    <[_; 1]>::try_from(members)
        .ok()
        .map(|[policy]| policy)
        .filter(is_local)
}

/// The roles that scoring `task` may call.
pub fn scoring_roles<'a>(task: &'a Task, loaded: &coevo_verifiers::Loaded) -> Vec<&'a str> {
    task.file
        .grants
        .models
        .iter()
        .map(String::as_str)
        .chain(loaded.roles())
        .collect()
}

/// Each role that a run of `task` may call.
pub fn roles<'a>(task: &'a Task, loaded: &coevo_verifiers::Loaded) -> Vec<&'a str> {
    let mut roles = [scoring_roles(task, loaded), task.file.search.roles()].concat();
    roles.sort_unstable();
    roles.dedup();
    roles
}
