//! A run's adapters with their optimiser's state, one file each, named by the file's hash.

use std::path::PathBuf;

use coevo_core::service::trainer::Adapter;
use coevo_core::{Error, Result, hash};
use safetensors::SafeTensors;

use super::{Shape, Weights};
use crate::failed;
use crate::family::Config;
use crate::files::{NamedTensor, to_safetensors, write_atomically};
use crate::train::Adam;

/// The key of the file's metadata, whose value is `[shape, optimiser steps]` in JSON.
const METADATA_KEY: &str = "coevo";

/// A folder of adapters.
#[derive(Clone, PartialEq, Eq)]
pub struct Store(pub PathBuf);

/// All that the next training step starts from.
pub struct TrainingState {
    pub weights: Weights,
    pub adam: Adam,
}

impl Store {
    fn path(&self, adapter: &Adapter) -> PathBuf {
        // Whatever the name holds, the path stays inside the folder.
        let stem = adapter.0.replace(|c: char| !c.is_ascii_hexdigit(), "_");
        self.0.join(format!("{stem}.safetensors"))
    }

    pub fn has(&self, adapter: &Adapter) -> bool {
        self.path(adapter).exists()
    }

    pub fn save(&self, weights: &Weights, adam: &Adam) -> Result<Adapter> {
        let vectors = [
            ("weights", &weights.values),
            ("mean", &adam.first_moment),
            ("square", &adam.second_moment),
        ];
        let tensors = vectors.map(|(name, values)| NamedTensor {
            name: name.into(),
            shape: vec![values.len()],
            values,
        });
        let metadata = serde_json::to_string(&(&weights.shape, adam.steps)).map_err(failed)?;
        let bytes = to_safetensors(tensors, METADATA_KEY, &metadata)?;
        let adapter = Adapter(hash::sha256(&bytes));
        write_atomically(&self.path(&adapter), &bytes)?;
        Ok(adapter)
    }

    pub fn load(&self, adapter: &Adapter, config: &Config) -> Result<TrainingState> {
        let path = self.path(adapter);
        let unusable = |why: &str| {
            let path = path.display();
            Error::outage(format!("cannot use the adapter `{path}`: {why}"))
                .hint("restore the run's folder as it was, or start a new run")
        };
        let bytes = std::fs::read(&path).map_err(|error| unusable(&error.to_string()))?;
        if hash::sha256(&bytes) != adapter.0 {
            return Err(unusable("the file has changed"));
        }
        parse(&bytes, config).ok_or_else(|| unusable("it belongs to another model"))
    }

    pub fn remove(&self, adapter: &Adapter) -> Result<()> {
        let path = self.path(adapter);
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(Error::unwritable(&path, error))
            }
            _ => Ok(()),
        }
    }
}

/// Reads what [`Store::save`] wrote, unless its sizes do not fit `config`.
fn parse(bytes: &[u8], config: &Config) -> Option<TrainingState> {
    let (_, header) = SafeTensors::read_metadata(bytes).ok()?;
    let metadata = header.metadata().as_ref()?.get(METADATA_KEY)?;
    let (shape, steps): (Shape, u32) = serde_json::from_str(metadata).ok()?;
    let size = shape.size(config);
    let tensors = SafeTensors::deserialize(bytes).ok()?;
    let vector = |name| {
        let (floats, _) = tensors.tensor(name).ok()?.data().as_chunks();
        (floats.len() == size).then(|| floats.iter().copied().map(f32::from_le_bytes).collect())
    };
    Some(TrainingState {
        weights: Weights {
            pairs: shape.pairs(config),
            shape,
            values: vector("weights")?,
        },
        adam: Adam {
            first_moment: vector("mean")?,
            second_moment: vector("square")?,
            steps,
        },
    })
}
