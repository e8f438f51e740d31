"""What host calls return and raise."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any


class HostError(Exception):
    """A host call gave no result. The harness can catch this and go on."""


class Denied(HostError):
    """The task did not grant it."""


class Invalid(HostError):
    """The request is malformed, or the model cannot take it."""


class Failed(HostError):
    """A tool or a service failed."""


class _Record:
    """What `dataclasses` would write, without the time that it takes to import."""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"


class ToolCall(_Record):
    """A model's request for a function. The harness, not the host, acts on it."""

    def __init__(self, id: str, name: str, arguments: Any) -> None:
        self.id = id
        self.name = name
        self.arguments = arguments


class Usage(_Record):
    """The tokens of one request. They are `estimated` when the server reported none."""

    def __init__(self, input_tokens: int = 0, output_tokens: int = 0, estimated: bool = False) -> None:
        self.input_tokens = input_tokens
        self.output_tokens = output_tokens
        self.estimated = estimated


class Reply(_Record):
    """A model's reply. `finish` is `stop`, `length`, `tool-calls`, `filtered`, or a vendor's own word."""

    def __init__(
        self, text: str, finish: str = "stop", tool_calls: Iterable[ToolCall] = (), usage: Usage | None = None
    ) -> None:
        self.text = text
        self.finish = finish
        self.tool_calls: list[ToolCall] = list(tool_calls)
        self.usage: Usage = usage or Usage()

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the next turn of its conversation."""
        return {"role": "assistant", "content": self.text, "tool_calls": [dict(vars(c)) for c in self.tool_calls]}


class Ran(_Record):
    """How a solver ended.

    `status` is `ok` (it exited with 0), `error`, `out-of-fuel`, `out-of-memory`, `timeout` or
    `over-budget` (it printed too much). `stderr` has the traceback, or else why it failed.
    """

    def __init__(self, status: str = "ok", stdout: str = "", stderr: str = "") -> None:
        self.status = status
        self.stdout = stdout
        self.stderr = stderr

    @property
    def ok(self) -> bool:
        return self.status == "ok"


class Response(_Record):
    """A service's reply. The names of its `headers` are in lower case."""

    def __init__(self, status: int = 200, text: str = "", headers: dict[str, str] | None = None) -> None:
        self.status = status
        self.text = text
        self.headers = headers or {}

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    def json(self) -> Any:
        import json

        return json.loads(self.text)
