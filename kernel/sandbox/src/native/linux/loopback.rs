//! A stand-in for TCP, so that a coding agent under Landlock can reach the bridge in its own sandbox.
//!
//! The guest still never has a socket of the network. When it asks for a TCP socket, it gets one
//! end of a local pair, and its own first process gets the other. `connect` then does nothing: it
//! only reports success for the bridge's address. So no address that the guest writes, or changes
//! after it was read here, can lead anywhere.

use std::fs::File;
use std::io::{self, IoSlice};
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

use super::seccomp::SOCKET_TYPE_BITS;

pub struct Loopback {
    port: u16,
    /// Takes the other end of each pair to the guest's first process.
    connections: UnixStream,
}

impl Loopback {
    pub fn new(port: u16, connections: UnixStream) -> Self {
        Self { port, connections }
    }

    /// Answers `socket`, and gives the number of the guest's new descriptor.
    pub fn socket(&self, listener: RawFd, request: &libc::seccomp_notif) -> io::Result<RawFd> {
        let [family, kind, ..] = request.data.args.map(|argument| argument as libc::c_int);
        if family != libc::AF_INET || kind & SOCKET_TYPE_BITS != libc::SOCK_STREAM {
            return Err(Errno::EPERM.into());
        }
        let (client, server) = UnixStream::pair()?;
        client.set_nonblocking(kind & libc::SOCK_NONBLOCK != 0)?;
        // A guest that does not take its connections must not make this thread wait.
        sendmsg::<()>(
            self.connections.as_raw_fd(),
            &[IoSlice::new(&[0])],
            &[ControlMessage::ScmRights(&[server.as_raw_fd()])],
            MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        let addition = libc::seccomp_notif_addfd {
            id: request.id,
            flags: 0,
            srcfd: client.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: (kind & libc::SOCK_CLOEXEC) as u32,
        };
        let operation = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
        // SAFETY: this `ioctl` reads a `seccomp_notif_addfd`.
        let added = unsafe { libc::ioctl(listener, operation, &raw const addition) };
        Ok(Errno::result(added)?)
    }

    /// Answers `connect`.
    pub fn connect(&self, request: &libc::seccomp_notif) -> io::Result<()> {
        // A `sockaddr_in` starts with its family, its port and its address.
        let bridge = [
            &(libc::AF_INET as u16).to_ne_bytes()[..],
            &self.port.to_be_bytes(),
            &Ipv4Addr::LOCALHOST.octets(),
        ];
        let mut wanted = [0; 8];
        // A program may have closed its memory to others. Its socket leads to the bridge all the same.
        let Ok(memory) = File::open(format!("/proc/{}/mem", request.pid)) else {
            return Ok(());
        };
        memory.read_exact_at(&mut wanted, request.data.args[1])?;
        if wanted[..] == bridge.concat() {
            Ok(())
        } else {
            Err(Errno::ENETUNREACH.into())
        }
    }
}
