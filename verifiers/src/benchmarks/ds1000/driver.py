"""Runs a DS-1000 problem's tests on a snippet."""

import contextlib
import importlib.util
import os
import tempfile
from collections.abc import Iterable
from typing import Any

COMPARING_METHODS = (
    "__eq__",
    "__ne__",
    "__lt__",
    "__le__",
    "__gt__",
    "__ge__",
    "__sub__",
    "__rsub__",
    "__getattr__",
    "__array_function__",
    "__array_ufunc__",
)


def missing(modules: list[str]) -> str:
    return ", ".join(module for module in modules if importlib.util.find_spec(module) is None)


def is_rigged(result: object, depth: int = 4) -> bool:
    """Whether `result` is or holds an object that decides for itself what it equals."""
    kind = type(result)
    for name in COMPARING_METHODS:
        code = getattr(getattr(kind, name, None), "__code__", None)
        if code and code.co_filename == "<string>":  # The snippet defined it.
            return True
    with contextlib.suppress(Exception):
        if not hasattr(result, "shape") and (result == object()) is True:
            return True
    return depth > 0 and any(is_rigged(part, depth - 1) for part in parts(result))


def parts(result: Any) -> Iterable[object]:
    """The Python objects in a container, an array or a data frame."""
    if isinstance(result, dict):
        return result.values()
    if isinstance(result, (list, tuple, set)):
        return result
    if type(result).__module__.startswith(("numpy", "pandas")) and hasattr(result, "__array__"):
        array = result.__array__()
        return array.flat if array.dtype == object else ()
    return ()


def main(context: str, snippet: str, nonce: int, checks_results: bool) -> object:
    """`nonce` when the tests pass, or with it why they could not load. A snippet that fails them raises."""
    os.chdir(tempfile.mkdtemp())
    os.environ.update(MPLBACKEND="Agg", CUDA_VISIBLE_DEVICES="-1", TF_CPP_MIN_LOG_LEVEL="3")
    scope: dict[str, Any] = {}
    try:
        exec(context, scope)
    except Exception as error:
        return [nonce, f"{type(error).__name__}: {error}"]
    if checks_results and (compare := scope.get("exec_test")):
        scope["exec_test"] = lambda result, *others: not is_rigged(result) and compare(result, *others)
    scope["test_execution"](snippet)
    if "test_string" in scope:
        scope["test_string"](snippet)
    return nonce
