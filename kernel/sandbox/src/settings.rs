//! The `[sandbox]` table of `task.toml`.

use std::fmt;
use std::path::PathBuf;

use coevo_core::corpus::Corpus;
use coevo_core::service::sandbox::Backend;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Where Python harnesses, scorers and tools run.
    pub kind: Backend,
    /// Where Python solvers run, if not where `kind` says.
    pub solvers: Option<Backend>,
    /// Requirements for native guests, installed from wheels.
    pub packages: Vec<String>,
    /// The interpreter of native guests, with its own packages. The default is `python3`.
    pub python: Option<PathBuf>,
    /// Files and folders that every native guest may read, at their own paths.
    pub readable: Vec<PathBuf>,
    /// A Python runner that was built elsewhere, for a machine with no network.
    pub runner: Option<PathBuf>,
    /// The only native isolation to use. The default is the first that works.
    pub isolation: Option<Isolation>,
    /// Whether native Python guests are forked from a template where they can be. The default is yes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warm: Option<bool>,
    /// Packages that a template may import ahead of a guest, beyond the usual ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preload: Vec<String>,
    /// Whether native guests can use this machine's GPUs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gpu: bool,
    /// Whether a tool's fuel moves its caller's virtual clock, which lets a guest measure what a
    /// tool did with hidden fields. No task can set it. Only runs with seeding revision 1 have it.
    #[serde(skip)]
    pub tools_move_clock: bool,
    /// The task's `files`, which every guest that is a function can read.
    #[serde(skip)]
    pub corpus: Corpus,
    /// Whether the programs that a native Python guest starts can reach that guest by TCP. No task
    /// can set it. Only a coding agent's sandbox has it.
    #[serde(skip)]
    pub has_loopback: bool,
}

/// What confines a native guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    Bubblewrap,
    Landlock,
    Seatbelt,
}

impl fmt::Display for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
