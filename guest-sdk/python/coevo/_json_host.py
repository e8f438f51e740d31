"""A host that is reached in the kernel's JSON form of the calls."""

from __future__ import annotations

from ._host import Host
from ._values import Denied, Failed, HostError, Invalid, Ran, Reply, Response, ToolCall, Usage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ERRORS = {"denied": Denied, "invalid": Invalid, "failed": Failed}


def _error(error: dict[str, str]) -> HostError:
    return _ERRORS.get(error["kind"], HostError)(error["message"])


def _reply(reply: dict[str, Any]) -> Reply:
    asked = [ToolCall(**call) for call in reply["tool_calls"]]
    return Reply(reply["text"], reply["finish"], asked, Usage(**reply["usage"]))


class JsonHost(Host):
    def _exchange(self, call: dict[str, object]) -> Any:
        """Sends one call, and gives the kernel's answer."""
        raise Denied("this host is connected to no kernel")

    def _call(self, name: str, request: object) -> Any:
        answer = self._exchange({name: request})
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

    def request(self, request: dict[str, Any]) -> Response:
        return Response(**self._call("request", request))

    def note(self, text: str) -> None:
        self._call("note", text)
