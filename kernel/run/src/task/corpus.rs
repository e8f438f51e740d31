//! `files`: the path at which guests find each file or folder that a task lists.

use std::path::{Component, Path, PathBuf};

use coevo_core::corpus::Corpus;
use coevo_core::harness::is_tree;
use coevo_core::{Error, Result};

/// In a listed path, this is where the part that guests see begins.
const START_OF_NAME: &str = "/./";

/// The `relative` path from the root, in a form that keeps its name for guests.
pub(super) fn anchored(relative: &str) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    format!("{}{START_OF_NAME}{relative}", here.display())
}

/// The absolute `path` in a form that gives it this `name` for guests, where it ends in that.
pub(super) fn named(path: &Path, name: &str) -> String {
    let path: PathBuf = path.components().collect();
    let path = path.to_string_lossy();
    match path.strip_suffix(&format!("/{name}")) {
        Some(start) => format!("{start}{START_OF_NAME}{name}"),
        None => path.into(),
    }
}

/// Points `corpus`, which was located from the `old` list, to the `new` places of the same files.
pub(super) fn follow_move(corpus: &mut Corpus, old: &[PathBuf], new: &[PathBuf]) -> Result<()> {
    if old.len() != new.len() {
        let cause = format!(
            "`files` lists {} paths, and the run had {}",
            new.len(),
            old.len()
        );
        return Err(Error::input(cause).hint("list the new place of each, in the same order"));
    }
    for path in corpus.0.values_mut() {
        if let Some(index) = old.iter().position(|it| it == path) {
            *path = new[index].clone();
        }
    }
    Ok(())
}

/// The corpus of the `listed` paths, which start from `folder`. The task's harness is at `harness`.
pub(super) fn locate(listed: &[PathBuf], folder: &Path, harness: &Path) -> Result<Corpus> {
    let mut corpus = Corpus::default();
    for written in listed {
        let real_path = folder.join(written).canonicalize();
        let real_path = real_path.map_err(|e| Error::unreadable(written, e).context("`files`"))?;
        let name = guest_path(written, &real_path, harness);
        let name = name.to_string_lossy().into_owned();
        let is_new = corpus.0.insert(name, written.clone()).is_none();
        if !is_new || !is_tree(corpus.0.keys()) {
            let cause = format!("`{}` in `files` has no place of its own", written.display());
            return Err(Error::input(cause).hint(
                "list files and folders with different names, of which none holds another or the \
                 harness",
            ));
        }
    }
    Ok(corpus)
}

/// What is in the harness's folder keeps its place there, and what is in the task's keeps its path.
/// Anything else has only its last name.
fn guest_path(written: &Path, real_path: &Path, harness: &Path) -> PathBuf {
    if let Ok(harness) = harness.canonicalize()
        && let Ok(inside) = real_path.strip_prefix(harness)
    {
        return inside.into();
    }
    let text = written.to_string_lossy();
    let name = text.rsplit_once(START_OF_NAME);
    let written = name.map_or(written, |(_, name)| Path::new(name));
    let parts = || written.components().filter(|it| *it != Component::CurDir);
    if parts().all(|part| matches!(part, Component::Normal(_))) {
        return parts().collect();
    }
    let last_name = written.file_name().or(real_path.file_name());
    last_name.unwrap_or_default().into()
}
