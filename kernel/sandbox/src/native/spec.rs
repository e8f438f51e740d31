//! What one native guest is given: a program, variables, and the folders that it may use.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use coevo_core::scratch::ScratchFolder;

use super::os;

#[derive(Clone, PartialEq)]
pub struct ProcessSpec {
    /// The program, by its absolute path, and its arguments.
    pub argv: Vec<OsString>,
    /// Variables beyond those that every guest has.
    pub env: BTreeMap<String, OsString>,
    /// The working folder, if it is not the scratch folder's own. It is writable.
    pub folder: Option<PathBuf>,
    /// Folders and files to read beyond the system's.
    pub readable: Vec<PathBuf>,
    /// The port of 127.0.0.1 at which the guest's other processes can reach its first one.
    pub loopback_port: Option<u16>,
    /// Whether it can use the machine's GPUs.
    pub has_gpu: bool,
}

impl ProcessSpec {
    /// The working folder, on the host.
    pub fn folder(&self, scratch: &ScratchFolder) -> PathBuf {
        self.folder.clone().unwrap_or_else(|| scratch.work())
    }

    /// Every path that the guest may read, without those that do not exist or that are inside
    /// another of them.
    pub fn readable(&self) -> Vec<&Path> {
        let mut paths: Vec<_> = os::system()
            .iter()
            .chain(&self.readable)
            .map(PathBuf::as_path)
            .collect();
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        paths.retain(|path| path.exists());
        paths
    }

    /// The guest's whole environment. Nothing of coevo's own is passed on. `temporary` is the path
    /// at which the guest sees its temporary folder.
    pub fn variables(&self, temporary: &Path) -> BTreeMap<String, OsString> {
        let fixed = [
            ("USER", "guest"),
            ("LANG", "C.UTF-8"),
            ("TZ", "UTC"),
            ("PYTHONHASHSEED", "0"),
            ("PYTHONUTF8", "1"),
            // Under Landlock git finds the system's settings but cannot read them, and gives up.
            ("GIT_CONFIG_NOSYSTEM", "1"),
            // Items already run side by side, and a library's idle threads would spin and burn the
            // guest's fuel.
            ("OMP_NUM_THREADS", "1"),
            ("OPENBLAS_NUM_THREADS", "1"),
        ];
        let mut variables: BTreeMap<_, _> = fixed
            .map(|(name, value)| (name.into(), value.into()))
            .into();
        variables.extend(["HOME", "TMPDIR"].map(|name| (name.into(), temporary.into())));
        if let Some(port) = self.loopback_port {
            variables.insert("COEVO_LOOPBACK_PORT".into(), port.to_string().into());
        }
        variables.extend(self.env.clone());
        variables
    }
}
