//! Finding the program of `search.command.run`, and giving it a sandbox that can read it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use coevo_core::dispatch::Kernel;
use coevo_core::service::sandbox::Backend;
use coevo_core::{Error, Result};
use coevo_sandbox::{Sandboxes, find_program, host_path};
use coevo_search::{CodingAgent, Proposer};

use crate::services::{self, Services, Wiring};
use crate::task::keep_answers_out_of_readable;
use crate::{Context, Task};

/// The most bytes of a script's first line that the system reads.
const SHEBANG_BYTES: u64 = 256;

/// A program of the user's, and what it needs to run.
pub(crate) struct Installation {
    /// Its real path, behind any link.
    program: PathBuf,
    /// The folder of its interpreter, if it is a script that looks for one on the `PATH`.
    path: Vec<PathBuf>,
    readable: Vec<PathBuf>,
}

impl Installation {
    pub fn find(task: &Task) -> Result<Self> {
        let settings = &task.file.search.command;
        let folder = &task.snapshot.folder;
        let name = settings.run.first().map_or("", String::as_str);
        let found = if name.contains('/') {
            Some(folder.join(name))
        } else {
            find_program(name, host_path())
        };
        let Some(program) = found.and_then(|path| path.canonicalize().ok()) else {
            let cause = format!("there is no program `{name}`, which `search.command.run` names");
            return Err(Error::input(cause).hint(
                "install it, or give its path; write each word as a string of its own, as in \
                 `run = [\"codex\", \"exec\"]`",
            ));
        };
        let mut path = Vec::new();
        let mut readable = vec![packages_around(&program).into()];
        // A sandbox has a Python of its own, and the user's may be a shim that works only outside.
        if let Some(name) = interpreter_name(&program).filter(|name| !name.starts_with("python"))
            && let Some(found) = find_program(&name, host_path())
            && let Ok(interpreter) = found.canonicalize()
        {
            path.extend(interpreter.parent().map(Path::to_path_buf));
            readable.push(interpreter);
        }
        readable.extend(settings.readable.iter().map(|path| folder.join(path)));
        for path in &readable {
            keep_answers_out_of_readable(path, task)?;
        }
        Ok(Self {
            program,
            path,
            readable,
        })
    }

    pub fn describe(&self) -> String {
        format!("its program is at {}", self.program.display())
    }
}

/// The outermost `node_modules` that holds `program`, where its other parts are, or else `program`.
fn packages_around(program: &Path) -> &Path {
    let is_packages = |path: &&Path| path.file_name() == Some(OsStr::new("node_modules"));
    let outermost = program.ancestors().filter(is_packages).last();
    outermost.unwrap_or(program)
}

/// `NAME`, if `program` starts with `#!/usr/bin/env NAME`.
fn interpreter_name(program: &Path) -> Option<String> {
    let mut start = Vec::new();
    let file = File::open(program).ok()?;
    file.take(SHEBANG_BYTES).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(&start);
    let words = start.lines().next()?.strip_prefix("#!/usr/bin/env ")?;
    let name = words.split_whitespace().find(|word| !word.starts_with('-'));
    name.map(Into::into)
}

/// The task's coding agent, if its proposer is one.
///
/// All that it can read may reach the policy. So its sandbox is another than the harnesses', and
/// has neither the task's `files` nor `sandbox.readable`.
pub(crate) fn connect(
    task: &Task,
    wiring: &Wiring<'_>,
    services: &Services,
    context: &Context,
) -> Result<Option<CodingAgent>> {
    if task.file.search.proposer != Proposer::Command {
        return Ok(None);
    }
    let found = Installation::find(task)?;
    let of_task = wiring.sandbox_settings();
    let settings = coevo_sandbox::Settings {
        kind: Backend::Native,
        python: of_task.python,
        runner: of_task.runner,
        isolation: of_task.isolation,
        readable: found.readable,
        has_loopback: true,
        ..Default::default()
    };
    let workers = context.machine.workers.into();
    let progress = context.progress.clone();
    let kernel = Kernel {
        sandbox: Sandboxes::new(settings, services::cache()?, workers, progress)?,
        ..services.kernel.clone()
    };
    Ok(Some(CodingAgent {
        kernel,
        program: found.program,
        path: found.path,
    }))
}
