"""One call of the `coevo` program: its events, its requests to the caller's scorer, and how it ends."""

from __future__ import annotations

import asyncio
import inspect
import json
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any

from .. import _errors, _program
from .display import Display
from .draft import json_value
from .results import Event

Scorer = Callable[[dict[str, Any], Any], Any]

# A scorer that raises one of these could not make sense of the output, which fails that item. Any other exception may
# be an outage, which must never become a score, so it stops the work.
_ABOUT_THE_OUTPUT = (ArithmeticError, AssertionError, AttributeError, LookupError, SyntaxError, TypeError, ValueError)


def _wait_for(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """In a notebook this thread runs a loop already, so another thread must run the new one."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


def _as_score(returned: Any) -> Any:
    """What `verifier.py` would hand over. A truth is 1 or 0."""
    value = json_value(returned)
    if isinstance(value, dict):
        return {**value, "score": _as_score(value["score"])} if "score" in value else value
    return float(value) if isinstance(value, bool) else value


def _check_parameters(scorer: Scorer) -> None:
    try:
        inspect.signature(scorer).bind({}, "")
    except TypeError as fault:
        raise _errors.InputError(
            f"`score` cannot be called: {fault}", "give it the parameters `item, output`"
        ) from None
    except ValueError:
        # A built-in function may not show its parameters.
        pass


def _field_spelt_as(output: object, item: dict[str, Any]) -> str | None:
    """A field that is a number or a truth, and that the text `output` spells."""
    fields = (name for name, value in item.items() if isinstance(value, (int, float)) and str(value) == output)
    return next(fields, None)


def _read_lines(lines: IO[str], into: queue.SimpleQueue[Any]) -> None:
    """Runs on a thread of its own, where no interrupt can cut a line in two."""
    try:
        with lines:
            for line in lines:
                into.put(json.loads(line))
    finally:
        into.put(None)


class Call:
    """The scorer and the callback run on the caller's thread, one call at a time."""

    def __init__(
        self,
        scorer: Scorer | str | None = None,
        callback: Callable[[Event], object] | None = None,
        progress: bool = False,
    ) -> None:
        if callable(scorer):
            _check_parameters(scorer)
        self._scorer = scorer
        self._callback = callback
        self._display = Display(progress)
        self._folder: str | None = None
        # What stopped the work on this side: an interrupt, or an exception of the scorer's or the callback's.
        self._stop: BaseException | None = None
        self._first_fault: Exception | None = None
        self._faults = 0
        self._has_passed = False
        # A field that an output would have equalled, had it not been text.
        self._mistyped: str | None = None

    def run(self, request: dict[str, object]) -> Any:
        line = json.dumps(request)
        process = _program.start("api")
        assert process.stdin and process.stdout
        self._requests = process.stdin
        messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=_read_lines, args=[process.stdout, messages], daemon=True).start()
        try:
            self._write(line)
            response = self._follow(messages)
        finally:
            with suppress(BrokenPipeError):
                process.stdin.close()
            process.wait()
            self._display.close()
        return self._conclude(response, process.returncode)

    def _write(self, line: str) -> None:
        # If the program has ended, the end of its messages says so.
        with suppress(BrokenPipeError):
            self._requests.write(line + "\n")
            self._requests.flush()

    def _follow(self, messages: queue.SimpleQueue[Any]) -> Any:
        """Handles messages up to the last one, which it gives. After a stop, the program still stores its replies."""
        while True:
            try:
                message = messages.get()
                if message is None or "result" in message:
                    return message
                if "event" in message:
                    self._notify(Event(message["event"], message["data"]))
                elif self._stop is None:
                    self._write(json.dumps({"scored": {"id": message["id"], "answer": self._score(message["score"])}}))
            except BaseException as stop:
                self._stop = self._stop or stop
                self._write('"cancel"')

    def _warn_if_mistyped(self) -> None:
        if self._mistyped and not self._has_passed:
            field, self._mistyped, self._has_passed = self._mistyped, None, True
            self._display.say(
                f"warning: every score so far is 0, though an output spelt the field `{field}`, which is not text; "
                f"compare with `str(item[{field!r}])`"
            )

    def _notify(self, event: Event) -> None:
        if event.kind == "began":
            self._folder = event.data["folder"]
        if event.kind == "candidate":
            self._warn_if_mistyped()
        self._display.show(event)
        if self._callback and self._stop is None:
            self._callback(event)

    def _score(self, arguments: str) -> dict[str, str]:
        if not callable(self._scorer):
            raise _errors.InputError("the `function` verifier needs a function", "pass one as `score`")
        item, output = json.loads(arguments)
        try:
            returned = self._scorer(item, output)
            score = _as_score(_wait_for(returned) if inspect.iscoroutine(returned) else returned)
        except _ABOUT_THE_OUTPUT as fault:
            if isinstance(fault, OSError):
                raise
            words = f"{type(fault).__name__}: {fault}".encode(errors="replace").decode()
            self._faults += 1
            if self._first_fault is None:
                self._first_fault = fault
                self._notify(Event("warning", {"text": f"`score` raised {words!r}, which fails that item"}))
            return {"Err": words}
        self._has_passed = self._has_passed or bool(score)
        if not score:
            self._mistyped = self._mistyped or _field_spelt_as(output, item)
        return {"Ok": json.dumps(score)}

    def _conclude(self, response: Any, exit_code: int) -> Any:
        way_on = self._folder and f"call `optimize` again with `out={self._folder!r}` to continue the run"
        self._warn_if_mistyped()
        if self._faults > 1:
            self._display.say(f"warning: `score` raised {self._faults} times, and each of those items has failed")
        if self._stop:
            if way_on:
                self._display.say(f"Stopped; {way_on}.")
            raise self._stop
        if response is None:
            raise _errors.Unavailable(f"the `coevo` program ended with code {exit_code}", way_on)
        if not response["error"]:
            return response["result"]
        error = _errors.from_json(response["error"])
        if isinstance(error, _errors.Unavailable) and "new run" not in (error.hint or ""):
            error.hint = "\n      ".join(filter(None, [error.hint, way_on])) or None
        raise error from self._first_fault
