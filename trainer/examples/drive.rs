//! Drives a local model for the scripts of `tests/peers/trainer`.
//!
//! The arguments are the model's settings as JSON, a folder for adapters, and a device, by default
//! the CPU. Each line of input is a [`Command`], and each line of output is its result with the
//! seconds that it took.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use coevo_core::service::model::{ModelSettings, Request};
use coevo_core::service::progress::Silent;
use coevo_core::service::trainer::{Adapter, Lora, Step, Turn};
use coevo_trainer::Local;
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

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments = Vec::from_iter(std::env::args());
    let (settings, adapters, device) = match &arguments[1..] {
        [settings, adapters] => (settings, adapters, "cpu"),
        [settings, adapters, device] => (settings, adapters, device.as_str()),
        _ => return Err("usage: drive SETTINGS FOLDER [DEVICE]".into()),
    };
    let local = Local::new(device, Arc::new(Silent))?;
    let settings = serde_json::from_str::<ModelSettings>(settings)?;
    let model = local.model(&settings)?;
    let trainer = local.trainer(&settings, adapters.into())?;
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
