//! A task's `files`: a corpus that guests can read, and that is no part of the harness.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use crate::{Error, Harness, Result, hash};

/// Files and folders of the host, by the relative path at which a guest finds each.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Corpus(pub BTreeMap<String, PathBuf>);

/// One file or folder of a corpus, at any depth.
pub struct CorpusEntry {
    pub guest_path: PathBuf,
    pub source: PathBuf,
    pub is_folder: bool,
}

impl Corpus {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The corpus with its relative sources starting from `folder`.
    #[must_use]
    pub fn starting_from(&self, folder: &Path) -> Self {
        let mut corpus = self.clone();
        for source in corpus.0.values_mut() {
            *source = folder.join(&source);
        }
        corpus
    }

    /// Every file and folder but the hidden ones, each folder before what it holds.
    pub fn entries(&self) -> Result<Vec<CorpusEntry>> {
        let is_shown = |entry: &DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let mut entries = Vec::new();
        for (name, root) in &self.0 {
            let walk = WalkDir::new(root).follow_links(true).sort_by_file_name();
            for entry in walk.into_iter().filter_entry(is_shown) {
                let entry = entry.map_err(|e| Error::unreadable(root, e).context("`files`"))?;
                let kind = entry.file_type();
                // Reading a pipe or a device might never end.
                if !kind.is_dir() && !kind.is_file() {
                    continue;
                }
                let mut guest_path = PathBuf::from(name);
                guest_path.extend(entry.path().strip_prefix(root).into_iter().flatten());
                entries.push(CorpusEntry {
                    guest_path,
                    source: entry.into_path(),
                    is_folder: kind.is_dir(),
                });
            }
        }
        Ok(entries)
    }

    /// A hash of each file's path and content.
    pub fn sha256(&self) -> Result<String> {
        let mut hashes = BTreeMap::new();
        for entry in self.entries()?.iter().filter(|entry| !entry.is_folder) {
            let content = File::open(&entry.source).and_then(hash::sha256_of_reader);
            let content = content.map_err(|e| Error::unreadable(&entry.source, e))?;
            hashes.insert(entry.guest_path.to_string_lossy().into_owned(), content);
        }
        Ok(hash::of(&hashes))
    }

    pub fn copy_to(&self, folder: &Path) -> Result<()> {
        for entry in self.entries()? {
            let target = folder.join(&entry.guest_path);
            let copied = if entry.is_folder {
                fs::create_dir_all(&target)
            } else {
                let parent = fs::create_dir_all(target.parent().unwrap_or(folder));
                parent.and_then(|()| fs::copy(&entry.source, &target).map(drop))
            };
            copied.map_err(|e| Error::unwritable(&target, e))?;
        }
        Ok(())
    }

    /// A file of `harness` that is where a part of the corpus should be, if there is one.
    pub fn clash_with<'a>(&self, harness: &'a Harness) -> Option<&'a String> {
        let clashes = |file: &&String| {
            let overlaps = |name: &String| {
                Path::new(file).starts_with(name) || Path::new(name).starts_with(file)
            };
            self.0.keys().any(overlaps)
        };
        let mut files = harness.files.keys().chain(harness.binaries.keys());
        files.find(clashes)
    }
}
