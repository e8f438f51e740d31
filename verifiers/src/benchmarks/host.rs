//! Programs that run on the host itself, to set a benchmark up. No candidate's text is ever run by them.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use coevo_core::{Error, Result, text};
use tempfile::TempDir;
use tokio::process::Command;

/// The real path of a program on `PATH`.
pub fn which(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    std::env::split_paths(&path)
        .map(|folder| folder.join(program))
        .find(|file| file.is_file())?
        .canonicalize()
        .ok()
}

/// What `command` prints. It must succeed.
pub async fn output(command: &mut Command) -> Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let failed = |cause: &str| {
        Error::outage(format!(
            "`{name}` failed: {}",
            text::cut(cause.trim(), 1_000)
        ))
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
        let made = temporary
            .canonicalize()
            .and_then(|real| TempDir::with_prefix_in("coevo-", real));
        made.map(|folder| Self(folder.keep()))
            .map_err(|e| Error::unwritable(&temporary, e))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    /// A guest can leave a tree that denies its owner, or is deep enough to overflow `remove_dir_all`.
    fn drop(&mut self) {
        let mut remover = std::process::Command::new("sh");
        remover
            .args(["-c", r#"chmod -R u+rwx "$0"; rm -rf "$0""#])
            .arg(&self.0);
        if let Ok(mut child) = remover
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
        {
            drop(std::thread::Builder::new().spawn(move || child.wait()));
        }
    }
}
