"""The system calls that Python has no function for, and messages that carry descriptors."""

from __future__ import annotations

import _socket
import ctypes
import os

from .. import codec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

# A `PyDLL` keeps the interpreter's lock during a call, so a new process starts with it held.
_libc = ctypes.PyDLL(None, use_errno=True)

# The numbers of the calls that the C library does not wrap. The host fills them in.
numbers: dict[str, int] = {}

_MOST_DESCRIPTORS = 8
_INT_BYTES = ctypes.sizeof(ctypes.c_int)
_CAPABILITY_VERSION_3 = 0x2008_0522
_SECCOMP_SET_MODE_FILTER = 1
_INSTRUCTION_BYTES = 8


class _FilterProgram(ctypes.Structure):
    _fields_ = (("len", ctypes.c_ushort), ("filter", ctypes.c_char_p))


def call(name: str, *args: object) -> int:
    """Makes the system call `name`, and raises `OSError` if it fails."""
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result: int = _libc.syscall(ctypes.c_long(numbers[name]), *words)
    if result < 0:
        errno = ctypes.get_errno()
        raise OSError(errno, f"{name}: {os.strerror(errno)}")
    return result


def is_new_process(fork: Callable[[], int]) -> bool:
    """Calls `fork`. If that fails, the host sees its link close, and the other guests go on."""
    try:
        return fork() == 0
    except OSError:
        return False


def drop_capabilities() -> None:
    header = _CAPABILITY_VERSION_3.to_bytes(_INT_BYTES, "little") + bytes(_INT_BYTES)
    # The effective, permitted and inheritable sets have two words each.
    call("capset", header, bytes(6 * _INT_BYTES))


def install_filter(instructions: bytes, flags: int = 0) -> int:
    """Installs a seccomp filter, and gives its listener if `flags` ask for one."""
    program = _FilterProgram(len(instructions) // _INSTRUCTION_BYTES, instructions)
    return call("seccomp", _SECCOMP_SET_MODE_FILTER, flags, ctypes.byref(program))


class Link:
    """A socket to the host. Each message is one line of JSON, and may carry descriptors."""

    def __init__(self, descriptor: int) -> None:
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)

    def receive_bytes(self, count: int) -> tuple[bytes, list[int]]:
        """Ends this process if the host has gone."""
        data, controls, _, _ = self.socket.recvmsg(count, _socket.CMSG_SPACE(_MOST_DESCRIPTORS * _INT_BYTES))
        if not data:
            os._exit(0)
        return data, [descriptor for *_, numbers in controls for descriptor in memoryview(numbers).cast("i")]

    def receive(self) -> tuple[Any, list[int]]:
        line, descriptors = self.receive_bytes(4096)
        while not line.endswith(b"\n"):
            line += self.receive_bytes(4096)[0]
        return codec.loads(line.decode()), descriptors

    def send(self, value: object, descriptors: Sequence[int] = ()) -> None:
        packed = b"".join(descriptor.to_bytes(_INT_BYTES, "little") for descriptor in descriptors)
        controls = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)] if descriptors else []
        self.socket.sendmsg([codec.dumps(value).encode() + b"\n"], controls)

    def fail(self, error: BaseException) -> None:
        """Tells the host why this process cannot go on, and ends it."""
        try:
            self.send({"Err": f"{type(error).__name__}: {error}"[:500]})
        finally:
            os._exit(1)
