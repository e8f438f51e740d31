//! A socket to a template, or to a process that it has made. Its messages can carry descriptors.
//!
//! Only coevo's own code is ever at the other end: a guest's is closed before its job is sent.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use nix::unistd::Pid;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// How long the other end may take over a reply, which includes a template's imports.
const PATIENCE: Duration = Duration::from_secs(60);
const CHUNK_BYTES: usize = 16 << 10;

pub struct Link(UnixStream);

/// What came in one message.
#[derive(Default)]
pub struct Received {
    pub bytes: Vec<u8>,
    pub descriptors: Vec<OwnedFd>,
    /// The sender's id on the host, which the kernel vouches for.
    sender: Option<Pid>,
}

/// The answer of a process that has done what it was asked to.
pub struct Reply<T> {
    pub value: T,
    pub sender: Pid,
    pub descriptors: Vec<OwnedFd>,
}

impl Link {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        setsockopt(&socket, sockopt::PassCred, &true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(socket))
    }

    /// A new link, and its other end.
    pub fn pair() -> io::Result<(Self, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self::new(ours)?, theirs))
    }

    pub fn send_bytes(&self, bytes: &[u8], descriptors: &[RawFd]) -> io::Result<()> {
        let rights = [ControlMessage::ScmRights(descriptors)];
        let controls = if descriptors.is_empty() {
            &[][..]
        } else {
            &rights
        };
        let parts = [IoSlice::new(bytes)];
        let socket = self.0.as_raw_fd();
        let sent = retry(|| sendmsg::<()>(socket, &parts, controls, MsgFlags::MSG_NOSIGNAL, None))?;
        (&self.0).write_all(&bytes[sent..])
    }

    /// Sends `value` as one line.
    pub fn send(&self, value: &Value, descriptors: &[RawFd]) -> io::Result<()> {
        self.send_bytes(format!("{value}\n").as_bytes(), descriptors)
    }

    /// Waits for a line that holds `Ok` and a value, or `Err` and a cause.
    pub fn reply<T: DeserializeOwned>(&self) -> io::Result<Reply<T>> {
        let mut first = receive(&self.0)?;
        while !first.bytes.ends_with(b"\n") {
            first.bytes.extend(receive(&self.0)?.bytes);
        }
        let result: Result<T, String> = serde_json::from_slice(&first.bytes)?;
        let no_sender = || io::Error::other("a reply has no sender");
        Ok(Reply {
            value: result.map_err(io::Error::other)?,
            sender: first.sender.ok_or_else(no_sender)?,
            descriptors: first.descriptors,
        })
    }

    /// Has the other end see that the link is closed.
    pub fn close(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// Waits for one message on `socket`. It is an error if the other end has closed.
pub fn receive(socket: &UnixStream) -> io::Result<Received> {
    let mut bytes = vec![0; CHUNK_BYTES];
    let mut space = nix::cmsg_space!([RawFd; 4], UnixCredentials);
    let mut received = Received::default();
    let count = retry(|| {
        let mut parts = [IoSliceMut::new(&mut bytes)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC;
        let message = recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut space), flags)?;
        for control in message.cmsgs()? {
            match control {
                ControlMessageOwned::ScmRights(numbers) => {
                    // SAFETY: the kernel has just made these descriptors for us.
                    let own = |number| unsafe { OwnedFd::from_raw_fd(number) };
                    received.descriptors.extend(numbers.into_iter().map(own));
                }
                ControlMessageOwned::ScmCredentials(sender) if sender.pid() > 0 => {
                    received.sender = Some(Pid::from_raw(sender.pid()));
                }
                _ => {}
            }
        }
        Ok(message.bytes)
    })?;
    if count == 0 {
        return Err(io::Error::other("it ended without a word"));
    }
    bytes.truncate(count);
    received.bytes = bytes;
    Ok(received)
}

/// Makes `call` again for as long as a signal interrupts it.
fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}
