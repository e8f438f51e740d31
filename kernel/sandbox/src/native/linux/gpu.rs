//! What `sandbox.gpu` opens to a guest: the devices of NVIDIA's and AMD's drivers, and of WSL's.

use std::fs;
use std::path::PathBuf;

use coevo_core::{Error, Result};

/// The names in `/dev` start with these.
const DEVICE_NAMES: [&str; 4] = ["nvidia", "kfd", "dri", "dxg"];
/// Where drivers describe their devices, and where their toolkits are installed.
pub const READABLE: [&str; 7] = [
    "/sys/bus/pci",
    "/sys/class",
    "/sys/devices",
    "/sys/module",
    "/usr/local/cuda",
    "/usr/local/nvidia",
    "/opt/rocm",
];
/// What drivers read of `/proc`. Under bubblewrap every guest has these.
pub const PROC_FILES: [&str; 4] = [
    "/proc/devices",
    "/proc/driver/nvidia",
    "/proc/modules",
    "/proc/sys/vm",
];

pub fn devices() -> Vec<PathBuf> {
    let mut devices = Vec::new();
    for entry in fs::read_dir("/dev").into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if DEVICE_NAMES.iter().any(|start| name.starts_with(start)) {
            devices.push(entry.path());
        }
    }
    devices
}

/// Refuses a machine without a GPU, where an evaluator might quietly use the processor instead.
pub fn check() -> Result<()> {
    if devices().is_empty() {
        let error = Error::input("guests are to use a GPU, but `/dev` has no device of one");
        return Err(error.hint("leave out `--gpu` or `sandbox.gpu`, or load the GPU's driver"));
    }
    Ok(())
}
