"""Runs an evolved harness in your own program, unchanged.

    from coevo.live import connect
    from harness import solve

    with connect("openai/my-model@http://127.0.0.1:8000/v1"):
        print(solve({"text": "play some jazz"}))

The harness itself runs in your process, with no sandbox. Its model calls and solvers go through the `coevo` program,
so they behave as they did in the search.
"""

from __future__ import annotations

import itertools
import json
import logging
import shutil
import subprocess
import sysconfig
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import IO, Any

from ._host import use
from ._json_host import JsonHost
from ._values import Denied, Failed

__all__ = ["Unavailable", "connect"]


class Unavailable(Exception):
    """A model or the sandbox failed after its retries, or the settings are wrong. It is no `HostError`."""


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


class _Kernel(JsonHost):
    """A `coevo` process that answers numbered calls, side by side."""

    def __init__(self, setup: dict[str, Any], tools: Mapping[str, Callable[..., Any]]) -> None:
        program = shutil.which("coevo", path=sysconfig.get_path("scripts")) or shutil.which("coevo")
        if program is None:
            raise Unavailable("the `coevo` program is not on PATH\n\nhint: install coevo's wheel, which holds it")
        pipe = subprocess.PIPE
        # In a session of its own, it outlives a Ctrl-C that the program catches, and ends with its pipe.
        self._process = subprocess.Popen(
            [program, "host"], stdin=pipe, stdout=pipe, encoding="utf-8", start_new_session=True
        )
        self._tools = tools
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] | None = {}
        self._lock = threading.Lock()
        threading.Thread(target=self._listen, args=[self._process.stdout], daemon=True).start()
        try:
            self._send("setup", setup)
        except BaseException:
            self.close()
            raise

    def _listen(self, answers: IO[str]) -> None:
        waiting = self._waiting if self._waiting is not None else {}
        with answers:
            for line in answers:
                answer = json.loads(line)
                waiting.pop(answer["id"]).set_result(answer)
        with self._lock:
            self._waiting = None
        for future in waiting.values():
            future.set_result({"error": "the connection was closed before the answer came"})

    def _send(self, kind: str, body: object) -> Any:
        future: Future[Any] = Future()
        number = next(self._numbers)
        line = json.dumps({"id": number, "request": {kind: body}}, allow_nan=False)
        with self._lock:
            requests = self._process.stdin
            if self._waiting is None or requests is None or requests.closed:
                raise Unavailable("the connection is closed\n\nhint: call `connect` again")
            self._waiting[number] = future
            print(line, file=requests, flush=True)
        answer = future.result()
        if "error" in answer:
            raise Unavailable(answer["error"])
        return answer["answer"]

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
        with self._lock:
            if self._process.stdin:
                self._process.stdin.close()
        self._process.wait()
