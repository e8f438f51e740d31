//! CPython as a component: built once by componentize-py, or named by `sandbox.runner`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use coevo_core::{Error, Result, abi, hash};

use super::{COMMON, WASM, tools, write_sources};
use crate::Settings;
use crate::cache::{self, Cache};

/// The pinned release, with the hash of its wheel for Linux and macOS on x86-64 and Arm.
const REQUIREMENTS: &str = include_str!("componentize-py.txt");

/// The version of CPython in that release.
pub const WASM_PYTHON_VERSION: &str = "3.14";
/// The commonly used modules of the standard library that the runner cannot import.
pub const WASM_MISSING_MODULES: [&str; 7] =
    ["bz2", "ctypes", "fcntl", "lzma", "mmap", "resource", "ssl"];

const BUILD_REMEDY: &str = "this needs Python 3.9 or later, pip or uv, and a network; or set \
    `sandbox.runner` to a ready runner";

/// The file of the component.
pub struct Runner {
    pub path: PathBuf,
    pub sha256: String,
}

/// Names the sources that this release builds its runner from.
fn name() -> String {
    format!(
        "runner-{:.16}",
        hash::of(&(REQUIREMENTS, abi::WIT, COMMON, WASM))
    )
}

/// An empty custom section that is appended to the runner and bears its name. It tells a runner of
/// this release from one of another.
fn stamp() -> Vec<u8> {
    const CUSTOM_SECTION: u8 = 0;
    let name = name();
    let name_bytes = name.len() as u8;
    let section_bytes = name_bytes + 1;
    let mut section = vec![CUSTOM_SECTION, section_bytes, name_bytes];
    section.extend(name.bytes());
    section
}

impl Runner {
    /// The runner, unless it has yet to be built.
    pub fn find(settings: &Settings, cache: &Cache) -> Result<Option<Self>> {
        match &settings.runner {
            Some(path) => Self::named(path).map(Some),
            None => cache.get(&name()).as_deref().map(Self::cached).transpose(),
        }
    }

    /// The runner, which may take a minute to build.
    pub fn obtain(settings: &Settings, cache: &Cache) -> Result<Self> {
        if let Some(runner) = Self::find(settings, cache)? {
            return Ok(runner);
        }
        let python = tools::interpreter(settings);
        let folder = cache.folder(&name(), |draft| build(&python, cache, draft))?;
        Self::cached(&folder)
    }

    /// The runner that `sandbox.runner` names.
    fn named(path: &Path) -> Result<Self> {
        let bytes =
            fs::read(path).map_err(|e| Error::unreadable(path, e).context("`sandbox.runner`"))?;
        if !bytes.ends_with(&stamp()) {
            let cause = format!(
                "`{}` is not the Python runner of this release",
                path.display()
            );
            return Err(Error::input(cause).hint(
                "copy the file that `coevo doctor` names on a machine with this release and a \
                 network",
            ));
        }
        Ok(Self {
            path: path.into(),
            sha256: hash::sha256(bytes),
        })
    }

    fn cached(folder: &Path) -> Result<Self> {
        let sha256 =
            fs::read_to_string(folder.join("sha256")).map_err(|e| cache::damaged(folder, e))?;
        Ok(Self {
            path: folder.join("runner.wasm"),
            sha256,
        })
    }
}

/// The folder of componentize-py, which is installed if the cache lacks it.
fn componentize_py(python: &Path, cache: &Cache) -> Result<PathBuf> {
    let name = format!("componentize-py-{:.16}", hash::sha256(REQUIREMENTS));
    cache.folder(&name, |draft| {
        cache::write(&draft.join("requirements.txt"), REQUIREMENTS)?;
        let pinned = ["--no-deps", "--require-hashes", "-r", "requirements.txt"];
        tools::output(tools::installer(python, draft).args(pinned)).map_err(|e| {
            e.context("cannot install componentize-py")
                .hint(BUILD_REMEDY)
        })?;
        Ok(())
    })
}

/// Writes `runner.wasm` and its hash into `draft`.
fn build(python: &Path, cache: &Cache, draft: &Path) -> Result<()> {
    cache
        .progress
        .say("Building the Python runner. This happens once and takes about a minute.");
    let tool = componentize_py(python, cache)?;

    let sources = draft.join("sources");
    write_sources(&sources, WASM)?;
    cache::write(&sources.join("host.wit"), abi::WIT)?;
    let mut command = Command::new(python);
    command
        .current_dir(&sources)
        .env("PYTHONPATH", tool)
        .env_remove("VIRTUAL_ENV")
        .env_remove("RUST_BACKTRACE");
    command.args([
        "-c",
        "import componentize_py; componentize_py.script()",
        "-d",
        "host.wit",
        "-w",
        "harness",
    ]);
    command.args(["componentize", "coevo_runner.wasm", "-o", "../runner.wasm"]);
    tools::output(&mut command).map_err(|e| {
        e.context("cannot build the Python runner")
            .hint(BUILD_REMEDY)
    })?;
    let _ = fs::remove_dir_all(sources);

    let path = draft.join("runner.wasm");
    let mut runner = fs::read(&path).map_err(|e| cache::damaged(draft, e))?;
    runner.extend(stamp());
    cache::write(&draft.join("sha256"), hash::sha256(&runner))?;
    cache::write(&path, runner)
}
