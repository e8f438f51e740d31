//! A small cache in memory, for what is slow to make and is needed for item after item.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use coevo_core::lock;
use tokio::sync::OnceCell;

struct Slot<K, V> {
    key: K,
    value: Arc<OnceCell<V>>,
}

/// The values of the keys that were used most recently.
pub struct Recent<K, V> {
    capacity: usize,
    /// The latest is last.
    slots: Mutex<VecDeque<Slot<K, V>>>,
}

impl<K: PartialEq, V> Recent<K, V> {
    pub fn new(capacity: usize) -> Self {
        Self {
            capacity,
            slots: Mutex::default(),
        }
    }

    /// Forgets each value for which `is_stale` holds.
    pub fn forget(&self, is_stale: impl Fn(&V) -> bool) {
        lock(&self.slots).retain(|slot| !slot.value.get().is_some_and(&is_stale));
    }

    /// The value of `key`. It is empty, for the caller to fill, unless the key was used lately.
    pub fn get(&self, key: K) -> Arc<OnceCell<V>> {
        let mut slots = lock(&self.slots);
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
        if slots.len() > self.capacity {
            slots.pop_front();
        }
        value
    }
}
