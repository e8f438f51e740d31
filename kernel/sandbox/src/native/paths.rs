//! Finding programs, and building the search paths that a native guest is given.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use super::os;
use crate::python::environment::Environment;

/// Where `program` is in one of `folders`.
pub fn find_program(program: &str, folders: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    folders
        .into_iter()
        .map(|folder| folder.join(program))
        .find(|path| path.is_absolute() && path.is_file())
}

/// The folders of the user's own `PATH`.
pub fn host_path() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

/// A guest's `PATH`: `first`, then the programs of its Python, then the system's.
pub fn guest_path(first: Option<&String>, python: Option<&Environment>) -> OsString {
    let mut folders = Vec::new();
    if let Some(python) = python {
        folders.extend(python.programs.iter().cloned());
    }
    folders.extend(os::PATH.iter().map(PathBuf::from));
    search_list(first, &folders)
}

/// The value of a variable such as `PATH`: `first`, and then `folders`.
pub fn search_list(first: Option<&String>, folders: &[PathBuf]) -> OsString {
    let mut parts = Vec::new();
    parts.extend(first.map(|first| Path::new(first).as_os_str()));
    parts.extend(folders.iter().map(|folder| folder.as_os_str()));
    parts.join(":".as_ref())
}

/// `path` from the root and with no `..`, so that it can be compared with other mounts.
pub fn absolute(path: PathBuf) -> PathBuf {
    let climbs = path.components().any(|part| part == Component::ParentDir);
    let absolute = if climbs {
        path.canonicalize()
    } else {
        std::path::absolute(&path)
    };
    absolute.unwrap_or(path)
}
