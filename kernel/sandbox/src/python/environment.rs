//! What a native guest runs on: the user's interpreter, the task's packages, and the runner as bytecode.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use coevo_core::{Error, Result, hash};
use serde::{Deserialize, Serialize};

use super::{COMMON, NATIVE, tools, write_sources};
use crate::Settings;
use crate::cache::{self, Cache};

const OLDEST: [u32; 2] = [3, 9];
/// The parts of an installation that Python needs. Its prefix may be a home or a project folder.
const PARTS: [&str; 6] = ["bin", "lib", "lib64", "pyvenv.cfg", "Python", "Resources"];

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
    pub readable: Vec<PathBuf>,
    /// What `sandbox.packages` came to, as `name-version`.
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
        if found.version[..2] < OLDEST[..] {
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
        Interpreter::find(settings).map(|found| {
            format!(
                "Python {}, at {}",
                found.release(),
                found.executable.display()
            )
        })
    }

    pub fn obtain(settings: &Settings, cache: &Cache) -> Result<Self> {
        let found = Interpreter::find(settings)?;
        let identity = (&found.executable, found.version);
        let runner = format!("native-{:.16}", hash::of(&(identity, COMMON, NATIVE)));
        let runner = cache.folder(&runner, |draft| precompile(&found.executable, draft))?;

        let (mut packages, mut programs, mut installed) =
            (Vec::new(), vec![runner.join("bin")], Vec::new());
        if !settings.packages.is_empty() {
            let name = format!("packages-{:.16}", hash::of(&(identity, &settings.packages)));
            let folder = cache.folder(&name, |draft| install(settings, cache, draft))?;
            installed = distributions(&folder);
            programs.push(folder.join("bin"));
            packages.push(folder);
        }
        let mut readable = [
            packages.clone(),
            vec![runner.clone(), found.executable.clone()],
        ]
        .concat();
        // A task that lists its packages gets those alone, unless it names its interpreter too.
        if settings.packages.is_empty() || settings.python.is_some() {
            packages.extend(found.packages.iter().cloned());
            programs.push(found.scripts.clone());
            readable.extend(found.packages.iter().cloned());
        }
        readable.extend(
            found
                .prefixes
                .iter()
                .flat_map(|prefix| PARTS.map(|part| prefix.join(part))),
        );
        readable.retain(|path| path.exists());
        Ok(Self {
            version: found.release(),
            executable: found.executable,
            runner,
            packages,
            programs,
            readable,
            installed,
        })
    }
}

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
    fs::create_dir(&bin)
        .and_then(|()| {
            ["python", "python3"]
                .iter()
                .try_for_each(|name| symlink(python, bin.join(name)))
        })
        .map_err(|e| Error::unwritable(&bin, e))
}

fn install(settings: &Settings, cache: &Cache, draft: &Path) -> Result<()> {
    // A path, an address or an option would get round the rule that only wheels are installed.
    let is_plain = |package: &&String| {
        package.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !package.contains(['@', '/', '\\', ':', '\n', '\r'])
            && !package.contains("--")
            && ![".gz", ".zip", ".tar", ".bz2", ".xz", ".tgz"]
                .iter()
                .any(|archive| package.contains(archive))
    };
    if let Some(package) = settings.packages.iter().find(|package| !is_plain(package)) {
        return Err(Error::input(format!("`{package}` in `sandbox.packages` is not a package's name"))
            .hint("write a name with an optional version, such as `numpy>=2`; install anything else yourself, and set `sandbox.python`"));
    }
    let list = settings.packages.join(", ");
    cache.progress.say(&format!(
        "Installing {list} for native guests. This happens once."
    ));
    cache::write(
        &draft.join("requirements.txt"),
        settings.packages.join("\n"),
    )?;
    let installed = tools::output(
        tools::installer(&tools::interpreter(settings), draft).args(["-r", "requirements.txt"]),
    );
    installed.map(drop).map_err(|e| {
        e.context(format!("cannot install {list}")).hint(
            "check the names in `sandbox.packages` and the network; for a package that has no wheel, install it \
             yourself and set `sandbox.python`",
        )
    })
}

fn distributions(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name());
    let mut names: Vec<_> = names
        .filter_map(|name| Some(name.to_str()?.strip_suffix(".dist-info")?.to_owned()))
        .collect();
    names.sort();
    names
}
