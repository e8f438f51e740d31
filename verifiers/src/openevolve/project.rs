//! The files beside an evaluator, of which each evaluation gets its own copy.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::LazyLock;

use coevo_core::harness::is_relative_path;
use coevo_core::{Error, Harness, Result};
use regex::Regex;

use crate::read::listing;
use crate::value::regex;

/// The most that is copied for an evaluation.
const ROOM: Room = Room {
    bytes: 16 << 20,
    entries: 1_000,
};
/// The ends of the names of files that may hold an API key.
const CONFIGURATION_SUFFIXES: [&str; 3] = [".yaml", ".yml", ".json"];
/// Folders that tools leave beside a project.
const BY_PRODUCTS: [&str; 4] = ["__pycache__", "node_modules", "runs", "target"];
/// What marks a folder as a run of coevo or of OpenEvolve, or as a Python environment.
const LANDMARKS: [&str; 4] = [
    "run.db",
    "best/best_program_info.json",
    "pyvenv.cfg",
    "conda-meta",
];

/// The files of an evaluator's folder.
pub struct Project {
    /// The entry point is the evaluator.
    pub files: Harness,
    /// The top-level files and folders that did not fit, or that link out of the folder.
    pub left_out: Vec<String>,
    /// Those of `files` that their owner can run.
    pub executables: Vec<String>,
}

impl Project {
    /// Reads `folder`, without hidden files, by-products, or the API keys in YAML and JSON files.
    pub fn read(folder: &Path, evaluator: &str) -> Result<Self> {
        let folder = &folder
            .canonicalize()
            .map_err(|e| Error::unreadable(folder, e))?;
        let mut files = Harness {
            entry: evaluator.into(),
            ..Harness::default()
        };
        let mut left_out = Vec::new();
        let mut executables = Vec::new();
        let mut room = ROOM;
        for name in names_by_priority(folder, evaluator)? {
            // Each top-level file or folder is taken whole or not at all.
            let mut walk = Walk {
                folder,
                evaluator,
                paths: Vec::new(),
                room,
            };
            if walk.visit(name.clone()).is_none() {
                left_out.push(name);
                continue;
            }
            room = walk.room;
            for path in walk.paths {
                let absolute = folder.join(&path);
                let bytes = fs::read(&absolute).map_err(|e| Error::unreadable(&absolute, e))?;
                if is_executable(&absolute) {
                    executables.push(path.clone());
                }
                files.insert(path, bytes);
            }
        }
        if !files.files.contains_key(evaluator) {
            return Err(Error::input(format!(
                "there is no evaluator `{}`",
                folder.join(evaluator).display()
            ))
            .hint("name a Python file in UTF-8 that defines `evaluate(program_path)`"));
        }
        for (path, text) in &mut files.files {
            if CONFIGURATION_SUFFIXES.iter().any(|end| path.ends_with(end)) {
                *text = without_keys(text);
            }
        }
        Ok(Self {
            files,
            left_out,
            executables,
        })
    }
}

/// The names in `folder`, in the order in which they get room: the evaluator, other Python files,
/// other files from the smallest up, and then folders.
fn names_by_priority(folder: &Path, evaluator: &str) -> Result<Vec<String>> {
    let mut names = listing(folder)?;
    names.sort_by_cached_key(|name| {
        let size = match fs::metadata(folder.join(name)) {
            Ok(metadata) if metadata.is_dir() => u64::MAX,
            Ok(metadata) => metadata.len(),
            Err(_) => 0,
        };
        let leads_to_evaluator = evaluator.starts_with(name.as_str());
        (!leads_to_evaluator, !name.ends_with(".py"), size)
    });
    Ok(names)
}

/// How much more can be copied.
#[derive(Clone, Copy)]
struct Room {
    bytes: u64,
    /// Files and folders.
    entries: u64,
}

/// A walk that lists the files at or below one name in a project's folder.
struct Walk<'a> {
    folder: &'a Path,
    evaluator: &'a str,
    /// The files found so far, relative to `folder`.
    paths: Vec<String>,
    room: Room,
}

impl Walk<'_> {
    /// Adds the files at `name`. It gives none if they do not fit, cannot be listed, or lie
    /// outside the folder.
    fn visit(&mut self, name: String) -> Option<()> {
        let path = self.folder.join(&name);
        let metadata = match fs::metadata(&path) {
            Ok(metadata) if is_relative_path(&name) => metadata,
            // A broken link, or a name that no sandbox could have, is passed over.
            _ => return Some(()),
        };
        if name != self.evaluator
            && path.is_symlink()
            && !path.canonicalize().ok()?.starts_with(self.folder)
        {
            return None;
        }
        if metadata.is_file() {
            self.room.bytes = self.room.bytes.checked_sub(metadata.len())?;
            self.room.entries = self.room.entries.checked_sub(1)?;
            self.paths.push(name);
        } else if metadata.is_dir() && !is_by_product(&path) {
            self.room.entries = self.room.entries.checked_sub(1)?;
            for inner in listing(&path).ok()? {
                self.visit(format!("{name}/{inner}"))?;
            }
        }
        Some(())
    }
}

fn is_executable(file: &Path) -> bool {
    const OWNER_RUNS: u32 = 0o100;
    fs::metadata(file).is_ok_and(|metadata| metadata.permissions().mode() & OWNER_RUNS != 0)
}

/// Whether a tool made `folder`, so that it is no part of the project.
fn is_by_product(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    BY_PRODUCTS.contains(&&*name)
        || name.starts_with("openevolve_output")
        || LANDMARKS.iter().any(|mark| folder.join(mark).exists())
}

/// YAML or JSON `text` with null for the value of each `api_key`, in comments too.
fn without_keys(text: &str) -> String {
    const PATTERN: &str = concat!(
        // The name, its colon, and any YAML anchors and tags. This group is kept.
        r#"(?mi)(api_key["']?[ \t]*:(?:[ \t]+[&!]\S+)*)"#,
        // The mark of a YAML block, if there is one.
        r"(?:[ \t]*[|>][-+]?)?",
        // The value: a word by itself on the next line,
        r"(?:[ \t]*\r?\n[ \t]+[^\s:#]+[ \t]*\r?$",
        // or on this line a quoted text, a variable or a word.
        r#"|[ \t]*(?:"[^"]*"|'[^']*'|\$\{\w+\}|[^\s,}]+))"#,
    );
    static KEY: LazyLock<Regex> = LazyLock::new(|| regex(PATTERN));
    KEY.replace_all(text, "$1 null").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_any_spelling_is_removed() {
        for value in [
            " sk-1",
            " 'sk 1'",
            " \"sk-1\"",
            "\n    sk-1",
            " >-\n    sk-1",
            " ${KEY}",
        ] {
            assert_eq!(
                without_keys(&format!("  api_key:{value}\n  top_p: 1\n")),
                "  api_key: null\n  top_p: 1\n"
            );
        }
        assert_eq!(
            without_keys("{\"api_key\": sk-1, top_p: 1}"),
            "{\"api_key\": null, top_p: 1}"
        );
        assert_eq!(
            without_keys("OPENAI_API_KEY: &k !!str sk-1"),
            "OPENAI_API_KEY: &k !!str null"
        );
        assert_eq!(
            without_keys("  api_key:\n  top_p: 1\n"),
            "  api_key:\n  top_p: 1\n"
        );
    }
}
