"""Makes each guest's namespaces, inside the sandbox that bubblewrap made for the template.

It runs in a process of its own, which never imports a package. So only this code can mount, and the first process of
each guest's namespaces is a small one, which is quick to make.
"""

from __future__ import annotations

import _signal
import _socket
import os
import stat

from . import system
from .system import Link, call

_CLONE_NEWNS = 0x0002_0000
_CLONE_NEWIPC = 0x0800_0000
_CLONE_NEWPID = 0x2000_0000
_CLONE_NEWNET = 0x4000_0000
_MS_RDONLY = 1
_MS_NOSUID = 2
_MS_NODEV = 4
_MS_NOEXEC = 8
_MS_BIND = 0x1000
_MS_REC = 0x4000
_PR_SET_DUMPABLE = 4
_SIOCSIFFLAGS = 0x8914
# An `ifreq` with the name of the loopback interface, and the flag `IFF_UP`.
_LOOPBACK_UP = b"lo".ljust(16, b"\0") + b"\x01".ljust(24, b"\0")

# In the order in which the host expects them.
_NAMESPACES = ("pid", "mnt", "net", "ipc")


def serve(requests: Link) -> None:
    """Starts a process in new namespaces for each link that the host sends. It never returns."""
    # These hold in those processes too. Neither the template nor a guest can open their memory or their folders, a
    # guest cannot signal them, and their children are reaped at once.
    call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
    flags = _CLONE_NEWPID | _CLONE_NEWNS | _CLONE_NEWNET | _CLONE_NEWIPC | _signal.SIGCHLD
    while True:
        _, (descriptor,) = requests.receive_bytes(1)
        if system.is_new_process(lambda: call("clone", flags, 0, 0, 0, 0)):
            requests.socket.close()
            _be_init(Link(descriptor))
        os.close(descriptor)


def _be_init(link: Link) -> None:
    """Sets the namespaces up, and hands them to the host. When the link closes, all of their processes end."""
    try:
        os.setsid()
        mounts, _ = link.receive()
        _mount(mounts)
        any_socket = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
        call("ioctl", any_socket.fileno(), _SIOCSIFFLAGS, bytes(bytearray(_LOOPBACK_UP)))
        any_socket.close()
        link.send({"Ok": None}, [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in _NAMESPACES])
        link.receive()
    except BaseException as error:
        link.fail(error)
    os._exit(0)


def _mount(mounts: list[dict[str, str]]) -> None:
    """Covers all that the template can write with what is this guest's own."""
    # A mount may hide the source of a later one, so every source is opened first.
    sources = [os.open(mount["source"], os.O_PATH) for mount in mounts]
    for source, mount in zip(sources, mounts):  # noqa: B905 - Python 3.9 has no `strict`
        target = mount["target"]
        if not os.path.exists(target):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            (os.mkdir if stat.S_ISDIR(os.fstat(source).st_mode) else os.mknod)(target)
        # A bind mount is read-only if its source is.
        call("mount", b"/proc/self/fd/%d" % source, os.fsencode(target), None, _MS_BIND | _MS_REC, None)
        os.close(source)
    call("mount", b"proc", b"/proc", b"proc", _MS_RDONLY | _MS_NOSUID | _MS_NODEV | _MS_NOEXEC, None)
    call("mount", b"devpts", b"/dev/pts", b"devpts", _MS_NOSUID | _MS_NOEXEC, b"newinstance,ptmxmode=0666,mode=620")
