//! A run's adapters with their optimiser's state, one file each, named by the file's hash.
//!
//! The adapter that was saved last is nearly always the next to be sampled from and trained, so it
//! also stays in memory.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use coevo_core::service::trainer::Adapter;
use coevo_core::{Error, Result, hash, lock};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::{Shape, Weights};
use crate::failed;
use crate::family::Config;
use crate::files::temporary_beside;
use crate::train::Adam;

/// The key of the file's metadata, whose value is `[shape, optimiser steps]` in JSON.
const METADATA_KEY: &str = "coevo";

/// A folder of adapters.
#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
    latest: Arc<Mutex<Option<Saved>>>,
}

struct Saved {
    adapter: Adapter,
    state: Arc<TrainingState>,
}

/// All that the next training step starts from.
#[derive(Clone)]
pub struct TrainingState {
    pub weights: Weights,
    pub adam: Adam,
}

impl TrainingState {
    /// The file's tensors, in the order in which it holds them.
    fn vectors(&self) -> [(&'static str, &[f32]); 3] {
        [
            ("mean", &self.adam.first_moment),
            ("square", &self.adam.second_moment),
            ("weights", &self.weights.values),
        ]
    }

    /// The bytes of the safetensors file that come before the tensors' values. The library would
    /// copy the values too, which for a large model are hundreds of megabytes.
    fn header(&self) -> Result<Vec<u8>> {
        let mut tensors = Vec::new();
        let mut start = 0;
        for (name, values) in self.vectors() {
            let end = start + size_of_val(values);
            let info = TensorInfo {
                dtype: Dtype::F32,
                shape: vec![values.len()],
                data_offsets: (start, end),
            };
            tensors.push((name.into(), info));
            start = end;
        }
        let own = serde_json::to_string(&(&self.weights.shape, self.adam.steps)).map_err(failed)?;
        let metadata = Metadata::new(Some([(METADATA_KEY.into(), own)].into()), tensors);
        let mut json = serde_json::to_vec(&metadata.map_err(failed)?).map_err(failed)?;
        json.resize(json.len().next_multiple_of(size_of::<u64>()), b' ');
        Ok([&(json.len() as u64).to_le_bytes()[..], &json].concat())
    }
}

impl Store {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            latest: Arc::default(),
        }
    }

    fn path(&self, adapter: &Adapter) -> PathBuf {
        // Whatever the name holds, the path stays inside the folder.
        let stem = adapter.0.replace(|c: char| !c.is_ascii_hexdigit(), "_");
        self.folder.join(format!("{stem}.safetensors"))
    }

    pub fn has(&self, adapter: &Adapter) -> bool {
        self.path(adapter).exists()
    }

    pub fn save(&self, state: TrainingState) -> Result<Adapter> {
        let header = state.header()?;
        let mut parts = vec![&header[..]];
        for (_, values) in state.vectors() {
            parts.push(bytemuck::cast_slice(values));
        }
        // One thread hashes while another writes. The file then takes its name from the hash.
        let (adapter, file) = std::thread::scope(|scope| {
            let writer = scope.spawn(|| self.write_unnamed(&parts));
            let mut hasher = Sha256::new();
            for part in &parts {
                hasher.update(part);
            }
            (Adapter(hex::encode(hasher.finalize())), writer.join())
        });
        let path = self.path(&adapter);
        file.map_err(|_| failed("the thread that writes an adapter panicked"))?
            .and_then(|file| Ok(file.persist(&path)?))
            // The file's name survives a power cut only once its folder is on the disk too.
            .and_then(|_| File::open(&self.folder)?.sync_all())
            .map_err(|error| Error::unwritable(&path, error))?;
        *lock(&self.latest) = Some(Saved {
            adapter: adapter.clone(),
            state: Arc::new(state),
        });
        Ok(adapter)
    }

    fn write_unnamed(&self, parts: &[&[u8]]) -> io::Result<NamedTempFile> {
        let mut file = temporary_beside(&self.folder.join("adapter"))?;
        for part in parts {
            file.write_all(part)?;
        }
        file.as_file().sync_all()?;
        Ok(file)
    }

    pub fn load(&self, adapter: &Adapter, config: &Config) -> Result<Arc<TrainingState>> {
        if let Some(Saved {
            adapter: latest,
            state,
        }) = &*lock(&self.latest)
            && latest == adapter
            && state.weights.shape.size(config) == state.weights.values.len()
        {
            return Ok(state.clone());
        }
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
        let state = parse(&bytes, config).ok_or_else(|| unusable("it belongs to another model"))?;
        Ok(Arc::new(state))
    }

    /// Drops the copy in memory, so that whoever has loaded `adapter` can change it in place.
    pub fn forget(&self, adapter: &Adapter) {
        lock(&self.latest).take_if(|saved| saved.adapter == *adapter);
    }

    pub fn remove(&self, adapter: &Adapter) -> Result<()> {
        self.forget(adapter);
        let path = self.path(adapter);
        match std::fs::remove_file(&path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::{NamedTensor, to_safetensors};

    /// Stored runs name adapters by the hash of the bytes that the library writes.
    #[test]
    fn the_file_is_the_one_that_the_safetensors_library_writes() {
        let shape = Shape {
            rank: 1,
            alpha: 0.3,
            rank_stabilised: false,
            modules: vec!["lm_head".into()],
        };
        let state = TrainingState {
            weights: Weights {
                shape,
                pairs: Vec::new(),
                values: vec![1.0, 2.0, 3.0],
            },
            adam: Adam {
                first_moment: vec![4.0, 5.0, 6.0],
                second_moment: vec![7.0, 8.0, 9.0],
                steps: 12,
            },
        };
        let tensors = state.vectors().map(|(name, values)| NamedTensor {
            name: name.into(),
            shape: vec![3],
            values,
        });
        let metadata =
            r#"[{"rank":1,"alpha":0.3,"rank_stabilised":false,"modules":["lm_head"]},12]"#;
        let expected = to_safetensors(tensors, METADATA_KEY, metadata).unwrap();

        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().join("adapters"));
        let adapter = store.save(state).unwrap();
        assert_eq!(adapter.0, hash::sha256(&expected));
        assert_eq!(std::fs::read(store.path(&adapter)).unwrap(), expected);
    }
}
