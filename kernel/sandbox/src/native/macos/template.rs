//! macOS has no templates. A process there cannot narrow its sandbox, and the system's libraries do
//! not work after a fork. So these types have no values, and every guest starts cold.

use std::collections::BTreeSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use coevo_core::scratch::ScratchFolder;
use coevo_core::{Error, Result};
use nix::sys::wait::WaitStatus;
use nix::unistd::Pid;

use crate::Isolation;
use crate::native::spec::ProcessSpec;
use crate::native::warm::Recipe;

pub enum Template {}

impl Template {
    pub fn start(_: Isolation, _: &Recipe) -> Result<Self> {
        Err(Error::outage("templates are only on Linux"))
    }

    pub fn has_died(&self) -> bool {
        match *self {}
    }

    pub fn can_fork(&self, _: &BTreeSet<String>) -> bool {
        match *self {}
    }

    pub fn scratch_for(&self, _: &str) -> Result<ScratchFolder> {
        match *self {}
    }

    pub fn fork(
        self: Arc<Self>,
        _: &ProcessSpec,
        _: &ScratchFolder,
        _: &[OwnedFd],
    ) -> io::Result<Fork> {
        match *self {}
    }
}

pub enum Fork {}

impl Fork {
    pub fn pid(&self) -> Pid {
        match *self {}
    }

    pub fn init(&self) -> Option<Pid> {
        match *self {}
    }

    pub fn status(&self) -> nix::Result<WaitStatus> {
        match *self {}
    }

    pub fn end_namespaces(&self) {
        match *self {}
    }

    pub fn reap(&self) {
        match *self {}
    }
}
