//! Programs that run on the host itself, to set a benchmark up. No candidate's text is ever run by them.

use std::path::PathBuf;
use std::process::Stdio;

use coevo_core::{Error, Result, text};
use tempfile::TempDir;
use tokio::process::Command;

/// The real path of a program on `PATH`.
pub fn which(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path).map(|folder| folder.join(program)).find(|file| file.is_file())?.canonicalize().ok()
}

/// What `command` prints. It must succeed.
pub async fn output(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let failed = |cause: &str| Error::outage(format!("`{name}` failed: {}", text::cut(cause.trim(), 1_000)));
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await.map_err(|e| failed(&e.to_string()))?;
    if !output.status.success() {
        return Err(failed(&String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// A new, empty folder. Once a guest has written there, the host only ever removes it.
pub fn scratch() -> Result<TempDir> {
    let temporary = std::env::temp_dir();
    let made = temporary.canonicalize().and_then(|real| TempDir::with_prefix_in("coevo-", real));
    made.map_err(|e| Error::unwritable(&temporary, e))
}
