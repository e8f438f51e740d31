//! The part of a file that has been downloaded so far. It outlives the process, so that a later one
//! can go on from its end.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result};

const LOCK_POLL: Duration = Duration::from_millis(200);

pub struct Partial {
    pub path: PathBuf,
    /// Locked, so that only one process adds to it.
    file: File,
    /// The bytes in the file.
    pub len: u64,
}

impl Partial {
    /// Opens the partial file of `target`, and waits while another process has it.
    pub async fn open(target: &Path, progress: &dyn Progress) -> Result<Self> {
        let name = target.file_name().unwrap_or_default().display();
        let path = target.with_file_name(format!(".partial-{name}"));
        loop {
            let opened = Self::try_open(&path).map_err(|error| Error::unwritable(&path, error))?;
            if let Some(partial) = opened {
                return Ok(partial);
            }
            progress.warn(&format!("waiting for another download of `{name}` to end"));
            tokio::time::sleep(LOCK_POLL).await;
        }
    }

    fn try_open(path: &Path) -> io::Result<Option<Self>> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let file = File::options().create(true).append(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            // Some network file systems have no locks. There, two downloads at once spoil the file,
            // which its hash shows.
            Err(TryLockError::Error(error)) => tracing::debug!(%error, "cannot lock a download"),
        }
        Ok(Some(Self {
            path: path.into(),
            len: file.metadata()?.len(),
            file,
        }))
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all(bytes);
        // A write that fails may have added some of the bytes.
        self.len = self.checked(self.file.metadata())?.len();
        self.checked(written)
    }

    pub fn clear(&mut self) -> Result<()> {
        self.checked(self.file.set_len(0))?;
        self.len = 0;
        Ok(())
    }

    /// Gives the whole file its real name.
    pub fn finish(self, target: &Path) -> Result<()> {
        self.checked(self.file.sync_all())?;
        self.checked(std::fs::rename(&self.path, target))
    }

    fn checked<T>(&self, result: io::Result<T>) -> Result<T> {
        result.map_err(|error| Error::unwritable(&self.path, error))
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        if self.len == 0 {
            // An empty file does no harm if it stays.
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
