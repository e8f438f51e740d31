//! Programs that run on the host itself to set a benchmark up, such as `git` and `cargo vendor`.
//!
//! Nothing that a model wrote is ever passed to them.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use coevo_core::scratch::ScratchFolder;
use coevo_core::{Error, Result, text};
use tokio::process::Command;
use tokio::runtime::Handle;

const ERROR_BYTES: usize = 1_000;

/// The canonical path of a program on `PATH`.
pub fn which(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())?
        .canonicalize()
        .ok()
}

/// Runs `command` and returns its standard output, trimmed. A failure is an outage.
pub async fn output(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let failed = |cause: &str| {
        let cause = text::cut(cause.trim(), ERROR_BYTES);
        Error::outage(format!("`{name}` failed: {cause}"))
    };
    let output = command
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output()
        .await
        .map_err(|e| failed(&e.to_string()))?;
    if !output.status.success() {
        return Err(failed(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// A new, empty folder. Once a guest has written there, the host only ever removes it.
pub struct Scratch {
    path: PathBuf,
    folder: Option<ScratchFolder>,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = ScratchFolder::new("")?;
        Ok(Self {
            path: folder.work(),
            folder: Some(folder),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    /// A clone or a build takes long to remove, which must not block the runtime.
    fn drop(&mut self) {
        let folder = self.folder.take();
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn_blocking(move || drop(folder));
        }
    }
}
