"""A host for unit tests. It needs no sandbox and no model. It refuses what the real host refuses, and has no limits.

def test_solve():
    with FakeHost(replies=["4"]) as host:
        assert solve({"question": "2 + 2?"}) == 4
    assert "2 + 2?" in host.chats[0]["messages"][-1]["content"]
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from . import Denied, Failed, Host, HostError, Ran, Reply, Response, _faults, use

__all__ = ["FakeHost"]


class FakeHost(Host):
    """Answers host calls as it is told to, records them, and denies the rest.

    `replies` is a list of replies, or a function from a request to its reply. A reply that is an
    exception is raised. `solver` answers `coevo.run` in place of the code, which is never run.
    `models` are the granted roles, and `services` answer `coevo.request` by name.
    """

    def __init__(
        self,
        *,
        replies: Iterable[str | Reply | HostError] | Callable[[dict[str, Any]], str | Reply | HostError] = (),
        solver: Callable[[dict[str, Any]], Ran] | None = None,
        tools: Mapping[str, Callable[..., Any]] | None = None,
        models: Iterable[str] = ("executor", "policy", "implementer", "merger", "judge"),
        services: Mapping[str, Callable[[dict[str, Any]], Response]] | None = None,
    ) -> None:
        self.chats: list[dict[str, Any]] = []
        self.runs: list[dict[str, Any]] = []
        self.tool_calls: list[tuple[str, dict[str, Any]]] = []
        self.requests: list[dict[str, Any]] = []
        self.notes: list[str] = []
        self._replies = replies if callable(replies) else iter([replies] if isinstance(replies, str) else replies)
        self._solver = solver
        self._tools = tools or {}
        self._models = set(models)
        self._services = services or {}

    def __enter__(self) -> FakeHost:
        self._turn = use(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._turn.__exit__()

    def chat(self, request: dict[str, Any]) -> Reply:
        self.chats.append(request)
        if request["model"] not in self._models:
            raise Denied(f"the test's `models` do not grant `{request['model']}`")
        _faults.check_chat(request)
        reply = self._replies(request) if callable(self._replies) else next(self._replies, None)
        if reply is None:
            raise AssertionError("the harness asked for more replies than the test gave")
        if isinstance(reply, HostError):
            raise reply
        return Reply(reply) if isinstance(reply, str) else reply

    def run(self, request: dict[str, Any]) -> Ran:
        self.runs.append(request)
        _faults.check_solver(request)
        if self._solver is None:
            raise Denied("the test gave no `solver`")
        return self._solver(request)

    def tool(self, name: str, args: dict[str, Any]) -> Any:
        self.tool_calls.append((name, args))
        _faults.check_json(args)
        if name not in self._tools:
            raise Denied(f"the test gave no tool `{name}`")
        try:
            return self._tools[name](**args)
        except Exception as error:
            raise Failed(f"{type(error).__name__}: {error}") from error

    def request(self, request: dict[str, Any]) -> Response:
        self.requests.append(request)
        if request["service"] not in self._services:
            raise Denied(f"the test gave no service `{request['service']}`")
        _faults.check_service_request(request)
        return self._services[request["service"]](request)

    def note(self, text: str) -> None:
        self.notes.append(text)
