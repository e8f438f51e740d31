//! Finding a task's folder after it has moved together with its run.

use std::path::{Path, PathBuf};

use crate::task::Snapshot;

/// Where a run's folder was, and where it is.
pub(crate) struct Move<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
}

impl Move<'_> {
    /// Points `snapshot` to the folder that lies beside the run as its own one did, if that is gone.
    pub fn follow(&self, snapshot: &mut Snapshot) {
        if snapshot.template.is_some() || snapshot.folder.exists() {
            return;
        }
        if let Some(folder) = self
            .apply(&snapshot.folder)
            .filter(|folder| folder.is_dir())
        {
            let last = std::mem::replace(&mut snapshot.folder, folder);
            snapshot.first_folder.get_or_insert(last);
        }
    }

    /// Where `path` is, if it made the same move.
    fn apply(&self, path: &Path) -> Option<PathBuf> {
        let mut levels = self.from.ancestors().zip(self.to.ancestors());
        levels.find_map(|(from, to)| Some(to.join(path.strip_prefix(from).ok()?)))
    }
}
