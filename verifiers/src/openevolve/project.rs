//! The files beside an evaluator, of which each evaluation gets its own copy.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use coevo_core::harness::is_relative_path;
use coevo_core::{Error, Harness, Result};
use regex::Regex;

use crate::read::listing;

const MAX_BYTES: u64 = 16 << 20;
const MAX_ENTRIES: u64 = 1_000;
/// Folders that tools leave beside a project.
const BY_PRODUCTS: [&str; 4] = ["__pycache__", "node_modules", "runs", "target"];
/// What marks a folder as a run of coevo or of OpenEvolve, or as a Python environment.
const LANDMARKS: [&str; 4] = [
    "run.db",
    "best/best_program_info.json",
    "pyvenv.cfg",
    "conda-meta",
];

pub struct Project {
    /// The entry point is the evaluator.
    pub files: Harness,
    /// The top-level files and folders for which there was no room, or that link out of the folder.
    pub left_out: Vec<String>,
}

impl Project {
    /// Reads `folder` without its hidden files, its by-products and the keys in its YAML and JSON files.
    pub fn read(folder: &Path, evaluator: &str) -> Result<Self> {
        let folder = &folder
            .canonicalize()
            .map_err(|e| Error::unreadable(folder, e))?;
        let mut names = listing(folder)?;
        // The room goes to code first, and then to the smallest files.
        names.sort_by_cached_key(|name| {
            let size = fs::metadata(folder.join(name))
                .map_or(0, |file| if file.is_dir() { u64::MAX } else { file.len() });
            (
                !evaluator.starts_with(name.as_str()),
                !name.ends_with(".py"),
                size,
            )
        });
        let (mut files, mut left_out) = (
            Harness {
                entry: evaluator.into(),
                ..Harness::default()
            },
            Vec::new(),
        );
        let mut room = (MAX_BYTES, MAX_ENTRIES);
        for name in names {
            let (mut paths, mut left) = (Vec::new(), room);
            if gather(folder, evaluator, name.clone(), &mut paths, &mut left).is_none() {
                left_out.push(name);
                continue;
            }
            room = left;
            for path in paths {
                let whole = folder.join(&path);
                files.insert(
                    path,
                    fs::read(&whole).map_err(|e| Error::unreadable(&whole, e))?,
                );
            }
        }
        if !files.files.contains_key(evaluator) {
            return Err(Error::input(format!(
                "there is no evaluator `{}`",
                folder.join(evaluator).display()
            ))
            .hint("name a Python file in UTF-8 that defines `evaluate(program_path)`"));
        }
        let yaml = files.files.iter_mut().filter(|(path, _)| {
            [".yaml", ".yml", ".json"]
                .iter()
                .any(|suffix| path.ends_with(suffix))
        });
        yaml.for_each(|(_, text)| *text = without_keys(text));
        Ok(Self { files, left_out })
    }
}

/// Lists the files at `name` and takes their bytes and number from `room`, or gives none if they
/// do not fit, cannot be listed or lie outside `folder`.
fn gather(
    folder: &Path,
    evaluator: &str,
    name: String,
    paths: &mut Vec<String>,
    room: &mut (u64, u64),
) -> Option<()> {
    let path = folder.join(&name);
    let Some(metadata) = fs::metadata(&path).ok().filter(|_| is_relative_path(&name)) else {
        return Some(());
    };
    if name != evaluator && path.is_symlink() && !path.canonicalize().ok()?.starts_with(folder) {
        return None;
    }
    let own_name = name.rsplit('/').next()?;
    if metadata.is_file() {
        *room = (room.0.checked_sub(metadata.len())?, room.1.checked_sub(1)?);
        paths.push(name);
    } else if metadata.is_dir()
        && !BY_PRODUCTS.contains(&own_name)
        && !own_name.starts_with("openevolve_output")
        && !LANDMARKS
            .iter()
            .any(|landmark| path.join(landmark).exists())
    {
        room.1 = room.1.checked_sub(1)?;
        for inner in listing(&path).ok()? {
            gather(folder, evaluator, format!("{name}/{inner}"), paths, room)?;
        }
    }
    Some(())
}

/// `yaml` with null for the value of each `api_key`, in comments too.
fn without_keys(yaml: &str) -> String {
    const VALUE: &str = r#"(?:[ \t]*[|>][-+]?)?(?:[ \t]*\r?\n[ \t]+[^\s:#]+[ \t]*\r?$|[ \t]*(?:"[^"]*"|'[^']*'|\$\{\w+\}|[^\s,}]+))"#;
    static KEY: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(&format!(
            r#"(?mi)(api_key["']?[ \t]*:(?:[ \t]+[&!]\S+)*){VALUE}"#
        ))
        .ok()
    });
    KEY.as_ref()
        .map(|key| key.replace_all(yaml, "$1 null").into())
        .unwrap_or_default()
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
