"""Leads a native guest's HTTP clients to the bridge, and explains every other use of the network.

A guest has no network, and under Landlock no TCP at all. So Python's `socket` is changed as it is imported: a socket
that connects to the bridge's address becomes one end of a local pair, whose other end a thread of this process serves.
Every client that is built on `socket` then works, on any back end. A guest that never imports it pays for none of this.
"""

from __future__ import annotations

import coevo
from coevo import _bridge

from . import report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

_PORT = 26386
_ADDRESS = (_bridge.HOST, _PORT)
VARIABLES = _bridge.variables(_PORT, "coevo-needs-no-key")

# The roles that the guest may ask.
roles: Sequence[str] = ()
# The first address other than the bridge's that the guest failed to reach.
_tried: str | None = None


def remedy() -> str | None:
    """What to add to the guest's failure, if it has tried the network."""
    return _tried and f"it tried to reach {_tried}, but {report.NO_NETWORK}"


def forget_attempt() -> None:
    """For a template, whose packages may have tried the network as they loaded."""
    global _tried
    _tried = None


def _note_attempt(host: object, port: object) -> None:
    global _tried
    if _tried is None:
        _tried = f"{host}:{port}"[:200]
        # The trace then shows it also where the guest catches the error.
        try:  # noqa: SIM105 - contextlib is slow to import
            coevo.note(remedy())
        except coevo.HostError:
            pass


def patch(socket: Any) -> None:
    # A harness may have a file of its own with this name.
    if not hasattr(socket, "socketpair"):
        return

    import os
    from weakref import WeakSet

    real = socket.socket.__base__
    real_init = socket.socket.__init__
    real_getaddrinfo = socket.getaddrinfo
    # The sockets that claim to be TCP, and are not. Some of them lead to the bridge.
    stand_ins: WeakSet[Any] = WeakSet()
    bridged: WeakSet[Any] = WeakSet()

    def init(self: Any, family: int = -1, type: int = -1, proto: int = -1, fileno: int | None = None) -> None:
        try:
            real_init(self, family, type, proto, fileno)
        except PermissionError:
            if family not in (-1, socket.AF_INET, socket.AF_INET6) or type not in (-1, socket.SOCK_STREAM):
                raise
            unconnected, other_end = socket.socketpair()
            other_end.close()
            family = socket.AF_INET if family == -1 else family
            real_init(self, family, socket.SOCK_STREAM, 0, unconnected.detach())
            stand_ins.add(self)

    def connect_to_bridge(self: Any) -> None:
        from coevo._bridge.server import Bridge

        client, server = socket.socketpair()
        with client:
            os.dup2(client.fileno(), self.fileno(), inheritable=False)
        stand_ins.add(self)
        bridged.add(self)
        self.settimeout(self.gettimeout())
        server.settimeout(None)
        # A client that does not block keeps its timeouts itself, where `settimeout` cannot reach them.
        Bridge(roles).start(server, heartbeat=self.gettimeout() == 0)

    def connect(self: Any, address: Any) -> None:
        is_internet = isinstance(address, tuple)
        if is_internet and address[:2] == _ADDRESS:
            return connect_to_bridge(self)
        try:
            real.connect(self, address)
        except OSError:
            if is_internet:
                _note_attempt(*address[:2])
            raise

    def connect_ex(self: Any, address: Any) -> int:
        try:
            connect(self, address)
        except OSError as error:
            return error.errno or -1
        return 0

    def settimeout(self: Any, seconds: float | None) -> None:
        # The host may queue a request or wait out an outage. That must not become the harness's failure.
        real.settimeout(self, None if seconds and self in bridged else seconds)

    def setsockopt(self: Any, level: int, *option: object) -> None:
        if level == socket.SOL_SOCKET or self not in stand_ins:
            real.setsockopt(self, level, *option)

    def getpeername(self: Any) -> Any:
        return _ADDRESS if self in bridged else real.getpeername(self)

    def getsockname(self: Any) -> Any:
        return (_bridge.HOST, 0) if self in stand_ins else real.getsockname(self)

    def getaddrinfo(host: object, port: object, *args: object, **options: object) -> Any:
        try:
            return real_getaddrinfo(host, port, *args, **options)
        except OSError:
            _note_attempt(host.decode() if isinstance(host, bytes) else host, port)
            raise

    socket.socket.__init__ = init
    for method in (connect, connect_ex, settimeout, setsockopt, getpeername, getsockname):
        setattr(socket.socket, method.__name__, method)
    socket.getaddrinfo = getaddrinfo
