"""The host calls of a native guest: one line of JSON each way, on descriptor 3."""

from __future__ import annotations

import _thread
import posix

from coevo import Denied, Failed, Host, HostError, Invalid, Ran, Reply, ToolCall, Usage

from . import codec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_DESCRIPTOR = 3
_ERRORS = {"denied": Denied, "invalid": Invalid, "failed": Failed}


def _error(error: dict[str, str]) -> HostError:
    return _ERRORS.get(error["kind"], HostError)(error["message"])


def _reply(reply: dict[str, Any]) -> Reply:
    asked = [ToolCall(**call) for call in reply["tool_calls"]]
    return Reply(reply["text"], reply["finish"], asked, Usage(**reply["usage"]))


class PipeHost(Host):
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

    def _call(self, name: str, request: object) -> Any:
        if self.is_forked():
            raise Denied("host calls are open only to the harness's first process; use threads or `complete_many`")
        line = "call " + codec.argument({name: request})
        with self._turn:
            self.send(line)
            answer = self.receive()
        if "Err" in answer:
            raise _error(answer["Err"])
        return None if name == "note" else answer["Ok"][name]

    def chat(self, request: dict[str, Any]) -> Reply:
        return _reply(self._call("chat", request))

    def chat_many(self, requests: list[dict[str, Any]]) -> list[Reply | HostError]:
        return [_error(one["Err"]) if "Err" in one else _reply(one["Ok"]) for one in self._call("chat-many", requests)]

    def run(self, request: dict[str, Any]) -> Ran:
        return Ran(**self._call("run", request))

    def tool(self, name: str, args: dict[str, Any]) -> Any:
        return self._call("tool", {"name": name, "args": args})

    def note(self, text: str) -> None:
        self._call("note", text)
