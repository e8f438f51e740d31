//! Installs the packages of a helper: a Python program of coevo's own that runs outside any sandbox.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use coevo_core::service::progress::Progress;
use coevo_core::{Error, Result, hash};
use serde::Deserialize;

use super::tools;
use crate::cache::Cache;

/// The newest minor version of Python 3 that is looked for under a name of its own.
const NEWEST_MINOR: u32 = 14;
const DESCRIBE: &str = "import json, sys, sysconfig; print(json.dumps({\
    'executable': sys.executable, 'minor': sys.version_info.minor, \
    'abi': [sysconfig.get_config_var('SOABI'), sysconfig.get_platform()]}))";

/// What a helper needs.
pub struct HelperPackages {
    /// What the packages are, in words for a person.
    pub title: &'static str,
    /// Every package with its version, one on a line. No other is installed.
    pub requirements: &'static str,
    /// The oldest minor version of Python 3 that they run on.
    pub oldest_minor: u32,
}

/// An interpreter, and the folder of a helper's packages.
pub struct InstalledHelper {
    pub python: PathBuf,
    pub packages: PathBuf,
}

#[derive(Deserialize)]
struct Interpreter {
    executable: PathBuf,
    minor: u32,
    /// What decides which compiled packages it can load.
    abi: serde_json::Value,
}

impl HelperPackages {
    /// Installs the packages in `cache`, unless they are there. This blocks until they are.
    pub fn install(&self, cache: PathBuf, progress: Arc<dyn Progress>) -> Result<InstalledHelper> {
        let interpreter = self.interpreter()?;
        let name = format!(
            "helper-{}",
            hash::of(&(self.requirements, &interpreter.abi))
        );
        let cache = Cache::new(cache, progress);
        let packages = cache.folder(&name, |folder| {
            let title = self.title;
            cache.progress.say(&format!("Installing {title}, once."));
            let mut installer = tools::installer(&interpreter.executable, folder);
            installer.arg("--no-deps").args(self.packages());
            tools::output(&mut installer).map(drop).map_err(|error| {
                error
                    .context(format!("cannot install {title}"))
                    .hint("check that `uv`, or that Python's `pip`, can install packages")
            })
        })?;
        Ok(InstalledHelper {
            python: interpreter.executable,
            packages,
        })
    }

    fn packages(&self) -> impl Iterator<Item = &str> {
        let lines = self.requirements.lines();
        lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
    }

    /// The first Python on the `PATH` that is new enough. A task cannot choose it, because a helper
    /// may be given a key.
    fn interpreter(&self) -> Result<Interpreter> {
        let minors = (self.oldest_minor..=NEWEST_MINOR).rev();
        let versioned = minors.map(|minor| format!("python3.{minor}"));
        for name in std::iter::once("python3".into()).chain(versioned) {
            if let Ok(json) = tools::output(Command::new(name).args(["-I", "-c", DESCRIBE]))
                && let Ok(interpreter) = serde_json::from_str::<Interpreter>(&json)
                && interpreter.minor >= self.oldest_minor
            {
                return Ok(interpreter);
            }
        }
        let Self {
            title,
            oldest_minor,
            ..
        } = self;
        let cause =
            format!("{title} needs Python 3.{oldest_minor} or later, and the PATH has none");
        Err(Error::input(cause).hint("install one, or activate an environment that has one"))
    }
}
