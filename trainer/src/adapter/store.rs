//! A run's adapters with their optimiser's state, one file each, named by the file's hash.

use std::path::PathBuf;

use coevo_core::service::trainer::Adapter;
use coevo_core::{Error, Result, hash};
use safetensors::SafeTensors;

use super::{Shape, Weights, serialise};
use crate::checkpoint::write_atomically;
use crate::failed;
use crate::family::Config;
use crate::train::Adam;

const NOTE: &str = "coevo";

#[derive(Clone, PartialEq, Eq)]
pub struct Store(pub PathBuf);

impl Store {
    fn path(&self, adapter: &Adapter) -> PathBuf {
        self.0.join(format!(
            "{}.safetensors",
            adapter.0.replace(|c: char| !c.is_ascii_hexdigit(), "_")
        ))
    }

    pub fn has(&self, adapter: &Adapter) -> bool {
        self.path(adapter).exists()
    }

    pub fn save(&self, weights: &Weights, adam: &Adam) -> Result<Adapter> {
        let vectors = [
            ("weights", &weights.values),
            ("mean", &adam.mean),
            ("square", &adam.square),
        ];
        let note = serde_json::to_string(&(&weights.shape, adam.steps)).map_err(failed)?;
        let bytes = serialise(
            vectors.map(|(name, values)| (name.into(), vec![values.len()], &values[..])),
            (NOTE, note),
        )?;
        let adapter = Adapter(hash::sha256(&bytes));
        write_atomically(&self.path(&adapter), &bytes)?;
        Ok(adapter)
    }

    pub fn load(&self, adapter: &Adapter, config: &Config) -> Result<(Weights, Adam)> {
        let path = self.path(adapter);
        let lost = |why: &dyn std::fmt::Display| {
            Error::outage(format!(
                "cannot use the adapter `{}`: {why}",
                path.display()
            ))
            .hint("restore the run's folder as it was, or start a new run")
        };
        let bytes = std::fs::read(&path).map_err(|error| lost(&error))?;
        if hash::sha256(&bytes) != adapter.0 {
            return Err(lost(&"the file has changed"));
        }
        let parse = || {
            let (header, tensors) = (
                SafeTensors::read_metadata(&bytes).ok()?.1,
                SafeTensors::deserialize(&bytes).ok()?,
            );
            let (shape, steps): (Shape, u32) =
                serde_json::from_str(header.metadata().as_ref()?.get(NOTE)?).ok()?;
            let size = shape.size(config);
            let vector = |name| {
                let floats = tensors.tensor(name).ok()?.data().as_chunks().0;
                (floats.len() == size)
                    .then(|| floats.iter().copied().map(f32::from_le_bytes).collect())
            };
            let weights = Weights {
                pairs: shape.pairs(config),
                shape,
                values: vector("weights")?,
            };
            Some((
                weights,
                Adam {
                    mean: vector("mean")?,
                    square: vector("square")?,
                    steps,
                },
            ))
        };
        parse().ok_or_else(|| lost(&"it belongs to another model"))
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
