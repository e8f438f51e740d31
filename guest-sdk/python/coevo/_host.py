"""Whoever answers the host calls: the kernel in a sandbox, or a stand-in outside one."""

from __future__ import annotations

from ._values import Denied, HostError, Ran, Reply, Response

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_NO_HOST = "this host does not offer `{}`; run the harness with `coevo exec`, or use `connect` from `coevo.live`"


class Host:
    """The other side of the host calls. This one grants nothing; a subclass overrides what it offers.

    A request is a checked dictionary with every field of the WIT record of the same name. In place of
    `extra`, it has those of that field's keys that are set, such as `top_p` or a message's `images`.
    """

    def chat(self, request: dict[str, Any]) -> Reply:
        raise Denied(_NO_HOST.format("chat"))

    def chat_many(self, requests: list[dict[str, Any]]) -> list[Reply | HostError]:
        replies: list[Reply | HostError] = []
        for request in requests:
            try:
                replies.append(self.chat(request))
            except HostError as error:
                replies.append(error)
        return replies

    def run(self, request: dict[str, Any]) -> Ran:
        raise Denied(_NO_HOST.format("run"))

    def tool(self, name: str, args: dict[str, Any]) -> Any:
        raise Denied(_NO_HOST.format("tool"))

    def request(self, request: dict[str, Any]) -> Response:
        raise Denied(_NO_HOST.format("request"))

    def note(self, text: str) -> None:
        """Drops the note."""


current = Host()


class use:
    """Sends the host calls of every thread to `host`: from now on, or for the length of a `with` block."""

    def __init__(self, host: Host) -> None:
        global current
        self._previous, current = current, host

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        use(self._previous)
