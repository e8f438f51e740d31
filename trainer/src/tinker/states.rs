//! Which of the server's saved states each adapter is.
//!
//! An adapter is named by the step that makes it. The server's name for its state differs from run
//! to run, so that name stays out of the journal, in one small file for each adapter.

use std::fs;
use std::path::{Path, PathBuf};

use coevo_core::service::model::ModelSettings;
use coevo_core::service::trainer::Adapter;
use coevo_core::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tokenizer::served_name;
use crate::files::{damaged, read_json, write_atomically};

/// The file of an adapter's folder that names its state on the server.
pub const STATE_FILE: &str = "tinker_state.json";

/// The content of a [`STATE_FILE`], whose keys are public.
#[derive(Serialize, Deserialize)]
pub struct NamedState {
    pub model: String,
    /// `tinker://RUN/weights/NAME`
    pub state: String,
}

impl NamedState {
    pub fn write(&self, folder: &Path) -> Result<()> {
        write(&folder.join(STATE_FILE), self)
    }
}

/// The state of the adapter that `settings` name, if they name one.
pub fn starting_state(settings: &ModelSettings) -> Result<Option<String>> {
    let Some(folder) = &settings.adapter else {
        return Ok(None);
    };
    let path = folder.join(STATE_FILE);
    let folder = folder.display();
    if !path.exists() {
        let cause = format!("the adapter `{folder}` has no `{STATE_FILE}`");
        return Err(Error::input(cause).hint(
            "weights cannot be sent to a Tinker-API server; name an adapter that was trained \
             there, or use this one with a local model",
        ));
    }
    let NamedState { model, state } = read(&path)?;
    if model != served_name(settings)? {
        let cause = format!("the adapter `{folder}` was trained on `{model}`");
        return Err(Error::input(cause).hint(format!("use it with `tinker/{model}`")));
    }
    Ok(Some(state))
}

/// What the run knows of one adapter.
#[derive(Serialize, Deserialize)]
pub struct Record {
    pub state: String,
    /// It is false from just before the server is asked to save the state, until it has done so.
    pub is_saved: bool,
    /// The states of earlier attempts, which the server may have saved after coevo gave up on them.
    pub abandoned: Vec<String>,
    /// Whether an adapter's folder has named the state. A copy of that folder may still need it.
    pub is_exported: bool,
    /// What the step that made it measured. For the first adapter, that is nothing.
    pub measured: Measured,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Measured {
    pub loss: f64,
    pub gradient_norm: Option<f64>,
    pub tokens: u64,
}

/// The records of one run's adapters.
#[derive(Clone)]
pub struct States {
    pub folder: PathBuf,
}

impl States {
    fn path(&self, adapter: &Adapter) -> PathBuf {
        self.folder.join(format!("{}.json", adapter.0))
    }

    /// Where the adapter's weights are kept, once they are downloaded.
    pub fn weights_folder(&self, adapter: &Adapter) -> PathBuf {
        self.folder.join(&adapter.0)
    }

    pub fn get(&self, adapter: &Adapter) -> Result<Option<Record>> {
        let path = self.path(adapter);
        path.exists().then(|| read(&path)).transpose()
    }

    /// The record of an adapter that the run still needs.
    pub fn require(&self, adapter: &Adapter) -> Result<Record> {
        let Some(record) = self.get(adapter)? else {
            let path = self.path(adapter);
            let cause = format!("`{}` is missing", path.display());
            return Err(Error::input(cause).hint(
                "it names the adapter's state on the server; restore it, or start a new run",
            ));
        };
        Ok(record)
    }

    pub fn put(&self, adapter: &Adapter, record: &Record) -> Result<()> {
        write(&self.path(adapter), record)
    }

    pub fn remove_weights(&self, adapter: &Adapter) {
        // Few adapters have downloaded weights.
        let _ = fs::remove_dir_all(self.weights_folder(adapter));
    }

    pub fn remove(&self, adapter: &Adapter) -> Result<()> {
        let path = self.path(adapter);
        fs::remove_file(&path).map_err(|error| Error::unwritable(&path, error))
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_value(read_json(path)?).map_err(|error| damaged(path, error))
}

fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    write_atomically(path, format!("{:#}\n", json!(value)).as_bytes())
}
