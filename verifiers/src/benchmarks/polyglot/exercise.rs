//! Reads an exercise's folder, as Exercism lays it out.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use coevo_core::harness::is_relative_path;
use coevo_core::{Error, Harness, Result};
use serde::{Deserialize, Serialize};

use super::language::Language;
use crate::read;

/// Each file's text, by its path in the exercise.
pub type Files = BTreeMap<String, String>;

const CONFIG: &str = ".meta/config.json";
const JAVA_SOURCES: &str = "src/main/java/";
const INSTRUCTION_PAGES: [&str; 3] = ["introduction", "instructions", "instructions.append"];
/// What a build leaves behind in a checkout.
const BUILD_FOLDERS: [&str; 3] = ["target/", "build/", "node_modules/"];

/// An exercise is at `LANGUAGE/exercises/practice/NAME` in the checkout.
const MAX_DEPTH: usize = 4;
const MAX_SOLUTION_FILES: usize = 100;
const MAX_CLASS_NAME_BYTES: usize = 199;

/// The names and the order of these fields enter each item's hash.
#[derive(Serialize, Deserialize)]
pub struct Exercise {
    pub name: String,
    pub language: Language,
    pub instructions: String,
    /// The files that the tests run among. Hidden ones are left out, and so is the reference
    /// solution, which is in `.meta`.
    pub tree: Harness,
    /// The paths of the files that the harness is shown and may change.
    solution: Vec<String>,
    /// The paths of the test files.
    pub tests: Vec<String>,
    /// The reference solution, as a harness would return it.
    pub reference: Files,
}

/// The part of `.meta/config.json` that says what each file is for.
#[derive(Deserialize)]
struct FileRoles {
    solution: Vec<String>,
    test: Vec<String>,
    example: Vec<String>,
}

/// The exercises at or below `folder`.
pub fn folders(folder: &Path) -> Result<Vec<PathBuf>> {
    let folder = folder
        .canonicalize()
        .map_err(|e| Error::unreadable(folder, e))?;
    folders_within(&folder, MAX_DEPTH)
}

fn folders_within(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    if folder.join(CONFIG).is_file() {
        return Ok(vec![folder.into()]);
    }
    let mut found = Vec::new();
    for name in read::listing(folder)? {
        let path = folder.join(name);
        if depth > 0 && path.is_dir() {
            found.extend(folders_within(&path, depth - 1)?);
        }
    }
    Ok(found)
}

impl Exercise {
    pub fn read(folder: &Path) -> Result<Self> {
        let roles = read_roles(folder)?;
        let language = roles.solution.iter().find_map(|path| Language::of(path));
        let language = language
            .ok_or_else(|| malformed("no solution file is in one of the six languages".into()))?;
        let tree = read_tree(folder)?;
        if roles.test.is_empty() || !roles.test.iter().all(|path| tree.files.contains_key(path)) {
            let cause = format!("the test files that `{CONFIG}` names are missing");
            return Err(malformed(cause));
        }
        let name = folder.file_name().unwrap_or_default();
        Ok(Self {
            name: name.to_string_lossy().into(),
            language,
            instructions: read_instructions(folder),
            tree,
            reference: read_reference(folder, language, &roles)?,
            solution: roles.solution,
            tests: roles.test,
        })
    }

    /// The files to complete, as the exercise has them.
    pub fn stubs(&self) -> Files {
        let mut stubs = Files::new();
        for path in &self.solution {
            let text = self.tree.files.get(path).cloned().unwrap_or_default();
            stubs.insert(path.clone(), text);
        }
        stubs
    }

    /// Puts a harness's `files` into the tree. Only stubs and new Java classes are taken, so the
    /// tests and the build files stay as they were.
    pub fn accept(&mut self, mut files: Files) {
        let is_java = self.language == Language::Java;
        files.retain(|path, _| self.solution.contains(path) || (is_java && is_java_class(path)));
        self.tree
            .files
            .extend(files.into_iter().take(MAX_SOLUTION_FILES));
    }
}

fn is_java_class(path: &str) -> bool {
    let name = path
        .strip_prefix(JAVA_SOURCES)
        .and_then(|file| file.strip_suffix(".java"));
    name.is_some_and(|name| {
        (1..=MAX_CLASS_NAME_BYTES).contains(&name.len())
            && name.chars().all(|c| c.is_ascii_alphanumeric())
    })
}

fn malformed(cause: String) -> Error {
    Error::input(cause).hint("use the benchmark's checkout as it was published")
}

fn read_text(folder: &Path, path: &str) -> Result<String> {
    fs::read_to_string(folder.join(path)).map_err(|e| Error::unreadable(Path::new(path), e))
}

fn read_roles(folder: &Path) -> Result<FileRoles> {
    #[derive(Deserialize)]
    struct Config {
        files: FileRoles,
    }
    let config: Config = serde_json::from_str(&read_text(folder, CONFIG)?)
        .map_err(|e| malformed(format!("`{CONFIG}`: {e}")))?;
    let roles = config.files;
    for path in [&roles.solution, &roles.test, &roles.example]
        .into_iter()
        .flatten()
    {
        if !is_relative_path(path) {
            let cause = format!("`{CONFIG}` names `{path}`, which is outside the exercise");
            return Err(malformed(cause));
        }
    }
    Ok(roles)
}

fn read_tree(folder: &Path) -> Result<Harness> {
    let mut tree = Harness::default();
    for path in read::tree(folder)? {
        if BUILD_FOLDERS.iter().any(|built| path.starts_with(built)) {
            continue;
        }
        let bytes =
            fs::read(folder.join(&path)).map_err(|e| Error::unreadable(Path::new(&path), e))?;
        tree.insert(path, bytes);
    }
    Ok(tree)
}

/// Joins those pages of the instructions that the exercise has.
fn read_instructions(folder: &Path) -> String {
    let page = |name| read_text(folder, &format!(".docs/{name}.md")).ok();
    let pages: Vec<_> = INSTRUCTION_PAGES.into_iter().filter_map(page).collect();
    pages.join("\n")
}

/// Each example file takes the place of the stub with its extension. In Java it keeps its name.
fn read_reference(folder: &Path, language: Language, roles: &FileRoles) -> Result<Files> {
    let mut reference = Files::new();
    for example in &roles.example {
        let text = read_text(folder, example)?;
        let extension = Path::new(example).extension();
        let has_extension = |stub: &&String| Path::new(stub).extension() == extension;
        if language == Language::Java {
            let name = example.rsplit('/').next().unwrap_or(example);
            reference.insert(format!("{JAVA_SOURCES}{name}"), text);
        } else if let Some(stub) = roles.solution.iter().find(has_extension) {
            reference.insert(stub.clone(), text);
        }
    }
    if let Ok(manifest) = read_text(folder, ".meta/Cargo-example.toml") {
        reference.insert("Cargo.toml".into(), manifest);
    }
    Ok(reference)
}
