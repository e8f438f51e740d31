//! A small cache in memory, so that a harness is compiled once and not for each item.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use coevo_core::lock;
use tokio::sync::OnceCell;

const CAPACITY: usize = 64;

struct Slot<K, V> {
    key: K,
    value: Arc<OnceCell<V>>,
}

/// The values of the keys that were used most recently. The latest is last.
pub struct Recent<K, V>(Mutex<VecDeque<Slot<K, V>>>);

impl<K: PartialEq, V> Recent<K, V> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// The value of `key`. It is empty, for the caller to fill, unless the key was used lately.
    pub fn get(&self, key: K) -> Arc<OnceCell<V>> {
        let mut slots = lock(&self.0);
        let mut value = Arc::default();
        if let Some(index) = slots.iter().position(|slot| slot.key == key)
            && let Some(slot) = slots.remove(index)
        {
            value = slot.value;
        }
        slots.push_back(Slot {
            key,
            value: value.clone(),
        });
        if slots.len() > CAPACITY {
            slots.pop_front();
        }
        value
    }
}
