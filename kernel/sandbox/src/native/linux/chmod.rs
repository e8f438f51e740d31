//! `chmod` for a Landlock guest.
//!
//! Landlock does not guard a file's mode, and a seccomp filter cannot see paths, yet a linker must
//! be able to mark its output executable. So the filter hands each `chmod` to a thread of ours,
//! which opens the file, checks that it is the guest's own, and changes it through that descriptor.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

/// The bits of a mode that a guest may set. Set-user-ID and its like are left out.
const PERMISSION_BITS: u32 = 0o777;

/// Starts the thread for a guest that may write `folders`. It gives the socket that the guest's new
/// process must pass to [`send_listener`].
pub fn serve(folders: &[&Path]) -> io::Result<UnixStream> {
    let folders = folders
        .iter()
        .map(fs::canonicalize)
        .collect::<io::Result<Vec<_>>>()?;
    let (ours, theirs) = UnixStream::pair()?;
    let answer_all = move || {
        let Some(listener) = receive_listener(ours) else {
            return;
        };
        while has_request(&listener) {
            answer(&listener, &folders);
        }
    };
    std::thread::Builder::new()
        .name("chmod".into())
        .spawn(answer_all)?;
    Ok(theirs)
}

/// Sends the filter's `listener` to the thread. It makes only system calls.
pub fn send_listener(socket: &UnixStream, listener: RawFd) -> Result<(), Errno> {
    /// A control message that passes one descriptor. nix would allocate to build it.
    #[repr(C)]
    struct Rights {
        header: libc::cmsghdr,
        descriptor: RawFd,
    }
    // SAFETY: zero is valid for both headers, and each pointer is to a value that outlives the
    // call.
    unsafe {
        let mut rights = Rights {
            header: std::mem::zeroed(),
            descriptor: listener,
        };
        rights.header.cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as u32) as _;
        rights.header.cmsg_level = libc::SOL_SOCKET;
        rights.header.cmsg_type = libc::SCM_RIGHTS;
        // A control message must travel with at least one byte of data.
        let mut byte = libc::iovec {
            iov_base: c"".as_ptr().cast_mut().cast(),
            iov_len: 1,
        };
        let mut message: libc::msghdr = std::mem::zeroed();
        message.msg_iov = &raw mut byte;
        message.msg_iovlen = 1;
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = size_of::<Rights>() as _;
        Errno::result(libc::sendmsg(socket.as_raw_fd(), &raw const message, 0)).map(drop)
    }
}

/// Waits for the listener. None comes if the guest never starts, or has a filter without one.
fn receive_listener(socket: UnixStream) -> Option<OwnedFd> {
    let mut byte = [0];
    let mut control = nix::cmsg_space!(RawFd);
    let mut parts = [IoSliceMut::new(&mut byte)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), flags).ok()?;
    let ControlMessageOwned::ScmRights(descriptors) = message.cmsgs().ok()?.next()? else {
        return None;
    };
    let listener = *descriptors.first()?;
    // SAFETY: the kernel has just made this descriptor for us.
    Some(unsafe { OwnedFd::from_raw_fd(listener) })
}

/// Waits for a request. There is none once the guest's last process has gone.
fn has_request(listener: &OwnedFd) -> bool {
    let mut watched = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
    while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
    watched[0].revents() == Some(PollFlags::POLLIN)
}

/// Takes one request from `listener`, and answers it.
fn answer(listener: &OwnedFd, folders: &[PathBuf]) {
    let listener = listener.as_raw_fd();
    // SAFETY: a request is plain numbers, for which zero is valid.
    let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this `ioctl` fills in a `seccomp_notif`.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request) } != 0 {
        return;
    }
    let errno = match change_mode(&request, folders) {
        Ok(()) => 0,
        Err(error) => error.raw_os_error().unwrap_or(libc::EPERM),
    };
    let mut response = libc::seccomp_notif_resp {
        id: request.id,
        val: 0,
        error: -errno,
        flags: 0,
    };
    // SAFETY: this `ioctl` reads a `seccomp_notif_resp`.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) };
}

/// Does what the guest asked for, if the file is inside one of `folders`.
fn change_mode(request: &libc::seccomp_notif, folders: &[PathBuf]) -> io::Result<()> {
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
