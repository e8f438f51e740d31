//! What was made for the latest few keys, so that a harness is compiled once and not for each item.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use coevo_core::lock;
use tokio::sync::OnceCell;

const KEPT: usize = 64;

/// The latest used is last.
pub struct Recent<K, V>(Mutex<VecDeque<(K, Arc<OnceCell<V>>)>>);

impl<K: PartialEq, V> Recent<K, V> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// The cell of `key`, which is empty if no one has filled it lately.
    pub fn cell(&self, key: K) -> Arc<OnceCell<V>> {
        let mut cells = lock(&self.0);
        let known = cells
            .iter()
            .position(|(known, _)| *known == key)
            .and_then(|at| cells.remove(at));
        let cell = known.map_or_else(Arc::default, |(_, cell)| cell);
        cells.push_back((key, cell.clone()));
        if cells.len() > KEPT {
            cells.pop_front();
        }
        cell
    }
}
