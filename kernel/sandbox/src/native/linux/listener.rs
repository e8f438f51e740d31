//! The thread that answers the system calls which a Landlock guest's filter hands to the host.

use std::fs;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::loopback::Loopback;
use super::{chmod, groups, link, seccomp};

/// The flags of a filter with a listener. Once the listener has a call, no signal but SIGKILL
/// interrupts it, so no call is carried out twice.
pub const FILTER_FLAGS: libc::c_ulong =
    libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;

/// What becomes of a call that has not failed.
pub enum Answer {
    Value(i32),
    /// The kernel carries it out. This is safe only for a call whose arguments are no pointers.
    LeaveToKernel,
}

/// Starts the thread for a guest that may write `folders`. It gives the socket that the guest's new
/// process must pass to [`send`].
pub fn serve(folders: &[&Path], loopback: Option<Loopback>) -> io::Result<UnixStream> {
    let (ours, theirs) = UnixStream::pair()?;
    // No listener comes if the guest never starts, or has a filter without one.
    let receive = move || link::receive(&ours).ok()?.descriptors.pop();
    start_thread(receive, folders, loopback)?;
    Ok(theirs)
}

/// Starts the thread for a forked guest, whose `listener` is here already.
pub fn serve_fork(listener: OwnedFd, folders: &[&Path]) -> io::Result<()> {
    start_thread(|| Some(listener), folders, None)
}

fn start_thread(
    listener: impl FnOnce() -> Option<OwnedFd> + Send + 'static,
    folders: &[&Path],
    loopback: Option<Loopback>,
) -> io::Result<()> {
    let folders = folders
        .iter()
        .map(fs::canonicalize)
        .collect::<io::Result<Vec<_>>>()?;
    let answer_all = move || {
        let Some(listener) = listener() else {
            return;
        };
        while has_request(&listener) {
            answer(&listener, &folders, loopback.as_ref());
        }
    };
    let thread = std::thread::Builder::new().name("seccomp".into());
    thread.spawn(answer_all).map(drop)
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
        (libc::SYS_socket, Some(loopback)) => {
            loopback.socket(listener, &request).map(Answer::Value)
        }
        (libc::SYS_connect, Some(loopback)) => {
            loopback.connect(&request).map(|()| Answer::Value(0))
        }
        (libc::SYS_kill, _) => groups::answer(&request),
        (call, _) if seccomp::SET_GROUP.contains(&call) || seccomp::GET_GROUP.contains(&call) => {
            groups::answer(&request)
        }
        _ => chmod::change_mode(&request, folders).map(|()| Answer::Value(0)),
    };
    let mut response = libc::seccomp_notif_resp {
        id: request.id,
        val: 0,
        error: 0,
        flags: 0,
    };
    match result {
        Ok(Answer::Value(value)) => response.val = value.into(),
        Ok(Answer::LeaveToKernel) => response.flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        Err(error) => response.error = -error.raw_os_error().unwrap_or(libc::EPERM),
    }
    // SAFETY: this `ioctl` reads a `seccomp_notif_resp`.
    unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response) };
}
