//! The copy of a task's `files` that guests read.
//!
//! Guests never see the originals. So no link leads them elsewhere, no hidden file is among what
//! they see, and a change during a run does not reach them.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coevo_core::corpus::Corpus;
use coevo_core::scratch::ScratchFolder;
use coevo_core::{Error, Result};

#[derive(Clone)]
pub struct CorpusCopy {
    /// Its working folder holds the copy.
    pub scratch: Arc<ScratchFolder>,
    /// The relative path of each file or folder that the task lists.
    pub names: Vec<String>,
}

impl CorpusCopy {
    pub fn new(corpus: &Corpus) -> Result<Self> {
        let scratch = ScratchFolder::new("")?;
        corpus.copy_to(&scratch.work())?;
        Ok(Self {
            scratch: Arc::new(scratch),
            names: corpus.0.keys().cloned().collect(),
        })
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.work()
    }

    /// Links each of its parts into `work`, the working folder of a native guest.
    pub fn link_into(&self, work: &Path) -> Result<()> {
        for name in &self.names {
            let link = work.join(name);
            std::fs::create_dir_all(link.parent().unwrap_or(work))
                .and_then(|()| symlink(self.folder().join(name), &link))
                .map_err(|e| Error::unwritable(&link, e))?;
        }
        Ok(())
    }
}
