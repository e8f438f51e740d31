//! A harness: a tree of files, one of which is the entry point.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, hash};

/// The most bytes that a harness may hold.
pub const MAX_BYTES: u64 = 64 << 20;
/// The most files that a harness may hold.
pub const MAX_FILES: usize = 2_000;

/// The longest path of a file in a harness.
pub const MAX_PATH_BYTES: usize = 1024;
/// The longest name of a file or folder that file systems allow.
const MAX_NAME_BYTES: usize = 255;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// The entry points that a folder may have, in order of preference.
const ENTRY_POINTS: [&str; 4] = ["harness.py", "main.py", "Cargo.toml", "harness.wasm"];
/// An entry point with one of these endings is a prompt, and not a program.
const PROMPT_SUFFIXES: [&str; 2] = [".md", ".txt"];
/// Folders that tools leave beside source code.
const IGNORED: [&str; 4] = ["__pycache__", "target", "node_modules", "runs"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Harness {
    /// The path of the file to load: Python source, a prompt, a `Cargo.toml` or a `.wasm` component.
    pub entry: String,
    /// Text files, by relative path with `/` separators.
    pub files: BTreeMap<String, String>,
    /// Files that are not UTF-8, in base64. No edit changes them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub binaries: BTreeMap<String, String>,
}

impl Harness {
    /// A harness of one text file.
    pub fn single(name: &str, source: impl Into<String>) -> Self {
        Self {
            entry: name.into(),
            files: [(name.into(), source.into())].into(),
            ..Self::default()
        }
    }

    /// Reads a file, or a folder without its hidden files and build products.
    pub fn read(path: &Path) -> Result<Self> {
        Self::read_without(path, &[])
    }

    /// Like [`read`](Self::read), and leaves out the files and folders with these canonical paths.
    pub fn read_without(path: &Path, left_out: &[PathBuf]) -> Result<Self> {
        let mut harness = Self::default();
        let mut room = MAX_BYTES;
        if !path.is_dir() {
            harness.entry = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into();
            harness.read_file(path, harness.entry.clone(), &mut room)?;
            return Ok(harness);
        }
        harness.read_folder(path, "", left_out, &mut room)?;
        let Some(entry) = harness.find_entry_point() else {
            let cause = format!("the harness folder `{}` has no entry point", path.display());
            let hint = format!(
                "add one of `{}`, or define `solve` in just one Python file at the top of the folder",
                ENTRY_POINTS.join("`, `")
            );
            return Err(Error::input(cause).hint(hint));
        };
        harness.entry = entry.into();
        Ok(harness)
    }

    /// The first of [`ENTRY_POINTS`] that the tree has, or else its only file, or else the only
    /// Python file at its top that defines `solve`.
    fn find_entry_point(&self) -> Option<&str> {
        let usual = ENTRY_POINTS.into_iter().find(|name| self.has(name));
        // An existing agent's `main.py` is often only its command line.
        let is_command_line = usual == Some("main.py")
            && self
                .files
                .get("main.py")
                .is_some_and(|text| !text.contains("solve") && !text.contains("import *"));
        if is_command_line {
            return self.find_solve().or(usual);
        }
        let names: Vec<_> = self.files.keys().chain(self.binaries.keys()).collect();
        match names[..] {
            [only] => Some(only),
            _ => usual.or_else(|| self.find_solve()),
        }
    }

    fn find_solve(&self) -> Option<&str> {
        let is_solve = |line: &str| line.trim_start_matches("async ").starts_with("def solve(");
        let mut definers = self.files.iter().filter(|(name, text)| {
            name.ends_with(".py") && !name.contains('/') && text.lines().any(is_solve)
        });
        let (first, _) = definers.next()?;
        definers.next().is_none().then_some(first)
    }

    /// Whether the harness is a bare prompt.
    pub fn is_prompt(&self) -> bool {
        let entry = self.entry.to_lowercase();
        PROMPT_SUFFIXES.iter().any(|end| entry.ends_with(end))
    }

    /// Adds the files of `folder` under `prefix`. `room` is the number of bytes still allowed.
    fn read_folder(
        &mut self,
        folder: &Path,
        prefix: &str,
        left_out: &[PathBuf],
        room: &mut u64,
    ) -> Result<()> {
        for entry in fs::read_dir(folder).map_err(|e| Error::unreadable(folder, e))? {
            let entry = entry.map_err(|e| Error::unreadable(folder, e))?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            let is_venv = || entry.path().join("pyvenv.cfg").is_file();
            let is_ignored = is_folder && (IGNORED.contains(&name.as_str()) || is_venv());
            if name.starts_with('.') || is_ignored {
                continue;
            }
            let real_path = entry.path().canonicalize();
            if real_path.is_ok_and(|path| left_out.contains(&path)) {
                continue;
            }
            if is_folder {
                self.read_folder(&entry.path(), &format!("{prefix}{name}/"), left_out, room)?;
            } else {
                self.read_file(&entry.path(), format!("{prefix}{name}"), room)?;
            }
        }
        Ok(())
    }

    fn read_file(&mut self, path: &Path, name: String, room: &mut u64) -> Result<()> {
        let metadata = fs::metadata(path).map_err(|e| Error::unreadable(path, e))?;
        if !metadata.is_file() {
            return Err(
                Error::input(format!("`{}` is not a plain file", path.display()))
                    .hint("a harness holds plain files and folders only"),
            );
        }
        if metadata.len() > *room || self.files.len() + self.binaries.len() >= MAX_FILES {
            return Err(Error::input(format!(
                "`{}` takes the harness over its limit of {} MiB and {MAX_FILES} files",
                path.display(),
                MAX_BYTES >> 20
            ))
            .hint("keep build products outside the harness, and list a corpus in `files`"));
        }
        *room -= metadata.len();
        self.insert(
            name,
            fs::read(path).map_err(|e| Error::unreadable(path, e))?,
        );
        Ok(())
    }

    /// Adds a file. Text loses its byte-order mark.
    pub fn insert(&mut self, name: String, bytes: Vec<u8>) {
        match String::from_utf8(bytes) {
            Ok(text) if !name.ends_with(".wasm") => self
                .files
                .insert(name, text.trim_start_matches(BYTE_ORDER_MARK).into()),
            Ok(text) => self.binaries.insert(name, BASE64_STANDARD.encode(text)),
            Err(binary) => self
                .binaries
                .insert(name, BASE64_STANDARD.encode(binary.as_bytes())),
        };
    }

    fn has(&self, name: &str) -> bool {
        self.files.contains_key(name) || self.binaries.contains_key(name)
    }

    /// The text of the entry point, which is empty for a compiled harness.
    pub fn source(&self) -> &str {
        self.files.get(&self.entry).map_or("", String::as_str)
    }

    /// The content of one file.
    pub fn bytes(&self, name: &str) -> Option<Vec<u8>> {
        match self.files.get(name) {
            Some(text) => Some(text.clone().into_bytes()),
            None => BASE64_STANDARD.decode(self.binaries.get(name)?).ok(),
        }
    }

    /// The harness's identity. For one text file it is what `sha256sum` prints.
    pub fn sha256(&self) -> String {
        if self.files.len() == 1 && self.binaries.is_empty() {
            hash::sha256(self.source())
        } else {
            hash::of(self)
        }
    }

    /// Writes the tree under `folder`.
    pub fn write(&self, folder: &Path) -> Result<()> {
        for name in self.files.keys().chain(self.binaries.keys()) {
            if !is_relative_path(name) {
                return Err(Error::input(format!(
                    "`{name}` is not a path inside the harness"
                )));
            }
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| fs::write(&path, self.bytes(name).unwrap_or_default()))
                .map_err(|e| Error::unwritable(&path, e))?;
        }
        Ok(())
    }
}

/// Whether `path`, joined to a folder, names a file inside that folder.
pub fn is_relative_path(path: &str) -> bool {
    path.len() <= MAX_PATH_BYTES
        && !path.contains(['\\', '\0'])
        && path
            .split('/')
            .all(|part| !matches!(part, "" | "." | "..") && part.len() <= MAX_NAME_BYTES)
}

/// Whether all of `paths` can be files of one folder: each is relative, and no file is also the
/// folder of another.
pub fn is_tree<'a>(paths: impl IntoIterator<Item = &'a String>) -> bool {
    let paths: BTreeSet<&str> = paths.into_iter().map(String::as_str).collect();
    paths.iter().all(|path| {
        let mut folders = path.match_indices('/').map(|(slash, _)| &path[..slash]);
        is_relative_path(path) && !folders.any(|folder| paths.contains(folder))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_inside_their_folder() {
        assert!(is_relative_path("src/lib.rs"));
        for path in ["", "/etc/passwd", "../x", "a/../../x", "a//b", "a\\b", "a/"] {
            assert!(!is_relative_path(path), "{path}");
        }
        assert!(is_tree(&["a/b".into(), "a/c".into()]));
        assert!(!is_tree(&["a".into(), "a/b".into()]));
    }
}
