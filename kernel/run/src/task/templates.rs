//! The built-in templates, embedded from `harness-templates/`.

use std::path::PathBuf;

use coevo_core::{Error, Harness, Result};
use include_dir::{Dir, DirEntry, include_dir};

static TEMPLATES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../../harness-templates");

pub fn names() -> impl Iterator<Item = &'static str> {
    TEMPLATES.dirs().filter_map(|folder| folder.path().to_str())
}

/// The first sentence of the goal of the template `name`.
pub fn summary(name: &str) -> Option<String> {
    let settings: toml::Table = files(name)?.source().parse().ok()?;
    let words: Vec<_> = settings.get("goal")?.as_str()?.split_whitespace().collect();
    let goal = words.join(" ");
    Some(goal.split_inclusive(". ").next()?.trim_end().into())
}

/// The files of the template `name`.
pub fn files(name: &str) -> Option<Harness> {
    let root = TEMPLATES
        .dirs()
        .find(|folder| folder.path().as_os_str() == name)?;
    let mut files = Harness {
        entry: "task.toml".into(),
        ..Harness::default()
    };
    let mut entries: Vec<_> = root.entries().iter().collect();
    while let Some(entry) = entries.pop() {
        let path = entry.path().strip_prefix(name).ok()?.to_str()?;
        match entry {
            DirEntry::Dir(_) if path.ends_with("__pycache__") || path.ends_with("target") => {}
            DirEntry::Dir(folder) => entries.extend(folder.entries()),
            DirEntry::File(file) => files.insert(path.into(), file.contents().to_vec()),
        }
    }
    Some(files)
}

/// A folder in the cache that holds `files`.
pub(super) fn unpack(files: &Harness) -> Result<PathBuf> {
    let templates = crate::services::cache()?.join("templates");
    let folder = templates.join(&files.sha256()[..16]);
    if !folder.is_dir() {
        let draft =
            std::fs::create_dir_all(&templates).and_then(|()| tempfile::tempdir_in(&templates));
        let draft = draft.map_err(|e| crate::services::unwritable_cache(&templates, e))?;
        files.write(draft.path())?;
        // Another process may have put the same files there first.
        if let Err(e) = std::fs::rename(draft.path(), &folder)
            && !folder.is_dir()
        {
            return Err(Error::unwritable(&folder, e));
        }
    }
    Ok(folder)
}
