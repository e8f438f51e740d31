"""Loads an OpenEvolve evaluator, and calls it.

It is part of the runner, so that no evaluation has to compile it. The evaluator too is compiled only once.
"""

from __future__ import annotations

import marshal
import os
import sys

from . import watch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def main(setting: dict[str, Any], stage: dict[str, Any] | None) -> object:
    """Gives the metrics and the artifacts that one `stage` reports.

    Without a stage, it gives the evaluator's bytecode and the names that the evaluator defines.
    """
    # The project's copy is in the working folder, or at its own path below that.
    top = os.getcwd()
    folder = os.path.join(top, setting["folder"]).rstrip("/")
    os.environ.update(setting["variables"])
    if sys.platform != "wasi":
        from . import native

        native.set_up(top, folder, setting)
    if setting["watch"]:
        with watch.Watch(top):
            return _run(folder, setting["evaluator"], stage)
    return _run(folder, setting["evaluator"], stage)


def _run(folder: str, evaluator: str, stage: dict[str, Any] | None) -> object:
    return _call(folder, evaluator, stage) if stage else _compile(folder, evaluator)


def _load(path: str, code: Any) -> dict[str, Any]:
    module = sys.modules["evaluation_module"] = type(sys)("evaluation_module")
    module.__file__ = path
    sys.path.insert(0, os.path.dirname(path))
    exec(code, vars(module))
    return vars(module)


def _compile(folder: str, evaluator: str) -> object:
    with open(f"{folder}/{evaluator}", "rb") as file:
        code = compile(file.read(), evaluator, "exec", dont_inherit=True)
    return marshal.dumps(code).hex(), list(_load(f"{folder}/{evaluator}", code))


def _call(folder: str, evaluator: str, stage: dict[str, Any]) -> object:
    names = _load(f"{folder}/{evaluator}", marshal.loads(bytes.fromhex(stage["bytecode"])))
    result = names[stage["function"]](f"{folder}/{stage['program']}", **stage["arguments"])
    return _plain(getattr(result, "metrics", result)), _plain(getattr(result, "artifacts", {}))


def _plain(value: object) -> object:
    """`value` as JSON can hold it. Whatever is no finite number, flag or dict becomes text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if value is None or isinstance(value, int) or (isinstance(value, float) and value - value == 0):
        return value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
