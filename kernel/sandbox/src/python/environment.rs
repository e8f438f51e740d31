//! What a native Python guest runs on: the user's interpreter, the task's packages, and the runner
//! as bytecode.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use coevo_core::{Error, Result, hash};
use serde::{Deserialize, Serialize};

use super::{COMMON, NATIVE, tools, write_sources};
use crate::Settings;
use crate::cache::{self, Cache};

const OLDEST_VERSION: [u32; 2] = [3, 9];
/// The parts of an installation that a guest may read. The whole prefix is not given, because it
/// may be a home or a project folder.
const PREFIX_PARTS: [&str; 6] = ["bin", "lib", "lib64", "pyvenv.cfg", "Python", "Resources"];
const ARCHIVE_SUFFIXES: [&str; 6] = [".gz", ".zip", ".tar", ".bz2", ".xz", ".tgz"];

/// What `probe.py` prints.
#[derive(Serialize, Deserialize)]
struct Interpreter {
    version: [u32; 3],
    executable: PathBuf,
    prefixes: Vec<PathBuf>,
    scripts: PathBuf,
    packages: Vec<PathBuf>,
}

pub struct Environment {
    pub version: String,
    /// The interpreter itself, behind any shim or virtual environment.
    pub executable: PathBuf,
    /// The folder of the `coevo` and `coevo_runner` packages.
    pub runner: PathBuf,
    /// Folders to import from.
    pub packages: Vec<PathBuf>,
    /// Folders for the `PATH`.
    pub programs: Vec<PathBuf>,
    /// Everything that a guest must be able to read to use all this.
    pub readable: Vec<PathBuf>,
    /// The packages that were installed for `sandbox.packages`, as `name-version`.
    pub installed: Vec<String>,
}

impl Interpreter {
    fn find(settings: &Settings) -> Result<Self> {
        let remedy = "install Python 3.9 or later, or name it in `sandbox.python`";
        let python = tools::interpreter(settings);
        let unusable =
            |why: String| Error::input(format!("native guests have no Python: {why}")).hint(remedy);
        let printed =
            tools::output(Command::new(&python).args(["-E", "-c", include_str!("probe.py")]));
        let printed = printed.map_err(|e| unusable(e.cause))?;
        let found: Self = serde_json::from_str(printed.lines().last().unwrap_or_default())
            .map_err(|_| {
                unusable(format!(
                    "`{}` is not a Python interpreter",
                    python.display()
                ))
            })?;
        if found.version[..2] < OLDEST_VERSION[..] {
            return Err(unusable(format!(
                "`{}` is version {}",
                python.display(),
                found.release()
            )));
        }
        Ok(found)
    }

    fn release(&self) -> String {
        self.version.map(|part| part.to_string()).join(".")
    }
}

impl Environment {
    /// The version of the interpreter, without building anything.
    pub fn check(settings: &Settings) -> Result<String> {
        let found = Interpreter::find(settings)?;
        let path = found.executable.display();
        Ok(format!("Python {}, at {path}", found.release()))
    }

    /// Finds the interpreter, and builds whatever the cache lacks.
    pub fn obtain(settings: &Settings, cache: &Cache) -> Result<Self> {
        let found = Interpreter::find(settings)?;
        let identity = (&found.executable, found.version);
        let runner = format!("native-{:.16}", hash::of(&(identity, COMMON, NATIVE)));
        let runner = cache.folder(&runner, |draft| precompile(&found.executable, draft))?;
        let mut python = Self {
            version: found.release(),
            executable: found.executable.clone(),
            packages: Vec::new(),
            programs: vec![runner.join("bin")],
            readable: vec![runner.clone(), found.executable.clone()],
            installed: Vec::new(),
            runner,
        };
        if !settings.packages.is_empty() {
            let name = format!("packages-{:.16}", hash::of(&(identity, &settings.packages)));
            let folder = cache.folder(&name, |draft| install(settings, cache, draft))?;
            python.installed = distributions(&folder);
            python.programs.push(folder.join("bin"));
            python.packages.push(folder);
        }
        // A task that lists its packages gets those alone, unless it names its interpreter too.
        if settings.packages.is_empty() || settings.python.is_some() {
            python.packages.extend(found.packages);
            python.programs.push(found.scripts);
        }
        python.readable.extend_from_slice(&python.packages);
        for prefix in &found.prefixes {
            python
                .readable
                .extend(PREFIX_PARTS.map(|part| prefix.join(part)));
        }
        python.readable.retain(|path| path.exists());
        tracing::info!(
            version = python.version,
            executable = %python.executable.display(),
            "native Python is ready"
        );
        Ok(python)
    }
}

/// Writes the runner with its bytecode, and a `bin` folder in which `python` is this interpreter.
/// Guests cannot write bytecode, so without this each would compile the runner again.
fn precompile(python: &Path, draft: &Path) -> Result<()> {
    write_sources(draft, NATIVE)?;
    let compile = [
        "-I",
        "-m",
        "compileall",
        "-q",
        "--invalidation-mode",
        "unchecked-hash",
    ];
    tools::output(Command::new(python).args(compile).arg(draft))?;
    let bin = draft.join("bin");
    fs::create_dir(&bin).map_err(|e| Error::unwritable(&bin, e))?;
    for name in ["python", "python3"] {
        symlink(python, bin.join(name)).map_err(|e| Error::unwritable(&bin, e))?;
    }
    Ok(())
}

/// Whether `package` is only a name, with an optional version. A path, an address or an option
/// would get round the rule that only wheels are installed.
fn is_plain_requirement(package: &str) -> bool {
    package.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !package.contains(['@', '/', '\\', ':', '\n', '\r'])
        && !package.contains("--")
        && !ARCHIVE_SUFFIXES
            .iter()
            .any(|suffix| package.contains(suffix))
}

/// Installs `sandbox.packages` into `draft`.
fn install(settings: &Settings, cache: &Cache, draft: &Path) -> Result<()> {
    for package in &settings.packages {
        if !is_plain_requirement(package) {
            let cause = format!("`{package}` in `sandbox.packages` is not a package's name");
            return Err(Error::input(cause).hint(
                "write a name with an optional version, such as `numpy>=2`; install anything else \
                 yourself, and set `sandbox.python`",
            ));
        }
    }
    let list = settings.packages.join(", ");
    let notice = format!("Installing {list} for native guests. This happens once.");
    cache.progress.say(&notice);
    let requirements = settings.packages.join("\n");
    cache::write(&draft.join("requirements.txt"), requirements)?;
    let mut installer = tools::installer(&tools::interpreter(settings), draft);
    tools::output(installer.args(["-r", "requirements.txt"])).map_err(|e| {
        e.context(format!("cannot install {list}")).hint(
            "check the names in `sandbox.packages` and the network; for a package that has no \
             wheel, install it yourself and set `sandbox.python`",
        )
    })?;
    Ok(())
}

/// The packages in `folder`, as `name-version`.
fn distributions(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if let Some(file) = entry.file_name().to_str()
            && let Some(name) = file.strip_suffix(".dist-info")
        {
            names.push(name.to_owned());
        }
    }
    names.sort();
    names
}
