//! Wiring: the one place that knows every service, and hands each the others that it needs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use coevo_core::corpus::Corpus;
use coevo_core::dispatch::{DISPATCH_REVISION, Kernel};
use coevo_core::evaluate::{Evaluator, Mode};
use coevo_core::gateway::{Gateway, Member, Revision};
use coevo_core::service::journal::Journal;
use coevo_core::service::model::{Completion, Model, ModelSettings, ModelSource, Request};
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::Trainer;
use coevo_core::service::verifier::Verifier;
use coevo_core::service::web::WebService;
use coevo_core::spend::Caps;
use coevo_core::web::{SCORE_FUNCTION, WebServices};
use coevo_core::{Error, Result};
use coevo_endpoints::{Endpoints, HttpService, ServiceSettings};
use coevo_journal::Cache;
use coevo_sandbox::Sandboxes;
use coevo_trainer::Local;
use coevo_trainer::tinker::{TinkerModel, TinkerTrainer};
use coevo_verifiers::{FUNCTION_KIND, Loaded, TaskVerifier};

use crate::task::{Models, Task, is_local};
use crate::{Context, tinker};

/// The start of the variables in which a front end passes on keys from a configuration file. A
/// later process that lacks such a variable calls the model without a key.
pub const CONFIG_KEY_PREFIX: &str = "COEVO_CONFIG_KEY_";

/// Where coevo keeps what it can build or download again.
pub(crate) fn cache() -> Result<PathBuf> {
    let cache = coevo_sandbox::user_cache();
    std::path::absolute(&cache).map_err(|e| Error::unreadable(&cache, e))
}

pub(crate) fn unwritable_cache(path: &Path, cause: std::io::Error) -> Error {
    Error::unwritable(path, cause)
        .hint("free some room, or set COEVO_CACHE to a folder that you can write")
}

/// The settings that services are built from.
pub struct Wiring<'a> {
    pub models: &'a Models,
    pub sandbox: &'a coevo_sandbox::Settings,
    pub corpus: Corpus,
    pub services: BTreeMap<String, ServiceSettings>,
    /// Whether the scorer is a function in the process of the front end's user.
    pub has_score_function: bool,
    /// What relative paths in the settings start from.
    pub folder: &'a Path,
    /// Where `folder` was when the run began, if it has moved since.
    pub first_folder: Option<&'a Path>,
    pub caps: Caps,
    pub seed: u64,
    pub dispatch_revision: u32,
    pub reach: Reach,
}

/// Which models a process may call.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    All,
    /// On a node of a cluster, where each job would have to load a local model or start an SDK.
    Remote,
    /// Only stored replies answer.
    None,
}

impl<'a> Wiring<'a> {
    pub fn of(task: &'a Task, seed: u64) -> Self {
        Self {
            folder: &task.snapshot.folder,
            first_folder: task.snapshot.first_folder.as_deref(),
            corpus: task.corpus(),
            services: task.file.services.clone(),
            has_score_function: task.file.verifier.kind == FUNCTION_KIND,
            caps: task.file.caps,
            dispatch_revision: task.recipe.revisions.dispatch,
            ..Self::without_task(&task.file.models, &task.file.sandbox, seed)
        }
    }

    /// No caps, and paths that start from the current folder.
    pub fn without_task(
        models: &'a Models,
        sandbox: &'a coevo_sandbox::Settings,
        seed: u64,
    ) -> Self {
        Self {
            models,
            sandbox,
            corpus: Corpus::default(),
            services: BTreeMap::new(),
            has_score_function: false,
            folder: Path::new(""),
            first_folder: None,
            caps: Caps::default(),
            seed,
            dispatch_revision: DISPATCH_REVISION,
            reach: Reach::All,
        }
    }

    /// The sandbox's settings, with their paths starting from `folder`.
    pub(crate) fn sandbox_settings(&self) -> coevo_sandbox::Settings {
        let mut sandbox = self.sandbox.clone();
        for path in [&mut sandbox.python, &mut sandbox.runner]
            .into_iter()
            .flatten()
        {
            let in_folder = self.folder.join(&path);
            // A bare name that the task's folder lacks is a program on PATH.
            if path.components().count() > 1 || in_folder.exists() {
                *path = in_folder;
            }
        }
        for path in &mut sandbox.readable {
            *path = self.folder.join(&path);
        }
        sandbox.corpus = self.corpus.clone();
        sandbox
    }

    /// The task's services, and its score function if it has one.
    fn web_services(&self, journal: Arc<dyn Journal>, context: &Context) -> Result<WebServices> {
        let is_live = self.reach != Reach::None;
        let mut by_name = BTreeMap::new();
        for (name, settings) in &self.services {
            let mut service: Option<Arc<dyn WebService>> = None;
            if is_live {
                service = Some(Arc::new(HttpService::new(name, settings)?));
            }
            by_name.insert(name.clone(), service);
        }
        if self.has_score_function {
            if is_live && context.score_function.is_none() {
                return Err(Error::input("the scorer is a function in a Python program").hint(
                    "call `coevo.optimize` or `coevo.evaluate` from Python; with a run's folder \
                     as `out`, `optimize` continues that run",
                ));
            }
            let function = context.score_function.clone().filter(|_| is_live);
            by_name.insert(SCORE_FUNCTION.into(), function);
        }
        Ok(WebServices::new(by_name, journal))
    }
}

pub struct Services {
    pub kernel: Kernel,
    pub journal: Arc<dyn Journal>,
    pub sandboxes: Arc<Sandboxes>,
    pub local: Arc<Local>,
    tinker_models: Vec<Arc<TinkerModel>>,
    /// The cache of replies, where the context names one.
    pub(crate) replies: Option<Arc<Cache>>,
}

impl Services {
    /// Connects the services. None of them loads, builds or sends anything until it is called.
    pub fn wire(wiring: &Wiring<'_>, journal: Arc<dyn Journal>, context: &Context) -> Result<Self> {
        let local = Local::new(&context.machine.device, context.progress.clone())?;
        let mut connector = Connector {
            wiring,
            journal: &*journal,
            local: &local,
            endpoints: Endpoints::new(context.progress.clone()),
            progress: &context.progress,
            connected: Vec::new(),
            tinker_models: Vec::new(),
        };
        let mut roles = BTreeMap::<String, Vec<Member>>::new();
        for role in wiring.models.roles() {
            for settings in wiring.models.of(role, wiring.folder) {
                let member = connector
                    .member(settings)
                    .map_err(|e| e.context(format!("`models.{role}`")))?;
                roles.entry(role.into()).or_default().push(member);
            }
        }
        let tinker_models = connector.tinker_models;
        let gateway = Gateway::new(roles, journal.clone(), wiring.seed, wiring.caps)?;
        let mut replies = None;
        if let Some(folder) = &context.cache
            && wiring.reach == Reach::All
            && context.cluster.is_none()
        {
            replies = Some(crate::cache::attach(&gateway, folder, context)?);
        }

        let workers = context.machine.workers.into();
        let sandboxes = Sandboxes::new(
            wiring.sandbox_settings(),
            cache()?,
            workers,
            context.progress.clone(),
        )?;
        let kernel = Kernel {
            sandbox: sandboxes.clone(),
            gateway,
            web: wiring.web_services(journal.clone(), context)?.into(),
            seed: wiring.seed,
            revision: wiring.dispatch_revision,
        };
        Ok(Self {
            kernel,
            journal,
            sandboxes,
            local,
            tinker_models,
            replies,
        })
    }

    /// The trainer of `policy`, which keeps its adapters, or their names, in `checkpoints`.
    pub(crate) fn trainer(
        &self,
        policy: &ModelSettings,
        checkpoints: PathBuf,
    ) -> Result<Arc<dyn Trainer>> {
        let gateway = &self.kernel.gateway;
        let as_connected = gateway.settings("policy");
        let mut models = self.tinker_models.iter();
        match models.find(|model| as_connected.contains(&model.settings())) {
            Some(model) => {
                let trainer = TinkerTrainer::new(model.clone(), gateway.clone(), checkpoints);
                Ok(Arc::new(trainer))
            }
            None => self.local.trainer(policy, checkpoints),
        }
    }

    /// An evaluator that keeps its verdicts in `journal`.
    pub(crate) fn evaluator(
        &self,
        verifier: Arc<dyn Verifier>,
        journal: Arc<dyn Journal>,
        mode: Mode,
        context: &Context,
    ) -> Arc<Evaluator> {
        let gateway = self.kernel.gateway.clone();
        let workers = context.machine.workers.into();
        Evaluator::new(verifier, journal, gateway, workers, mode)
    }

    /// The verifier of a task whose data is `loaded`.
    pub fn verifier(&self, loaded: Loaded, context: &Context) -> Arc<TaskVerifier> {
        let progress = context.progress.clone();
        loaded.connect(self.kernel.clone(), self.journal.clone(), progress)
    }

    /// The services as a search that writes to `journal` takes them, with no trainer and no coding agent.
    pub(crate) fn for_search(
        &self,
        verifier: Arc<dyn Verifier>,
        journal: Arc<dyn Journal>,
        mode: Mode,
        context: &Context,
    ) -> coevo_search::Services {
        coevo_search::Services {
            gateway: self.kernel.gateway.clone(),
            evaluator: self.evaluator(verifier, journal.clone(), mode, context),
            journal,
            trainer: None,
            coding_agent: None,
            progress: context.progress.clone(),
        }
    }

    /// Refuses a role that has no key, before anything is paid.
    pub fn check_keys(&self, roles: &[&str]) -> Result<()> {
        for role in roles {
            for settings in self.remote_models(role) {
                coevo_endpoints::check_key(settings)
                    .map_err(|e| e.context(format!("`models.{role}`")))?;
            }
        }
        Ok(())
    }

    /// Refuses a role that a cap on dollars cannot meter.
    pub(crate) fn check_prices(&self, roles: &[&str]) -> Result<()> {
        for role in roles {
            let hint = format!(
                "give dollars for a million tokens, in task.toml or as \
                 `--set 'models.{role}.prices={{input=0.5,output=2}}'`; \
                 `--executor` and `--policy` drop the prices of the task's own model"
            );
            for settings in self.remote_models(role) {
                self.kernel
                    .gateway
                    .check_price(role, settings)
                    .map_err(|e| e.hint(&hint))?;
            }
        }
        Ok(())
    }

    /// Whether a cache has been keeping the replies of every one of `roles`.
    pub(crate) fn caches_replies_of(&self, roles: &[&str]) -> bool {
        let gateway = &self.kernel.gateway;
        let mut models = roles.iter().flat_map(|role| gateway.settings(role));
        let has_adapter = models.any(|settings| settings.adapter.is_some());
        let cache = self.replies.as_ref();
        !has_adapter && cache.is_some_and(|cache| cache.is_working())
    }

    fn remote_models(&self, role: &str) -> impl Iterator<Item = &ModelSettings> {
        let models = self.kernel.gateway.settings(role);
        models.into_iter().filter(|settings| !is_local(settings))
    }
}

/// Makes the client of each model.
struct Connector<'a> {
    wiring: &'a Wiring<'a>,
    journal: &'a dyn Journal,
    local: &'a Arc<Local>,
    endpoints: Endpoints,
    progress: &'a Arc<dyn Progress>,
    /// Roles with the same settings share one client, and so its cap on requests in flight.
    connected: Vec<(ModelSettings, Arc<dyn Model>)>,
    /// Those of them that are Tinker models.
    tinker_models: Vec<Arc<TinkerModel>>,
}

impl Connector<'_> {
    fn member(&mut self, mut settings: ModelSettings) -> Result<Member> {
        if settings
            .api_key_env
            .as_deref()
            .is_some_and(is_absent_config_key)
        {
            settings.api_key_env = None;
        }
        let mut model = None;
        if self.wiring.reach != Reach::None {
            if !is_local(&settings) {
                // Requests then queue in the gateway, before they reserve a part of the caps.
                settings.concurrency = Some(coevo_endpoints::concurrency(&settings)?);
            }
            model = Some(self.connect(&settings)?);
        }
        if let Some(name) = self.stored_name(&settings)? {
            settings.name = name;
        }
        Ok(Member { settings, model })
    }

    /// A checkpoint in the task's folder has its replies stored under the whole path that it had
    /// when the run began. This finds that name also when the checkpoint has moved, or is gone.
    fn stored_name(&self, settings: &ModelSettings) -> Result<Option<String>> {
        let ModelSource::Folder(path) = ModelSource::parse(&settings.name)? else {
            return Ok(None);
        };
        let Wiring {
            folder,
            first_folder,
            ..
        } = *self.wiring;
        let within_task = path.strip_prefix(folder).unwrap_or(&path);
        let first_path = first_folder.unwrap_or(folder).join(within_task);
        let name = first_path.to_string_lossy().into_owned();
        let is_stored = self.journal.get::<Revision>(&name)?.is_some();
        Ok((is_stored || first_folder.is_some()).then_some(name))
    }

    fn connect(&mut self, settings: &ModelSettings) -> Result<Arc<dyn Model>> {
        if let Some((_, model)) = self.connected.iter().find(|(known, _)| known == settings) {
            return Ok(model.clone());
        }
        let model = match ModelSource::parse(&settings.name)? {
            ModelSource::Endpoint { .. } => self.endpoints.connect(settings)?,
            _ if self.wiring.reach == Reach::Remote => Arc::new(OutOfReach),
            ModelSource::Folder(path) if !path.is_dir() => {
                return Err(ModelSource::malformed(path.display()));
            }
            _ => match tinker::model(settings, self.progress)? {
                Some(model) => {
                    self.tinker_models.push(model.clone());
                    model
                }
                None => self.local.model(settings)?,
            },
        };
        self.connected.push((settings.clone(), model.clone()));
        Ok(model)
    }
}

fn is_absent_config_key(variable: &str) -> bool {
    variable.starts_with(CONFIG_KEY_PREFIX)
        && std::env::var(variable)
            .unwrap_or_default()
            .trim()
            .is_empty()
}

/// A local or Tinker model, as a node of a cluster sees it.
struct OutOfReach;

fn out_of_reach<T>() -> Result<T> {
    Err(Error::input(
        "with `--ray`, a harness or a judge cannot call a local model or a Tinker model",
    )
    .hint("serve the model, and name it with `--executor openai/NAME@BASE_URL`"))
}

#[async_trait]
impl Model for OutOfReach {
    async fn revision(&self) -> Result<String> {
        out_of_reach()
    }

    async fn chat(&self, _: Request) -> Result<Completion> {
        out_of_reach()
    }
}
