//! The runs under a folder, and noticing that one has changed without opening it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use coevo_core::{Error, Result, hash, lock};
use coevo_journal::Store;
use serde_json::{Value, json};

use super::head;

/// The most folders that one search for runs looks into, nearest first.
const MOST_FOLDERS: usize = 5000;

pub struct Runs {
    root: PathBuf,
    /// What the last search found, by path from `root`. No other folder is ever opened.
    found: Mutex<BTreeMap<String, PathBuf>>,
    /// Each run's head, with the stamp that it had then.
    heads: Mutex<HashMap<PathBuf, (String, Value)>>,
}

impl Runs {
    pub fn under(root: &Path) -> Self {
        Self {
            root: root.into(),
            found: Mutex::default(),
            heads: Mutex::default(),
        }
    }

    /// Each run's name, with its head or why it cannot be read.
    pub fn list(&self) -> Value {
        let entry = |(name, folder): (String, PathBuf)| match self.head(&folder, &stamp(&folder)) {
            Ok(head) => json!({"name": name, "head": head}),
            Err(error) => json!({"name": name, "error": error.cause}),
        };
        self.search().into_iter().map(entry).collect()
    }

    /// The folder of the run called `name`. The root's own name is empty.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let known = lock(&self.found).get(name).cloned();
        known
            .or_else(|| self.search().remove(name))
            .ok_or_else(|| Error::input(format!("there is no run `{name}`")))
    }

    pub fn head(&self, folder: &Path, stamp: &str) -> Result<Value> {
        if let Some((_, head)) = lock(&self.heads)
            .get(folder)
            .filter(|(then, _)| then == stamp)
        {
            return Ok(head.clone());
        }
        let head = head::read(folder, &Store::read_only(folder)?)?;
        lock(&self.heads).insert(folder.into(), (stamp.into(), head.clone()));
        Ok(head)
    }

    /// A link is followed only where it names a run.
    fn search(&self) -> BTreeMap<String, PathBuf> {
        let (mut found, mut waiting) = (BTreeMap::new(), VecDeque::from([self.root.clone()]));
        for _ in 0..MOST_FOLDERS {
            let Some(folder) = waiting.pop_front() else {
                break;
            };
            if Store::exists(&folder) {
                found.insert(
                    folder
                        .strip_prefix(&self.root)
                        .unwrap_or(&folder)
                        .to_string_lossy()
                        .into(),
                    folder,
                );
                continue;
            }
            let is_worth_a_look = |entry: &fs::DirEntry| {
                let leads_on = |kind: fs::FileType| {
                    kind.is_dir() || kind.is_symlink() && Store::exists(&entry.path())
                };
                !entry.file_name().as_encoded_bytes().starts_with(b".")
                    && entry.file_type().is_ok_and(leads_on)
            };
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            waiting.extend(entries.filter(is_worth_a_look).map(|entry| entry.path()));
        }
        lock(&self.found).clone_from(&found);
        found
    }
}

/// Changes whenever the run in `folder` does.
pub fn stamp(folder: &Path) -> String {
    let file = |name| {
        fs::metadata(folder.join(name))
            .ok()
            .map(|file| (file.len(), file.modified().ok()))
    };
    hash::sha256(format!(
        "{:?}",
        (
            ["run.db", "run.db-wal", "result.json"].map(file),
            Store::is_live(folder)
        )
    ))
}

/// Changes when another run takes the place of the one in `folder`.
pub fn birth(folder: &Path) -> String {
    format!(
        "{:?}",
        fs::metadata(folder.join("run.db"))
            .and_then(|file| file.created())
            .ok()
    )
}
