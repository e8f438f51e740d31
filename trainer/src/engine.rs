//! A checkpoint in memory, with the threads that generate from it and train on it.

use std::sync::Arc;
use std::time::Instant;

use candle_core::Device;
use coevo_core::Result;
use coevo_core::service::trainer::Adapter;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::adapter::Weights;
use crate::backend::Precision;
use crate::chat::Chat;
use crate::checkpoint::{self, Checkpoint};
use crate::decoder::{Decoder, LoraLayers};
use crate::family::Config;
use crate::generate::{Generator, LoadedAdapter};
use crate::worker::Worker;
use crate::{device, failed};

/// How many adapters of a model stay ready to run.
const MAX_LOADED_ADAPTERS: usize = 4;

pub struct Engine {
    pub decoder: Arc<Decoder>,
    pub chat: Arc<Chat>,
    pub generator: Generator,
    pub training: Worker,
    pub revision: String,
    /// The hash of the base weights just after they were loaded.
    pub initial_hash: String,
    /// The most recently used is last.
    adapters: Mutex<Vec<Arc<LoadedAdapter>>>,
}

impl Engine {
    pub fn load(
        checkpoint: Checkpoint,
        device: &Device,
        precision: Option<Precision>,
    ) -> Result<Self> {
        let started = Instant::now();
        let Checkpoint { folder, revision } = checkpoint;
        let config = checkpoint::read_config(&folder)?;
        let chat = Arc::new(Chat::load(&folder, &config)?);
        let backend = device::backend(device, &config, precision)?;
        let files = checkpoint::shard_paths(&folder)?;
        let decoder = Arc::new(Decoder::load(config, &files, backend, precision)?);
        let initial_hash = decoder.hash().map_err(failed)?;
        tracing::info!(
            folder = %folder.display(),
            revision,
            seconds = started.elapsed().as_secs_f64(),
            "loaded a local model"
        );
        Ok(Self {
            generator: Generator::start(decoder.clone(), chat.clone())?,
            training: Worker::start("coevo-training")?,
            decoder,
            chat,
            revision,
            initial_hash,
            adapters: Mutex::default(),
        })
    }

    /// The adapter `id`, ready to run. `read` is called only if it is not in memory already.
    pub async fn adapter(
        &self,
        id: Adapter,
        read: impl FnOnce(&Adapter, &Config) -> Result<Weights> + Send + 'static,
    ) -> Result<Arc<LoadedAdapter>> {
        let mut adapters = self.adapters.lock().await;
        let adapter = match adapters.iter().position(|adapter| adapter.id == id) {
            Some(index) => adapters.remove(index),
            None => {
                tracing::debug!(adapter = id.0, "loading an adapter");
                let decoder = self.decoder.clone();
                let load = move || -> Result<_> {
                    let weights = read(&id, &decoder.config)?;
                    let layers = LoraLayers::new(&decoder, &weights).map_err(failed)?;
                    Ok(Arc::new(LoadedAdapter { id, layers }))
                };
                spawn_blocking(load).await??
            }
        };
        if adapters.len() == MAX_LOADED_ADAPTERS {
            adapters.remove(0);
        }
        adapters.push(adapter.clone());
        Ok(adapter)
    }
}
