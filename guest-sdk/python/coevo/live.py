"""Runs an evolved harness from your own program.

A `Harness` runs it in the sandbox, as the search did:

    solve = Harness("runs/intents-1")
    print(solve({"text": "play some jazz"}))

Under `connect` it runs in your process, with no sandbox. Only its model calls and solvers go through coevo:

    from harness import solve

    with connect("openai/my-model@http://127.0.0.1:8000/v1"):
        print(solve({"text": "play some jazz"}))
"""

from __future__ import annotations

import itertools
import json
import logging
import os
import subprocess
import threading
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from . import _errors, _program
from ._api import draft
from ._errors import HarnessFailed, Unavailable
from ._host import use
from ._json_host import JsonHost
from ._values import Denied, Failed

__all__ = ["Harness", "Unavailable", "connect"]


class Harness:
    """A harness that you can call with an item, from any thread. Each call runs in a fresh sandbox.

    `path` is a run's folder, for its best harness with the run's own models, tools, files and limits. Or it is a
    harness's file or folder, which needs an `executor`. `settings` holds keys of a task.toml, and `tools` names a
    `tools.py`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        executor: draft.Model | None = None,
        tools: str | os.PathLike[str] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.path = Path(path).absolute()
        self._described = draft.describe(self.path, tools, settings, {"models.executor": executor})
        deployed = self._deploy()
        #: The text of its entry point: the prompt without any block markers, or the source.
        self.text: str = deployed["text"]
        #: Each of its text files, by its relative path.
        self.files: dict[str, str] = deployed["files"]

    def _deploy(self) -> Any:
        process = _Process()
        try:
            deployed = process.send("deploy", self._described)
        except BaseException:
            process.close()
            raise
        self._process = process
        self._finalizer = weakref.finalize(self, process.close)
        return deployed

    def __call__(self, item: Any) -> Any:
        """The harness's output for `item`. Where a run's task has one input, a bare value stands for that."""
        if self._process.is_inherited:
            self._deploy()
        outcome = self._process.send("solve", draft.json_value(item))
        if outcome["status"] != "ok":
            raise HarnessFailed(f"the harness ended with `{outcome['status']}`: {outcome['reason']}", outcome["status"])
        return outcome["output"]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Harness({str(self.path)!r})"

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Harness:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class connect:
    """Answers every thread's host calls, from now until `close` or the end of a `with` block.

    `executor` names a model as task.toml does. `settings` holds the `models`, `grants`, `limits` and `sandbox` sections
    of a task.toml, and `tools` the functions that `coevo.tool` may call.
    """

    def __init__(
        self,
        executor: str | None = None,
        *,
        settings: Mapping[str, Any] | None = None,
        tools: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        self._host = _Kernel({"executor": executor, "settings": dict(settings or {})}, tools or {})
        self._use = use(self._host)

    def close(self) -> None:
        self._use.__exit__()
        self._host.close()

    def __enter__(self) -> connect:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Process:
    """A `coevo` process that answers numbered requests, side by side."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[str] = _program.start("host")
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] | None = {}
        self._lock = threading.Lock()
        #: Whether this is a copy in a forked child, which must leave the process to its parent.
        self.is_inherited = False
        _processes.add(self)
        threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()

    def disown(self) -> None:
        """The process ends when its input closes, so a forked child must not keep that open."""
        self.is_inherited = True
        requests = self._process.stdin
        if requests and not requests.closed:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), requests.fileno(), inheritable=False)

    def _listen(self, answers: IO[str]) -> None:
        waiting = self._waiting if self._waiting is not None else {}
        with answers:
            for line in answers:
                answer = json.loads(line)
                waiting.pop(answer["id"]).set_result(answer)
        with self._lock:
            self._waiting = None
        for future in waiting.values():
            future.set_exception(Unavailable("the connection was closed before the answer came"))

    def send(self, kind: str, body: object) -> Any:
        future: Future[Any] = Future()
        number = next(self._numbers)
        line = json.dumps({"id": number, "request": {kind: body}}, allow_nan=False, ensure_ascii=False)
        # As in a guest, half of a surrogate pair becomes a question mark.
        line = line.encode(errors="replace").decode()
        if self.is_inherited:
            raise Unavailable("the connection belongs to the parent of this process", "make a new one")
        with self._lock:
            requests = self._process.stdin
            if self._waiting is None or requests is None or requests.closed:
                raise Unavailable("the connection is closed", "make a new one")
            self._waiting[number] = future
            print(line, file=requests, flush=True)
        answer = future.result()
        if "error" in answer:
            raise _errors.from_json(answer["error"])
        return answer["answer"]

    def close(self) -> None:
        if self.is_inherited:
            return
        with self._lock, suppress(BrokenPipeError):
            if self._process.stdin:
                self._process.stdin.close()
        self._process.wait()


_processes: weakref.WeakSet[_Process] = weakref.WeakSet()


def _disown_processes() -> None:
    for process in _processes:
        process.disown()


os.register_at_fork(after_in_child=_disown_processes)


class _Kernel(JsonHost):
    def __init__(self, setup: dict[str, Any], tools: Mapping[str, Callable[..., Any]]) -> None:
        self._process = _Process()
        self._tools = tools
        try:
            self._send("setup", setup)
        except BaseException:
            self.close()
            raise

    def _send(self, kind: str, body: object) -> Any:
        try:
            return self._process.send(kind, body)
        except _errors.InputError as error:
            # A connection reports wrong settings as it does an outage.
            raise Unavailable(error.message, error.hint) from None

    def _exchange(self, call: dict[str, object]) -> Any:
        return self._send("call", call)

    def tool(self, name: str, args: dict[str, Any]) -> Any:
        if name not in self._tools:
            raise Denied(f"the tool `{name}` is not granted; pass it to `connect` in `tools`")
        try:
            return self._tools[name](**args)
        except Exception as error:
            raise Failed(f"{type(error).__name__}: {error}") from error

    def note(self, text: str) -> None:
        logging.getLogger("coevo").info(text)

    def close(self) -> None:
        self._process.close()
