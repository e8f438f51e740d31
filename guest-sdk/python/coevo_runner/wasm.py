"""The WebAssembly runner: an ordinary guest of the `harness` world, whose item is a job."""

import atexit
import binascii
import io
import sys
from typing import Any

import coevo
import wit_world
from componentize_py_types import Err
from wit_world.imports import calls, types

from . import codec, evaluator, files, job, report, snapshot  # noqa: F401 - guests import `evaluator`
from .wit_host import WitHost

_MISSING = (
    "WebAssembly guests have only the standard library, without ssl, ctypes, bz2 and lzma; "
    'for more, set `sandbox.kind = "native"` and list it in `sandbox.packages`'
)
_FAILURES = {
    "error": types.Failure_Error,
    "out-of-memory": types.Failure_OutOfMemory,
    "invalid-output": types.Failure_InvalidOutput,
}


def _remedy(error: BaseException) -> str | None:
    if isinstance(error, ModuleNotFoundError):
        return _MISSING
    return report.NO_NETWORK if report.arose_in(error, "/socket.py") else None


def _run_coroutine(coroutine: Any) -> Any:
    # asyncio is slow to import, and few guests need it.
    namespace: dict[str, Any] = {}
    exec(_event_loop, namespace)
    return namespace["run"](coroutine)


def _run(order: dict[str, Any]) -> tuple[str, str]:
    files.stdin_bytes = order.get("stdin_bytes", 0)
    files.add(order["entry"], order["source"].encode())
    for name, text in order["files"].items():
        files.add(name, text.encode())
    for name, text in order["binaries"].items():
        files.add(name, binascii.a2b_base64(text))
    for name in order.get("corpus", ()):
        files.mount(name)
    for name in order["files"]:
        # A guest's module hides a preloaded one, as it would hide one that is not loaded yet.
        if name.endswith(".py") and name != "coevo.py":
            sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__"), None)
    is_script = order["function"] is None
    _stdout.reconfigure(line_buffering=not is_script)
    result = job.run(order, files.ROOT, _BACKEND)
    if is_script:
        atexit._run_exitfuncs()
    job.flush(*files.opened)
    return result


class WitWorld(wit_world.WitWorld):  # type: ignore[misc]
    def solve(self, item: str) -> str:
        status, text = _run(codec.loads(item))
        if status != "ok":
            raise Err(_FAILURES[status](text.encode(errors="replace").decode()))
        return text


def _standard_stream(number: int, name: str) -> io.TextIOWrapper:
    raw = io.FileIO(number, "w" if number else "r", closefd=False)
    buffer = io.BufferedWriter(raw) if number else io.BufferedReader(raw)
    errors = "backslashreplace" if number else "strict"
    stream = io.TextIOWrapper(buffer, "utf-8", errors, "\n", line_buffering=True)
    vars(sys).update({name: stream, f"__{name}__": stream})
    return stream


def _rehearse(source: str) -> None:
    """Runs a job until its code is specialised, so that no guest spends time or dirties pages on that."""
    order = {"entry": "harness.py", "source": source, "function": "solve", "args": [{}], "files": {}, "binaries": {}}
    answer = types.Reply("text", types.Finish_Stop(), [], types.Usage(1, 1, False, None), None)
    chat, calls.chat = calls.chat, lambda request: answer
    for _ in range(64):
        assert _run(codec.loads(codec.dumps(order)))[0] == "ok"
        del sys.modules["harness"]
        sys.path.clear()
    calls.chat = chat
    files.clear()
    sys.path_importer_cache.clear()


with open(__file__.replace("wasm.py", "rehearsal.py")) as _file:
    _rehearsal = _file.read()
with open(__file__.replace("wasm.py", "event_loop.py")) as _file:
    _event_loop = compile(_file.read(), _file.name, "exec")
_BACKEND = job.Backend(_remedy, _run_coroutine)
snapshot.prepare()
_stdin, _stdout, _stderr = map(_standard_stream, range(3), ["stdin", "stdout", "stderr"])
coevo.use(WitHost())
atexit._clear()
_rehearse(_rehearsal)
snapshot.seal()
