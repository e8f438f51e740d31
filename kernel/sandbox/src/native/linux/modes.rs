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

/// Starts the thread for a guest that may write `folders`, and gives the socket for [`hand_over`].
pub fn serve(folders: &[&Path]) -> io::Result<UnixStream> {
    let folders = folders
        .iter()
        .map(fs::canonicalize)
        .collect::<io::Result<Vec<_>>>()?;
    let (ours, theirs) = UnixStream::pair()?;
    let answer_all = move || {
        let listener = receive(ours)?;
        while has_request(&listener) {
            answer(&listener, &folders);
        }
        Some(())
    };
    std::thread::Builder::new()
        .name("chmod".into())
        .spawn(answer_all)
        .map(|_| theirs)
}

/// Sends the filter's `listener` to the thread. It makes only system calls.
pub fn hand_over(socket: &UnixStream, listener: RawFd) -> Result<(), Errno> {
    #[repr(C)]
    struct Rights(libc::cmsghdr, RawFd);
    // SAFETY: zero is valid for both headers, and each pointer is to a value that outlives the call.
    unsafe {
        let mut rights = Rights(std::mem::zeroed(), listener);
        rights.0.cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as u32) as _;
        (rights.0.cmsg_level, rights.0.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        let mut byte = libc::iovec {
            iov_base: c"".as_ptr().cast_mut().cast(),
            iov_len: 1,
        };
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut byte, 1);
        (message.msg_control, message.msg_controllen) =
            ((&raw mut rights).cast(), size_of::<Rights>() as _);
        Errno::result(libc::sendmsg(socket.as_raw_fd(), &raw const message, 0)).map(drop)
    }
}

fn receive(socket: UnixStream) -> Option<OwnedFd> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!(RawFd));
    let mut parts = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut parts,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )
    .ok()?;
    let ControlMessageOwned::ScmRights(descriptors) = message.cmsgs().ok()?.next()? else {
        return None;
    };
    // SAFETY: the kernel has just made this descriptor for us.
    descriptors
        .first()
        .map(|&descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Waits for a request. There is none once the guest's last process has gone.
fn has_request(listener: &OwnedFd) -> bool {
    let mut watched = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
    while poll(&mut watched, PollTimeout::NONE) == Err(Errno::EINTR) {}
    watched[0].revents() == Some(PollFlags::POLLIN)
}

fn answer(listener: &OwnedFd, folders: &[PathBuf]) {
    // SAFETY: zero is valid for a request, and each `ioctl` is given the type that it names.
    unsafe {
        let mut request: libc::seccomp_notif = std::mem::zeroed();
        if libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            &raw mut request,
        ) == 0
        {
            let errno = change_mode(&request, folders)
                .err()
                .map_or(0, |e| e.raw_os_error().unwrap_or(libc::EPERM));
            let mut response = libc::seccomp_notif_resp {
                id: request.id,
                val: 0,
                error: -errno,
                flags: 0,
            };
            libc::ioctl(
                listener.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw mut response,
            );
        }
    }
}

fn change_mode(request: &libc::seccomp_notif, folders: &[PathBuf]) -> io::Result<()> {
    let process = PathBuf::from(format!("/proc/{}", request.pid));
    let descriptor = |number: u64| match number as RawFd {
        libc::AT_FDCWD => process.join("cwd"),
        number => process.join(format!("fd/{number}")),
    };
    let text = |address: u64| {
        let mut bytes = [0; libc::PATH_MAX as usize];
        File::open(process.join("mem"))?.read_at(&mut bytes, address)?;
        io::Result::Ok(PathBuf::from(OsStr::from_bytes(
            bytes.split(|&byte| byte == 0).next().unwrap_or_default(),
        )))
    };
    let [first, second, third, ..] = request.data.args;
    let (path, mode) = match request.data.nr.into() {
        libc::SYS_fchmod => (descriptor(first), second),
        libc::SYS_fchmodat => (descriptor(first).join(text(second)?), third),
        _ => (process.join("cwd").join(text(first)?), second),
    };
    // The C library changes a file that must not be a link by its descriptor's name.
    let path = path
        .strip_prefix("/proc/self")
        .map_or_else(|_| path.clone(), |rest| process.join(rest));

    // The guest can change its paths at any time, but not what an open descriptor refers to.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)?;
    let opened = format!("/proc/self/fd/{}", file.as_raw_fd());
    let place = fs::read_link(&opened)?;
    if !folders.iter().any(|folder| place.starts_with(folder)) {
        return Err(Errno::EPERM.into());
    }
    fs::set_permissions(opened, Permissions::from_mode(mode as u32 & 0o777))
}
