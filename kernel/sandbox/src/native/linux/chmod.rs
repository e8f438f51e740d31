//! `chmod` for a Landlock guest.
//!
//! Landlock does not guard a file's mode, and a seccomp filter cannot see paths, yet a linker must
//! be able to mark its output executable. So the filter hands each `chmod` to a thread of ours,
//! which opens the file, checks that it is the guest's own, and changes it through that descriptor.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;

/// The bits of a mode that a guest may set. Set-user-ID and its like are left out.
const PERMISSION_BITS: u32 = 0o777;

/// Does what the guest asked for, if the file is inside one of `folders`.
pub fn change_mode(request: &libc::seccomp_notif, folders: &[PathBuf]) -> io::Result<()> {
    let (path, mode) = requested_path_and_mode(request)?;
    // The guest can change where a path leads at any time, but not what an open descriptor refers
    // to. So the file is opened once, and both the check and the change go through that descriptor.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)?;
    let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
    let real_path = fs::read_link(&opened)?;
    if !folders.iter().any(|folder| real_path.starts_with(folder)) {
        return Err(Errno::EPERM.into());
    }
    fs::set_permissions(opened, Permissions::from_mode(mode & PERMISSION_BITS))
}

/// Decodes the arguments of `fchmod`, `fchmodat` or `chmod`. The path is one that coevo can open.
fn requested_path_and_mode(request: &libc::seccomp_notif) -> io::Result<(PathBuf, u32)> {
    let process = PathBuf::from(format!("/proc/{}", request.pid));
    let descriptor = |number: u64| match number as RawFd {
        libc::AT_FDCWD => process.join("cwd"),
        number => process.join(format!("fd/{number}")),
    };
    let [first, second, third, ..] = request.data.args;
    let (mut path, mode) = match request.data.nr.into() {
        libc::SYS_fchmod => (descriptor(first), second),
        libc::SYS_fchmodat => (descriptor(first).join(read_path(&process, second)?), third),
        _ => (
            process.join("cwd").join(read_path(&process, first)?),
            second,
        ),
    };
    // The C library sometimes names a file as `/proc/self/fd/N`, where `self` means the guest.
    if let Ok(rest) = path.strip_prefix("/proc/self") {
        path = process.join(rest);
    }
    Ok((path, mode as u32))
}

/// Reads the C string at `address` in the memory of the process whose `/proc` folder is given.
fn read_path(process: &Path, address: u64) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    File::open(process.join("mem"))?.read_at(&mut bytes, address)?;
    let path = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    Ok(OsStr::from_bytes(path).into())
}
