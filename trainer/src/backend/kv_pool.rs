//! One allocation for the keys and values of all sequences, so that a few operations can write and
//! read those of a whole batch.

use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, Result, Tensor};
use coevo_core::lock;

use crate::family::Config;

pub struct Pool {
    /// For each layer, `[slots, k | v]`. A slot holds one token.
    layers: Vec<Tensor>,
    /// The last is taken first.
    free: Mutex<Vec<usize>>,
    pub slots: usize,
}

/// Slots of a pool, which go back to it when this is dropped. They need not be consecutive, so a
/// pool that has enough free slots can always give them.
pub struct Slots {
    pub pool: Arc<Pool>,
    pub indices: Vec<usize>,
}

impl Pool {
    pub fn new(config: &Config, slots: usize, dtype: DType, device: &Device) -> Result<Arc<Self>> {
        let shape = (slots, 2 * config.heads.keys * config.heads.size);
        let layers = (0..config.layers).map(|_| Tensor::zeros(shape, dtype, device));
        Ok(Arc::new(Self {
            layers: layers.collect::<Result<_>>()?,
            free: Mutex::new((0..slots).rev().collect()),
            slots,
        }))
    }

    pub fn layer(&self, layer: usize) -> &Tensor {
        &self.layers[layer]
    }

    pub fn free_slots(&self) -> usize {
        lock(&self.free).len()
    }

    /// Takes the lowest free slots, which are mostly consecutive, or `None` if there are too few.
    pub fn take(self: &Arc<Self>, count: usize) -> Option<Slots> {
        let mut free = lock(&self.free);
        let left = free.len().checked_sub(count)?;
        // The list is a few sorted runs, which this sort merges in linear time.
        free.sort_by(|a, b| b.cmp(a));
        Some(Slots {
            pool: self.clone(),
            indices: free.drain(left..).rev().collect(),
        })
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        lock(&self.pool.free).extend(self.indices.iter().rev());
    }
}
