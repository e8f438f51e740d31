//! Finding the tokenizer and the chat template of a model that is not on this machine.

use coevo_core::service::model::{ModelSettings, ModelSource};
use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

use crate::chat::Chat;
use crate::checkpoint::hub::Repository;
use crate::checkpoint::{Checkpoint, Origin, check_tokenizer};

/// The name that the server knows the model of `settings` by.
pub fn served_name(settings: &ModelSettings) -> Result<String> {
    match ModelSource::parse(&settings.name)? {
        ModelSource::Tinker { model, .. } => Ok(model),
        _ => Err(ModelSource::malformed(&settings.name)),
    }
}

fn origin(settings: &ModelSettings) -> Result<Origin> {
    if let Some(name) = &settings.tokenizer {
        return Origin::parse(name);
    }
    let model = served_name(settings)?;
    // The hosted service names a model with a longer context like `ORG/NAME:peft:131072`.
    let repository = model.split(':').next().unwrap_or_default();
    Ok(Origin::Hub(Repository::new(repository.into(), None)))
}

/// Downloads the files, unless they are on the disk.
pub async fn fetch(settings: &ModelSettings, progress: &dyn Progress) -> Result<Checkpoint> {
    let fetching = async { origin(settings)?.fetch_tokenizer(progress).await };
    fetching.await.map_err(explain)
}

/// Checks the files, if the settings name a folder for them.
pub fn check(settings: &ModelSettings) -> Result<()> {
    if let Origin::Folder(folder) = origin(settings).map_err(explain)? {
        check_tokenizer(&folder).map_err(explain)?;
        Chat::load_for_server(&folder, None).map_err(explain)?;
    }
    Ok(())
}

pub fn explain(error: Error) -> Error {
    let remedy = "set the model's `tokenizer` to `hf/ORG/NAME` or to a folder, with its \
                  `tokenizer.json` and its chat template";
    let hint = match &error.hint {
        Some(hint) => format!("{hint}; or {remedy}"),
        None => remedy.into(),
    };
    error
        .context("cannot load the Tinker model's tokenizer")
        .hint(hint)
}
