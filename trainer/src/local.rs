//! The local models of one process. Roles that name the same checkpoint share its weights.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use candle_core::Device;
use coevo_core::service::model::{Completion, Model, ModelSettings, Request, TokenBounds};
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::{Adapter, Trainer};
use coevo_core::{Error, Result, lock};
use serde::Serialize;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::adapter::store::Store;
use crate::adapter::{Weights, peft};
use crate::backend::Precision;
use crate::chat::completion::adapt;
use crate::checkpoint::Origin;
use crate::engine::Engine;
use crate::family::Config;
use crate::generate::{DEFAULT_MAX_TOKENS, LoadedAdapter};
use crate::train::LocalTrainer;
use crate::{device, failed};

/// Holds one copy of each checkpoint's weights, for all the roles that name it.
pub struct Local {
    device: Device,
    progress: Arc<dyn Progress>,
    bases: Mutex<Vec<Arc<BaseModel>>>,
    stores: Mutex<Vec<Store>>,
}

/// The hash of a model's base weights in memory, when they were loaded and now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct WeightHashes {
    pub model: String,
    pub before: String,
    pub after: String,
}

/// A checkpoint at one precision, which loads on first use.
struct BaseModel {
    name: String,
    origin: Origin,
    precision: Option<Precision>,
    /// A failure is kept too, so that the requests that waited do not each try again.
    engine: OnceCell<Result<Arc<Engine>>>,
}

/// A base model with the settings of one role.
pub struct LocalModel {
    local: Arc<Local>,
    base: Arc<BaseModel>,
    pub settings: ModelSettings,
}

impl Local {
    /// Loads nothing. `device` is `cpu`, `cuda`, `cuda:N` or `metal`.
    pub fn new(device: &str, progress: Arc<dyn Progress>) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            device: device::open(device)?,
            progress,
            bases: Mutex::default(),
            stores: Mutex::default(),
        }))
    }

    /// A model that loads on its first call.
    pub fn model(self: &Arc<Self>, settings: &ModelSettings) -> Result<Arc<dyn Model>> {
        Ok(self.local_model(settings)?)
    }

    /// A trainer that keeps its adapters in `checkpoints`. All models of this `Local` can use them.
    pub fn trainer(
        self: &Arc<Self>,
        settings: &ModelSettings,
        checkpoints: PathBuf,
    ) -> Result<Arc<dyn Trainer>> {
        let model = self.local_model(settings)?;
        let store = Store::new(checkpoints);
        lock(&self.stores).push(store.clone());
        Ok(Arc::new(LocalTrainer { model, store }))
    }

    /// The hashes of each model that has been loaded.
    pub async fn weight_hashes(&self) -> Result<Vec<WeightHashes>> {
        let bases = lock(&self.bases).clone();
        let hash_all = move || {
            let mut hashes = Vec::new();
            for base in bases {
                if let Some(Ok(engine)) = base.engine.get() {
                    hashes.push(WeightHashes {
                        model: base.name.clone(),
                        before: engine.initial_hash.clone(),
                        after: engine.decoder.hash().map_err(failed)?,
                    });
                }
            }
            Ok(hashes)
        };
        spawn_blocking(hash_all).await?
    }

    fn local_model(self: &Arc<Self>, settings: &ModelSettings) -> Result<Arc<LocalModel>> {
        Ok(Arc::new(LocalModel {
            local: self.clone(),
            base: self.base_model(settings)?,
            settings: settings.clone(),
        }))
    }

    fn base_model(&self, settings: &ModelSettings) -> Result<Arc<BaseModel>> {
        let origin = Origin::parse(&settings.name)?;
        let precision = crate::precision(settings)?;
        let mut bases = lock(&self.bases);
        for base in bases.iter() {
            if base.origin == origin && base.precision == precision {
                return Ok(base.clone());
            }
        }
        let base = Arc::new(BaseModel {
            name: settings.name.clone(),
            origin,
            precision,
            engine: OnceCell::new(),
        });
        bases.push(base.clone());
        Ok(base)
    }

    /// Reads a trained adapter from whichever trainer's store has it.
    fn read_adapter(&self, id: &Adapter, config: &Config) -> Result<Weights> {
        let stores = lock(&self.stores).clone();
        let holder = stores.iter().find(|store| store.has(id));
        // If none has it, the first store's error names the missing file.
        let Some(store) = holder.or(stores.first()) else {
            let cause = format!("no trainer holds the adapter {}", id.0);
            return Err(Error::outage(cause));
        };
        Ok(store.load(id, config)?.weights.clone())
    }
}

impl LocalModel {
    pub fn origin(&self) -> &Origin {
        &self.base.origin
    }

    pub async fn engine(&self) -> Result<Arc<Engine>> {
        self.base.engine.get_or_init(|| self.load()).await.clone()
    }

    async fn load(&self) -> Result<Arc<Engine>> {
        let name = &self.base.name;
        tracing::info!(model = name, "loading a local model");
        let checkpoint = self.base.origin.fetch(&*self.local.progress).await?;
        let device = self.local.device.clone();
        let precision = self.base.precision;
        let engine = spawn_blocking(move || Engine::load(checkpoint, &device, precision))
            .await?
            .map_err(|error| error.context(format!("cannot load `{name}`")))?;
        Ok(Arc::new(engine))
    }

    /// The `trained` adapter, or else the one that the settings name, ready to run.
    pub async fn adapter(&self, trained: Option<&Adapter>) -> Result<Option<Arc<LoadedAdapter>>> {
        if let Some(id) = trained {
            return Ok(Some(self.trained_adapter(id).await?));
        }
        let Some(folder) = self.settings.adapter.clone() else {
            return Ok(None);
        };
        let id = Adapter(format!("peft:{}", folder.display()));
        let read = move |_: &Adapter, config: &Config| peft::read(&folder, config);
        Ok(Some(self.engine().await?.adapter(id, read).await?))
    }

    /// An adapter that a trainer of this process holds, ready to run.
    pub async fn trained_adapter(&self, id: &Adapter) -> Result<Arc<LoadedAdapter>> {
        let local = self.local.clone();
        let read = move |id: &Adapter, config: &Config| local.read_adapter(id, config);
        self.engine().await?.adapter(id.clone(), read).await
    }
}

#[async_trait]
impl Model for LocalModel {
    async fn revision(&self) -> Result<String> {
        Ok(self.engine().await?.revision.clone())
    }

    async fn chat(&self, mut request: Request) -> Result<Completion> {
        adapt(&mut request, "a local model")?;
        let adapter = self.adapter(request.adapter.as_ref()).await?;
        let engine = self.engine().await?;
        let thinking = self.settings.thinking;
        engine.generator.generate(request, thinking, adapter).await
    }

    fn token_bounds(&self, request: &Request) -> TokenBounds {
        TokenBounds {
            default_limit: Some(DEFAULT_MAX_TOKENS),
            ..TokenBounds::of(request)
        }
    }
}
