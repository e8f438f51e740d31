//! Drives a local or a Tinker model for the scripts of `tests/peers`.
//!
//! The arguments are the model's settings as JSON, a folder for adapters, and a device, by default
//! the CPU. Each line of input is a [`Command`], and each line of output is its result with the
//! seconds that it took. For a Tinker model, `SDK_PYTHON` and `SDK_PACKAGES` say where the SDK is.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use coevo_core::gateway::Gateway;
use coevo_core::service::journal::Scratch;
use coevo_core::service::model::{Model, ModelSettings, ModelSource, Request};
use coevo_core::service::progress::Silent;
use coevo_core::service::trainer::{Adapter, Lora, Step, Trainer, TrainingServer, Turn};
use coevo_core::spend::Caps;
use coevo_trainer::Local;
use coevo_trainer::tinker::{Installer, Sdk, TinkerModel, TinkerTrainer};
use futures::future::try_join_all;
use serde_json::json;

#[derive(serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Command {
    /// All at once.
    Chat(Vec<Request>),
    Start(Lora),
    Score(Option<Adapter>, Vec<Turn>),
    Step(Step),
    Export(Adapter, PathBuf),
}

/// An SDK that the script has installed.
struct Installed;

#[async_trait]
impl Installer for Installed {
    async fn install(&self) -> coevo_core::Result<Sdk> {
        let path = |name| std::env::var_os(name).unwrap_or_default().into();
        Ok(Sdk {
            python: path("SDK_PYTHON"),
            packages: path("SDK_PACKAGES"),
        })
    }
}

fn open(
    settings: &ModelSettings,
    adapters: PathBuf,
    device: &str,
) -> coevo_core::Result<(Arc<dyn Model>, Arc<dyn Trainer>)> {
    // Only a server that the name gives is used, and never the hosted service.
    let ModelSource::Tinker {
        model,
        base_url: Some(base_url),
    } = ModelSource::parse(&settings.name)?
    else {
        let local = Local::new(device, Arc::new(Silent))?;
        return Ok((local.model(settings)?, local.trainer(settings, adapters)?));
    };
    let server = TrainingServer {
        model,
        base_url,
        is_loopback: true,
        key: Ok(None),
        concurrency: 1,
        patience: 60.0,
        timeout: 600.0,
    };
    let model = TinkerModel::new(settings, server, Box::new(Installed), Arc::new(Silent));
    let model = Arc::new(model);
    let journal = Arc::new(Scratch::default());
    let gateway = Gateway::new(BTreeMap::new(), journal, 0, Caps::default())?;
    let trainer = TinkerTrainer::new(model.clone(), gateway, adapters);
    Ok((model, Arc::new(trainer)))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args());
    let (settings, adapters, device) = match &arguments[1..] {
        [settings, adapters] => (settings, adapters, "cpu"),
        [settings, adapters, device] => (settings, adapters, device.as_str()),
        _ => return Err("usage: drive SETTINGS FOLDER [DEVICE]".into()),
    };
    let settings = serde_json::from_str::<ModelSettings>(settings)?;
    let (model, trainer) = open(&settings, adapters.into(), device)?;
    model.revision().await?;
    for line in std::io::stdin().lines() {
        let command = serde_json::from_str(&line?)?;
        let started = Instant::now();
        let result = match command {
            Command::Chat(requests) => {
                json!(try_join_all(requests.into_iter().map(|request| model.chat(request))).await?)
            }
            Command::Start(lora) => json!(trainer.start(&lora, 0).await?),
            Command::Score(adapter, turns) => json!(trainer.score(adapter.as_ref(), &turns).await?),
            Command::Step(step) => json!(trainer.step(&step).await?),
            Command::Export(adapter, folder) => json!(trainer.export(&adapter, &folder).await?),
        };
        println!(
            "{}",
            json!({ "result": result, "seconds": started.elapsed().as_secs_f64() })
        );
    }
    Ok(())
}
