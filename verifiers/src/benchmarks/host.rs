//! Programs that run on the host itself to set a benchmark up, such as `git` and `cargo vendor`.
//!
//! Nothing that a model wrote is ever passed to them.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use coevo_core::{Error, Result, text};
use tempfile::TempDir;
use tokio::process::Command;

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
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Result<Self> {
        let temporary = std::env::temp_dir();
        let folder = temporary
            .canonicalize()
            .and_then(|real| TempDir::with_prefix_in("coevo-", real))
            .map_err(|e| Error::unwritable(&temporary, e))?;
        Ok(Self(folder.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    /// `rm` does the work, because a guest can leave a tree that its owner may not enter, or one so
    /// deep that `remove_dir_all` overflows the stack.
    fn drop(&mut self) {
        let remover = std::process::Command::new("sh")
            .args(["-c", r#"chmod -R u+rwx "$0"; rm -rf "$0""#])
            .arg(&self.0)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        if let Ok(mut child) = remover {
            // A thread of its own waits for it, so that this one does not block.
            let _ = std::thread::Builder::new().spawn(move || child.wait());
        }
    }
}
