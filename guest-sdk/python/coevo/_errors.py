"""What the Python API raises."""

from __future__ import annotations

from typing import Any


class Error(Exception):
    """Something went wrong. `message` is the cause, and `hint` a remedy if there is one."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\n\nhint: {self.hint}" if self.hint else self.message


class InputError(Error, ValueError):
    """An argument, a file or a setting is wrong."""


class Unavailable(Error):
    """A model, a service, the disk or the sandbox failed after its retries, or a cap was met. It is no `HostError`."""


class HarnessFailed(Error):
    """A harness that was called gave no output. `status` says how it ended, as in `timeout`."""

    def __init__(self, message: str, status: str) -> None:
        super().__init__(message)
        self.args = (message, status)
        self.status = status


# The program's hints speak of the command line.
_IN_PYTHON = {
    "--set ": 'from Python, `--set KEY=VALUE` is `settings={"KEY": VALUE}`',
    "`tools.py` beside": "from Python, pass its path as `tools`",
}


def from_json(error: dict[str, Any]) -> Error:
    kind = InputError if error["kind"] == "input" else Unavailable
    hint = error["hint"]
    for words, translation in _IN_PYTHON.items():
        if hint and words in hint:
            hint += f"\n      {translation}"
    return kind(error["message"], hint)
