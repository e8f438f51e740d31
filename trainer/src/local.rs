//! The local models of one process.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use candle_core::Device;
use coevo_core::service::model::{Completion, Model, ModelSettings, Request};
use coevo_core::service::progress::Progress;
use coevo_core::service::trainer::{Adapter, Trainer};
use coevo_core::{Error, Result, lock};
use serde::Serialize;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use crate::adapter::peft;
use crate::adapter::store::Store;
use crate::backend::Precision;
use crate::chat::Chat;
use crate::checkpoint::{self, Checkpoint, Origin};
use crate::decoder::{Decoder, Updates};
use crate::generate::{Attached, Generator};
use crate::train::LocalTrainer;
use crate::worker::Worker;
use crate::{device, failed};

/// How many adapters of a model stay ready to run.
const ATTACHED: usize = 4;

/// Holds one copy of each checkpoint's weights, for all the roles that name it.
pub struct Local {
    device: Device,
    progress: Arc<dyn Progress>,
    bases: Mutex<Vec<Arc<Base>>>,
    stores: Mutex<Vec<Store>>,
}

/// The SHA-256 of a model's base weights in memory, when they were loaded and now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct WeightHashes {
    pub model: String,
    pub before: String,
    pub after: String,
}

/// A checkpoint at one precision.
struct Base {
    name: String,
    origin: Origin,
    precision: Option<Precision>,
    /// A failure is kept too, so that the requests that waited do not each try again.
    engine: OnceCell<Result<Arc<Engine>>>,
}

/// A loaded checkpoint.
pub struct Engine {
    pub decoder: Arc<Decoder>,
    pub chat: Arc<Chat>,
    generator: Generator,
    pub training: Worker,
    revision: String,
    hash: String,
    /// The latest used is last.
    attached: tokio::sync::Mutex<Vec<Arc<Attached>>>,
}

/// A model as one role's settings describe it.
pub struct Seat {
    local: Arc<Local>,
    base: Arc<Base>,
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
        Ok(self.seat(settings)?)
    }

    /// A trainer that keeps its adapters in `checkpoints`, where every model of this `Local` finds them.
    pub fn trainer(
        self: &Arc<Self>,
        settings: &ModelSettings,
        checkpoints: PathBuf,
    ) -> Result<Arc<dyn Trainer>> {
        let (seat, store) = (self.seat(settings)?, Store(checkpoints));
        lock(&self.stores).push(store.clone());
        Ok(Arc::new(LocalTrainer { seat, store }))
    }

    /// One entry for each model that has been loaded.
    pub async fn weight_hashes(&self) -> Result<Vec<WeightHashes>> {
        let bases = lock(&self.bases).clone();
        let loaded = move || {
            let hashes = |base: &Arc<Base>| {
                let engine = base.engine.get()?.as_ref().ok()?;
                let (model, before) = (base.name.clone(), engine.hash.clone());
                Some(
                    engine
                        .decoder
                        .hash()
                        .map(|after| WeightHashes {
                            model,
                            before,
                            after,
                        })
                        .map_err(failed),
                )
            };
            bases.iter().filter_map(hashes).collect()
        };
        spawn_blocking(loaded).await?
    }

    fn seat(self: &Arc<Self>, settings: &ModelSettings) -> Result<Arc<Seat>> {
        let (origin, precision) = (Origin::parse(&settings.name)?, crate::precision(settings)?);
        let mut bases = lock(&self.bases);
        let base = bases
            .iter()
            .find(|base| base.origin == origin && base.precision == precision)
            .cloned();
        let base = base.unwrap_or_else(|| {
            let base = Arc::new(Base {
                name: settings.name.clone(),
                origin,
                precision,
                engine: OnceCell::new(),
            });
            bases.push(base.clone());
            base
        });
        Ok(Arc::new(Seat {
            local: self.clone(),
            base,
            settings: settings.clone(),
        }))
    }
}

impl Engine {
    fn load(
        Checkpoint { folder, revision }: Checkpoint,
        device: &Device,
        precision: Option<Precision>,
    ) -> Result<Self> {
        let config = checkpoint::read_config(&folder)?;
        let (chat, backend) = (
            Arc::new(Chat::load(&folder, &config)?),
            device::backend(device, &config, precision)?,
        );
        let files: Vec<_> = checkpoint::shards(&folder)?
            .iter()
            .map(|name| folder.join(name))
            .collect();
        let decoder = Arc::new(Decoder::load(config, &files, backend, precision)?);
        let (hash, generator) = (
            decoder.hash().map_err(failed)?,
            Generator::start(decoder.clone(), chat.clone())?,
        );
        let training = Worker::start("coevo-training")?;
        Ok(Self {
            decoder,
            chat,
            generator,
            training,
            revision,
            hash,
            attached: tokio::sync::Mutex::default(),
        })
    }
}

impl Seat {
    pub fn origin(&self) -> &Origin {
        &self.base.origin
    }

    pub async fn engine(&self) -> Result<Arc<Engine>> {
        let load = async {
            let checkpoint = self.base.origin.fetch(&*self.local.progress).await?;
            let (device, precision) = (self.local.device.clone(), self.base.precision);
            let engine =
                spawn_blocking(move || Engine::load(checkpoint, &device, precision)).await?;
            engine
                .map(Arc::new)
                .map_err(|error| error.context(format!("cannot load `{}`", self.base.name)))
        };
        self.base.engine.get_or_init(|| load).await.clone()
    }

    /// The trained adapter, or else the one that the settings name, ready to run.
    pub async fn attach(&self, trained: Option<&Adapter>) -> Result<Option<Arc<Attached>>> {
        let (id, folder) = match (trained, &self.settings.adapter) {
            (Some(adapter), _) => (adapter.clone(), None),
            (None, Some(folder)) => (
                Adapter(format!("peft:{}", folder.display())),
                Some(folder.clone()),
            ),
            (None, None) => return Ok(None),
        };
        let engine = self.engine().await?;
        let mut attached = engine.attached.lock().await;
        let adapter = match attached.iter().position(|adapter| adapter.id == id) {
            Some(index) => attached.remove(index),
            None => {
                let (decoder, stores) = (engine.decoder.clone(), lock(&self.local.stores).clone());
                let read = move || {
                    let weights = match (
                        folder,
                        stores
                            .iter()
                            .find(|store| store.has(&id))
                            .or(stores.first()),
                    ) {
                        (Some(folder), _) => peft::read(&folder, &decoder.config)?,
                        (None, Some(store)) => store.load(&id, &decoder.config)?.0,
                        (None, None) => {
                            return Err(Error::outage(format!(
                                "no trainer holds the adapter {}",
                                id.0
                            )));
                        }
                    };
                    Ok(Arc::new(Attached {
                        id,
                        updates: Updates::new(&decoder, &weights).map_err(failed)?,
                    }))
                };
                spawn_blocking(read).await??
            }
        };
        if attached.len() == ATTACHED {
            attached.remove(0);
        }
        attached.push(adapter.clone());
        Ok(Some(adapter))
    }
}

#[async_trait]
impl Model for Seat {
    async fn revision(&self) -> Result<String> {
        Ok(self.engine().await?.revision.clone())
    }

    async fn chat(&self, request: Request) -> Result<Completion> {
        let adapter = self.attach(request.adapter.as_ref()).await?;
        self.engine()
            .await?
            .generator
            .generate(request, self.settings.thinking, adapter)
            .await
    }
}
