//! The journal: everything that a run learns, stored before it is used.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::json::Json;
use crate::{Error, Result, lock};

/// JSON values by kind and key. A value that `write` has accepted survives `kill -9`.
pub trait Journal: Send + Sync {
    fn read(&self, kind: &str, key: &str) -> Result<Option<Value>>;
    /// Stores `value`. An entry that is replaced keeps its place in the order.
    fn write(&self, kind: &str, key: &str, value: Value) -> Result<()>;
    /// The keys of one kind, oldest first.
    fn keys(&self, kind: &str) -> Result<Vec<String>>;
    /// Makes all that was written survive a power cut too. Call it before deleting something that
    /// only the latest entries make needless.
    fn sync(&self) -> Result<()> {
        Ok(())
    }
}

/// A type that the journal stores.
///
/// Stored runs must open in every later release, so a released entry only ever gains fields that
/// have defaults.
pub trait Entry: Serialize + DeserializeOwned {
    const KIND: &'static str;
}

impl dyn Journal + '_ {
    pub fn get<E: Entry>(&self, key: &str) -> Result<Option<E>> {
        self.read(E::KIND, key)?
            .map(serde_json::from_value)
            .transpose()
            .map_err(|e| {
                Error::input(format!("the journal's {} `{key}` is damaged: {e}", E::KIND))
                    .hint("restore `run.db` from a copy, or start a new run")
            })
    }

    pub fn put<E: Entry>(&self, key: &str, entry: &E) -> Result<()> {
        let value = serde_json::to_value(entry)
            .map_err(|e| Error::outage(format!("cannot store a {}: {e}", E::KIND)))?;
        self.write(E::KIND, key, value)
    }

    /// Every entry of one kind, oldest first, read one at a time.
    pub fn all<E: Entry + 'static>(&self) -> Result<impl Iterator<Item = Result<E>> + '_> {
        Ok(self
            .keys(E::KIND)?
            .into_iter()
            .filter_map(|key| self.get(&key).transpose()))
    }
}

/// A journal in memory, for commands that store nothing. Laid over a stored journal, it reads
/// that one and leaves it unchanged.
#[derive(Default)]
pub struct Scratch {
    under: Option<Arc<dyn Journal>>,
    /// What was written here, by kind.
    kinds: Mutex<HashMap<String, Table>>,
}

#[derive(Default)]
struct Table {
    /// The keys that the journal underneath lacks, oldest first.
    order: Vec<String>,
    values: HashMap<String, Json>,
}

impl Scratch {
    pub fn over(under: Arc<dyn Journal>) -> Self {
        Self {
            under: Some(under),
            ..Self::default()
        }
    }

    fn read_under(&self, kind: &str, key: &str) -> Result<Option<Value>> {
        match &self.under {
            Some(under) => under.read(kind, key),
            None => Ok(None),
        }
    }
}

impl Journal for Scratch {
    fn read(&self, kind: &str, key: &str) -> Result<Option<Value>> {
        if let Some(table) = lock(&self.kinds).get(kind)
            && let Some(value) = table.values.get(key)
        {
            return Ok(Some(value.to_value()));
        }
        self.read_under(kind, key)
    }

    fn write(&self, kind: &str, key: &str, value: Value) -> Result<()> {
        let is_underneath = self.read_under(kind, key)?.is_some();
        let mut kinds = lock(&self.kinds);
        let table = kinds.entry(kind.into()).or_default();
        let replaced = table.values.insert(key.into(), value.into());
        if replaced.is_none() && !is_underneath {
            table.order.push(key.into());
        }
        Ok(())
    }

    fn keys(&self, kind: &str) -> Result<Vec<String>> {
        let mut keys = match &self.under {
            Some(under) => under.keys(kind)?,
            None => Vec::new(),
        };
        if let Some(table) = lock(&self.kinds).get(kind) {
            keys.extend_from_slice(&table.order);
        }
        Ok(keys)
    }
}
