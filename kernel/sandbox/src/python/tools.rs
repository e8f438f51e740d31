//! Runs the user's own programs, such as Python and its installer. These run outside any sandbox,
//! so they are never given a guest's code.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use coevo_core::text::cut;
use coevo_core::{Error, Result};

use crate::Settings;

/// The most bytes of a program's standard error that an error quotes.
const QUOTED_STDERR_BYTES: usize = 2000;

/// The interpreter as a name on the `PATH`, or as a path that holds in any working folder.
pub fn interpreter(settings: &Settings) -> PathBuf {
    match &settings.python {
        Some(path) if path.components().count() > 1 => {
            std::path::absolute(path).unwrap_or_else(|_| path.clone())
        }
        Some(name) => name.clone(),
        None => "python3".into(),
    }
}

/// Runs `command` to its end, and gives its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    tracing::debug!(program, "running a program on the host");
    let output = command.stdin(Stdio::null()).output();
    let output = output.map_err(|e| Error::outage(format!("cannot start `{program}`: {e}")))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(Error::outage(format!(
            "`{program}` failed ({}): {}",
            output.status,
            cut(complaint.trim(), QUOTED_STDERR_BYTES)
        )));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn has_uv() -> bool {
    output(Command::new("uv").arg("--version")).is_ok()
}

/// A command that installs wheels for `python` into `target`: uv if there is one, else pip.
/// No source distribution is taken, because building one runs its code.
pub fn installer(python: &Path, target: &Path) -> Command {
    let mut command;
    if has_uv() {
        command = Command::new("uv");
        command
            .args(["pip", "install", "--compile-bytecode", "--python"])
            .arg(python);
    } else {
        command = Command::new(python);
        command.args([
            "-m",
            "pip",
            "install",
            "--disable-pip-version-check",
            "--no-input",
        ]);
        command
            .env("PIP_USER", "0")
            .env("PIP_REQUIRE_VIRTUALENV", "0");
    }
    // Python looks for `pip` in the working folder first, and the user's may hold anything. So the
    // command runs in `target`.
    command
        .current_dir(target)
        .args(["--quiet", "--only-binary", ":all:", "--target"])
        .arg(target);
    command
}
