//! Works out the links that put each thing which an evaluator may read at its usual place.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use coevo_core::{Error, Result};
use coevo_verifiers::{Places, Project};

/// The places of `project`, which was read from `folder`. `readable` are whole paths.
pub fn of(
    project: &Project,
    folder: &Path,
    readable: &[PathBuf],
    modules: BTreeMap<String, PathBuf>,
) -> Result<Places> {
    let launch = real_path(Path::new("."))?;
    let folder = real_path(folder)?;
    let copied = top_names(project);
    let mut links = BTreeMap::new();
    for path in linkable(readable, &folder, &launch) {
        let is_copied = copied.iter().any(|name| path == folder.join(name));
        // A setting can hold only text.
        if !is_copied && path.to_str().is_some() {
            links.insert(path.clone(), path);
        }
    }
    // An evaluator may also name its own files as if it had been launched beside them.
    let left_out = project.left_out.iter().filter_map(|path| top_name(path));
    for name in copied.iter().copied().chain(left_out) {
        let place = launch.join(name);
        if !launch.starts_with(&folder) && place.symlink_metadata().is_err() {
            links.extend(pathdiff::diff_paths(folder.join(name), &launch).map(|it| (place, it)));
        }
    }
    let home = std::env::home_dir().and_then(|home| home.canonicalize().ok());
    Ok(Places {
        home: home.filter(|home| readable.iter().any(|path| path.starts_with(home))),
        executables: project.executables.clone(),
        folder,
        launch,
        links,
        modules,
    })
}

fn top_name(path: &str) -> Option<&OsStr> {
    Path::new(path).iter().next()
}

/// The names at the top of the project's copy.
fn top_names(project: &Project) -> BTreeSet<&OsStr> {
    let paths = project
        .files
        .files
        .keys()
        .chain(project.files.binaries.keys());
    paths.filter_map(|path| top_name(path)).collect()
}

/// The paths to link, so that all that is `readable` is in its place. The folders that lead to
/// `folder` and `launch` are real ones in the sandbox, so their entries are linked one by one.
fn linkable(readable: &[PathBuf], folder: &Path, launch: &Path) -> Vec<PathBuf> {
    let real_folders: BTreeSet<_> = folder.ancestors().chain(launch.ancestors()).collect();
    let mut paths = readable.to_vec();
    for real_folder in &real_folders {
        if readable.iter().any(|root| real_folder.starts_with(root)) {
            let entries = fs::read_dir(real_folder).into_iter().flatten().flatten();
            paths.extend(entries.map(|entry| entry.path()));
        }
    }
    paths.retain(|path| !real_folders.contains(&**path));
    paths
}

/// The paths at which a guest must have `path`: its real one, and that of the link, if it is one.
pub fn real_and_link(path: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = vec![real_path(path)?];
    if let Some(name) = path.file_name() {
        paths.push(real_path(&path.with_file_name("."))?.join(name));
    }
    paths.dedup();
    Ok(paths)
}

fn real_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().map_err(|e| Error::unreadable(path, e))
}
