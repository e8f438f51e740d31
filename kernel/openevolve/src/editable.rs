//! Finds the packages of a project that are installed editable, or that are on `PYTHONPATH`.
//!
//! A sandbox has only Python's own folders. Of the rest, the evaluator is given just the packages
//! that its code imports, and not the checkouts around them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use coevo_journal::Store;
use walkdir::WalkDir;

use crate::inspection::imported_packages;

/// The most files of one package that are read for the packages that it imports in turn.
const MAX_FILES: usize = 2_000;
const HARMLESS_HIDDEN: [&str; 3] = [".DS_Store", ".gitignore", ".gitkeep"];

/// The file or folder of each such package among `names`, and among those that these import.
pub fn find(python: &Path, mut names: BTreeSet<String>) -> BTreeMap<String, PathBuf> {
    let mut asked = BTreeSet::new();
    let mut found = BTreeMap::new();
    while !names.is_empty() {
        let located = locate(python, &names);
        asked.append(&mut names);
        for path in located.values() {
            names.extend(imports_below(path).difference(&asked).cloned());
        }
        found.extend(located);
    }
    found
}

/// The fewest paths that cover the package at `path`, but not its hidden files, any run's folder,
/// or the `withheld` paths.
pub fn readable_parts(path: &Path, withheld: &[PathBuf]) -> Vec<PathBuf> {
    let is_private = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_hidden = name.starts_with('.') && !HARMLESS_HIDDEN.contains(&&*name);
        is_hidden || withheld.iter().any(|it| it == path) || Store::exists(path)
    };
    let mut below = WalkDir::new(path).min_depth(1).into_iter().flatten();
    if !below.any(|entry| is_private(entry.path())) {
        return vec![path.into()];
    }
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    // A link could lead anywhere.
    let entries = entries
        .map(|entry| entry.path())
        .filter(|inner| !is_private(inner) && !inner.is_symlink());
    entries
        .flat_map(|inner| readable_parts(&inner, withheld))
        .collect()
}

/// It gives nothing if `python` does not work, which the sandbox then reports.
fn locate(python: &Path, names: &BTreeSet<String>) -> BTreeMap<String, PathBuf> {
    let mut command = Command::new(python);
    command
        .args(["-c", include_str!("editable.py")])
        .args(names);
    let printed = command
        .stdin(Stdio::null())
        .output()
        .map(|output| output.stdout);
    let printed = String::from_utf8_lossy(&printed.unwrap_or_default()).into_owned();
    serde_json::from_str(printed.lines().last().unwrap_or_default()).unwrap_or_default()
}

fn imports_below(path: &Path) -> BTreeSet<String> {
    let files = WalkDir::new(path).into_iter().flatten().take(MAX_FILES);
    let mut names = BTreeSet::new();
    for file in files.filter(|file| file.path().extension() == Some("py".as_ref())) {
        let source = fs::read(file.path()).unwrap_or_default();
        names.extend(imported_packages(&String::from_utf8_lossy(&source)));
    }
    names
}
