"""The host calls of a native guest: one line of JSON each way, on descriptor 3."""

from __future__ import annotations

import _thread
import posix

from coevo import Denied
from coevo._json_host import JsonHost

from . import codec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DESCRIPTOR = 3


class PipeHost(JsonHost):
    def __init__(self) -> None:
        posix.set_inheritable(_DESCRIPTOR, False)
        self._reader = open(_DESCRIPTOR, "rb", closefd=False)  # noqa: SIM115 - open for the guest's life
        self._writer = open(_DESCRIPTOR, "wb", closefd=False)  # noqa: SIM115
        self._turn = _thread.allocate_lock()
        self._process = posix.getpid()

    def is_forked(self) -> bool:
        return posix.getpid() != self._process

    def send(self, line: str) -> None:
        self._writer.write(line.encode(errors="replace") + b"\n")
        self._writer.flush()

    def receive(self) -> Any:
        return codec.loads(self._reader.readline().decode())

    def _exchange(self, call: dict[str, object]) -> Any:
        if self.is_forked():
            raise Denied("host calls are open only to the harness's first process; use threads or `complete_many`")
        line = "call " + codec.argument(call)
        with self._turn:
            self.send(line)
            return self.receive()
