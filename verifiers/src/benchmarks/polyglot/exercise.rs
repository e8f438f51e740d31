//! An exercise's folder, as Exercism lays it out.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use coevo_core::harness::is_relative_path;
use coevo_core::{Error, Harness, Result};
use serde::{Deserialize, Serialize};

use super::language::Language;
use crate::read;

pub type Files = BTreeMap<String, String>;

const CONFIG: &str = ".meta/config.json";
const JAVA_SOURCES: &str = "src/main/java/";

#[derive(Serialize, Deserialize)]
pub struct Exercise {
    pub name: String,
    pub language: Language,
    pub instructions: String,
    /// Every file but `.meta` and `.docs`.
    pub tree: Harness,
    solution: Vec<String>,
    pub tests: Vec<String>,
    pub reference: Files,
}

/// The exercises at or below `folder`.
pub fn folders(folder: &Path) -> Result<Vec<PathBuf>> {
    fn below(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
        if folder.join(CONFIG).is_file() {
            return Ok(vec![folder.into()]);
        }
        let inner = read::listing(folder)?
            .into_iter()
            .map(|name| folder.join(name));
        let found = inner
            .filter(|path| depth > 0 && path.is_dir())
            .map(|path| below(&path, depth - 1));
        Ok(found.collect::<Result<Vec<_>>>()?.concat())
    }
    below(
        &folder
            .canonicalize()
            .map_err(|e| Error::unreadable(folder, e))?,
        4,
    )
}

impl Exercise {
    pub fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            files: Roles,
        }
        #[derive(Deserialize)]
        struct Roles {
            solution: Vec<String>,
            test: Vec<String>,
            example: Vec<String>,
        }
        let malformed = |cause: String| {
            Error::input(cause).hint("use the benchmark's checkout as it was published")
        };
        let text = |name: &str| {
            fs::read_to_string(folder.join(name)).map_err(|e| Error::unreadable(Path::new(name), e))
        };
        let config = serde_json::from_str::<Config>(&text(CONFIG)?)
            .map_err(|e| malformed(format!("`{CONFIG}`: {e}")))?;
        let Roles {
            solution,
            test: tests,
            example,
        } = config.files;
        let language = solution.iter().find_map(|path| Language::of(path));
        let language = language
            .ok_or_else(|| malformed("no solution file is in one of the six languages".into()))?;
        if let Some(path) = solution
            .iter()
            .chain(&tests)
            .chain(&example)
            .find(|path| !is_relative_path(path))
        {
            return Err(malformed(format!(
                "`{CONFIG}` names `{path}`, which is outside the exercise"
            )));
        }

        let mut tree = Harness::default();
        let built = |path: &String| {
            ["target/", "build/", "node_modules/"]
                .iter()
                .any(|start| path.starts_with(start))
        };
        for path in read::tree(folder)?.into_iter().filter(|path| !built(path)) {
            tree.insert(
                path.clone(),
                fs::read(folder.join(&path)).map_err(|e| Error::unreadable(Path::new(&path), e))?,
            );
        }
        if tests.is_empty() || !tests.iter().all(|path| tree.files.contains_key(path)) {
            return Err(malformed(format!(
                "the test files that `{CONFIG}` names are missing"
            )));
        }

        let mut reference = Files::new();
        for path in &example {
            let (name, extension) = (
                path.rsplit('/').next().unwrap_or(path),
                Path::new(path).extension(),
            );
            let target = match language {
                Language::Java => Some(format!("{JAVA_SOURCES}{name}")),
                _ => solution
                    .iter()
                    .find(|stub| Path::new(stub).extension() == extension)
                    .cloned(),
            };
            reference.extend(target.zip(Some(text(path)?)));
        }
        reference.extend(
            text(".meta/Cargo-example.toml")
                .ok()
                .map(|manifest| ("Cargo.toml".into(), manifest)),
        );

        let pages = ["introduction", "instructions", "instructions.append"]
            .map(|page| text(&format!(".docs/{page}.md")));
        let instructions = pages.into_iter().flatten().collect::<Vec<_>>().join("\n");
        let name = folder
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        Ok(Self {
            name,
            language,
            instructions,
            tree,
            solution,
            tests,
            reference,
        })
    }

    pub fn stubs(&self) -> Files {
        let stub = |path: &String| {
            (
                path.clone(),
                self.tree.files.get(path).cloned().unwrap_or_default(),
            )
        };
        self.solution.iter().map(stub).collect()
    }

    /// Takes the solution's files, and new Java classes. Tests and build files stay as they were.
    pub fn accept(&mut self, mut files: Files) {
        let is_class = |path: &str| {
            let class = path
                .strip_prefix(JAVA_SOURCES)
                .and_then(|name| name.strip_suffix(".java"));
            class.is_some_and(|class| {
                (1..200).contains(&class.len()) && class.chars().all(|c| c.is_ascii_alphanumeric())
            })
        };
        files.retain(|path, _| {
            self.solution.contains(path) || (self.language == Language::Java && is_class(path))
        });
        self.tree.files.extend(files.into_iter().take(100));
    }
}
