"""Runs one job, on either back end: loads a module and calls it, or runs a script."""

from __future__ import annotations

import builtins
import sys

from . import codec, report

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# `site`, which would define these, is not loaded.
vars(builtins).update(exit=sys.exit, quit=sys.exit)


class Backend:
    """What differs between the back ends."""

    def __init__(self, remedy: Callable[[BaseException], str | None], run_coroutine: Callable[[Any], Any]) -> None:
        # What would mend an exception that comes of the sandbox, such as a module that is missing.
        self.remedy = remedy
        self.run_coroutine = run_coroutine


def run(job: dict[str, Any], root: str, backend: Backend) -> tuple[str, str]:
    """Gives `ok` and JSON, or a case of the ABI's `failure` and its reason.

    The guest's files are under `root`.
    """
    try:
        return _run(job, root, backend)
    except SystemExit as stop:
        return _exited(stop.code, is_script=job["function"] is None)
    except BaseException as error:
        # The parser reports deep nesting as a MemoryError.
        if isinstance(error, MemoryError) and "too complex" not in str(error):
            return "out-of-memory", "it asked for more memory than it may use (`limits.memory`)"
        if job.get("is_driver"):
            root = f"{root}/{job['entry']}".rpartition("/")[0]
        remedy = f"; {words}" if (words := backend.remedy(error)) else ""
        _complain(report.traceback(error, root).rstrip() + remedy)
        return "error", report.summary(error, root) + remedy


def _run(job: dict[str, Any], root: str, backend: Backend) -> tuple[str, str]:
    entry, function, args = job["entry"], job["function"], job["args"]
    path = f"{root}/{entry}"
    folder, _, file = path.rpartition("/")
    name = file.partition(".")[0]
    if function is None:
        name = "__main__"
    elif name in sys.modules or name in getattr(sys, "stdlib_module_names", ()):
        name = "__harness__"
    sys.path[:0] = dict.fromkeys([folder, root])
    sys.argv = [entry]
    module = sys.modules[name] = type(sys)(name)
    vars(module).update(__file__=path, __builtins__=builtins)
    exec(compile(job["source"], path, "exec", dont_inherit=True), vars(module))
    if function is None:
        return "ok", "null"
    target = vars(module).get(function)
    if not callable(target):
        return "error", f"`{entry}` defines no function `{function}`"
    if args is None:
        return "ok", "null"
    output = target(*args)
    if type(output).__name__ == "coroutine":
        output = backend.run_coroutine(output)
    try:
        return "ok", codec.dumps(output)
    except (TypeError, ValueError, RecursionError) as error:
        cause = "it holds NaN or infinity" if str(error).startswith("Out of range") else str(error)
        return "invalid-output", f"what `{function}` returned is not JSON: {cause}"


def _exited(code: object, is_script: bool) -> tuple[str, str]:
    if code is not None and not isinstance(code, int):
        _complain(str(code))
        code = 1
    if not is_script:
        return "error", f"it exited with code {int(code or 0)} and returned nothing"
    return ("error", f"it exited with code {int(code)}") if code else ("ok", "null")


def _complain(text: str) -> None:
    try:  # noqa: SIM105 - contextlib is slow to import
        print(text, file=sys.__stderr__)
    except (OSError, ValueError):
        pass


def flush(*others: Any) -> None:
    """Writes out what the guest printed, even to streams of its own."""
    for stream in (*others, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        try:  # noqa: SIM105
            stream.flush()  # type: ignore[union-attr]
        except Exception:
            pass
