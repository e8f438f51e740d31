//! Finding the runs under a folder, and noticing that one has changed without opening it.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use coevo_core::{Error, Result, hash, lock};
use coevo_journal::Store;
use coevo_run::OPENINGS_FILE;
use serde_json::{Value, json};

use crate::head::{self, Charges};

/// The most folders that one search for runs looks into, nearest first.
const MAX_FOLDERS: usize = 5000;
/// The files of a run's folder that change as the run goes on.
const CHANGING_FILES: [&str; 4] = ["run.db", "run.db-wal", "result.json", OPENINGS_FILE];

/// The runs under a folder. A run's name is its path from there, so the folder's own name is empty.
pub struct Runs {
    root: PathBuf,
    /// The folders that the last search found, by name. No other folder is ever opened.
    found: Mutex<BTreeMap<String, PathBuf>>,
    heads: Mutex<HashMap<PathBuf, CachedHead>>,
}

/// A run's head, which is right for as long as the run has this stamp.
struct CachedHead {
    stamp: String,
    head: Value,
    /// Those of the run that was created at this time.
    charges: Charges,
    created: String,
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
    pub fn list(&self) -> Vec<Value> {
        let mut list = Vec::new();
        for (name, folder) in self.search() {
            list.push(match self.head(&folder, &stamp(&folder)) {
                Ok(head) => json!({"name": name, "head": head}),
                Err(error) => json!({"name": name, "error": error.cause}),
            });
        }
        list
    }

    /// The table of each `coevo compare` whose runs were last listed, with its folder's name.
    pub fn comparisons(&self) -> Vec<Value> {
        let found = lock(&self.found).clone();
        // A comparison keeps each run in `ROW/seed-N`.
        let names = found
            .keys()
            .filter_map(|name| Path::new(name).parent()?.parent());
        let read = |name: &Path| {
            let text = fs::read(self.root.join(name).join("comparison.json")).ok()?;
            let table: Value = serde_json::from_slice(&text).ok()?;
            let name = name.to_string_lossy();
            table["rows"]
                .is_array()
                .then(|| json!({"name": name, "table": table}))
        };
        names
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter_map(read)
            .collect()
    }

    /// The folder of the run called `name`.
    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        if let Some(folder) = lock(&self.found).get(name) {
            return Ok(folder.clone());
        }
        self.search()
            .remove(name)
            .ok_or_else(|| Error::input(format!("there is no run `{name}`")))
    }

    /// The head of the run in `folder`, whose present [`stamp`] is given.
    pub fn head(&self, folder: &Path, stamp: &str) -> Result<Value> {
        let created = creation_time(folder);
        let mut charges = match lock(&self.heads).get(folder) {
            Some(cached) if cached.stamp == stamp => return Ok(cached.head.clone()),
            Some(cached) if cached.created == created => cached.charges.clone(),
            _ => Charges::default(),
        };
        let head = head::read(folder, &Store::read_only(folder)?, &mut charges)?;
        let cached = CachedHead {
            stamp: stamp.into(),
            head: head.clone(),
            charges,
            created,
        };
        lock(&self.heads).insert(folder.into(), cached);
        Ok(head)
    }

    /// Looks for runs, breadth first, and remembers them.
    fn search(&self) -> BTreeMap<String, PathBuf> {
        let mut found = BTreeMap::new();
        let mut queue = VecDeque::from([self.root.clone()]);
        for _ in 0..MAX_FOLDERS {
            let Some(folder) = queue.pop_front() else {
                break;
            };
            if Store::exists(&folder) {
                let name = folder.strip_prefix(&self.root).unwrap_or(&folder);
                found.insert(name.to_string_lossy().into_owned(), folder);
            } else if let Ok(entries) = fs::read_dir(&folder) {
                queue.extend(
                    entries
                        .flatten()
                        .filter(may_hold_runs)
                        .map(|entry| entry.path()),
                );
            }
        }
        lock(&self.found).clone_from(&found);
        found
    }
}

/// Whether a search goes into `entry`. It skips hidden folders, and follows a link only to a run.
fn may_hold_runs(entry: &DirEntry) -> bool {
    if entry.file_name().as_encoded_bytes().starts_with(b".") {
        return false;
    }
    let Ok(kind) = entry.file_type() else {
        return false;
    };
    kind.is_dir() || (kind.is_symlink() && Store::exists(&entry.path()))
}

/// A text that changes whenever the run in `folder` does.
pub fn stamp(folder: &Path) -> String {
    let mut state = Store::is_live(folder).to_string();
    for name in CHANGING_FILES {
        if let Ok(file) = fs::metadata(folder.join(name)) {
            state += &format!(" {name} {} {:?}", file.len(), file.modified().ok());
        }
    }
    hash::sha256(state)
}

/// When the run in `folder` was created. By this the page notices that another run has replaced it.
pub fn creation_time(folder: &Path) -> String {
    let created = fs::metadata(folder.join("run.db")).and_then(|file| file.created());
    format!("{:?}", created.ok())
}
