//! The thread that answers the system calls which a Landlock guest's filter hands to the host.

use std::fs;
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

use super::chmod;
use super::loopback::Loopback;

/// Starts the thread for a guest that may write `folders`. It gives the socket that the guest's new
/// process must pass to [`send`].
pub fn serve(folders: &[&Path], loopback: Option<Loopback>) -> io::Result<UnixStream> {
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
            answer(&listener, &folders, loopback.as_ref());
        }
    };
    std::thread::Builder::new()
        .name("seccomp".into())
        .spawn(answer_all)?;
    Ok(theirs)
}

/// Sends the filter's `listener` to the thread. It makes only system calls.
pub fn send(socket: &UnixStream, listener: RawFd) -> Result<(), Errno> {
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
fn answer(listener: &OwnedFd, folders: &[PathBuf], loopback: Option<&Loopback>) {
    let listener = listener.as_raw_fd();
    // SAFETY: a request is plain numbers, for which zero is valid.
    let mut request: libc::seccomp_notif = unsafe { std::mem::zeroed() };
    // SAFETY: this `ioctl` fills in a `seccomp_notif`.
    if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut request) } != 0 {
        return;
    }
    let result = match (request.data.nr.into(), loopback) {
        (libc::SYS_socket, Some(loopback)) => loopback.socket(listener, &request),
        (libc::SYS_connect, Some(loopback)) => loopback.connect(&request).map(|()| 0),
        _ => chmod::change_mode(&request, folders).map(|()| 0),
    };
    let mut response = libc::seccomp_notif_resp {
        id: request.id,
        val: 0,
        error: 0,
        flags: 0,
    };
    match result {
        Ok(value) => response.val = value.into(),
        Err(error) => response.error = -error.raw_os_error().unwrap_or(libc::EPERM),
    }
    // SAFETY: this `ioctl` reads a `seccomp_notif_resp`.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) };
}
