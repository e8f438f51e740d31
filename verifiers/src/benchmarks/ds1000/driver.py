"""Runs a DS-1000 problem's tests on a snippet."""

import importlib.util
import os
import tempfile
from typing import Any


def missing(modules: list[str]) -> str:
    return ", ".join(module for module in modules if importlib.util.find_spec(module) is None)


def main(context: str, snippet: str, nonce: int) -> object:
    """`nonce` when the tests pass, or with it why they could not load. A snippet that fails them raises."""
    os.chdir(tempfile.mkdtemp())
    os.environ.update(MPLBACKEND="Agg", CUDA_VISIBLE_DEVICES="-1", TF_CPP_MIN_LOG_LEVEL="3")
    scope: dict[str, Any] = {}
    try:
        exec(context, scope)
    except Exception as error:
        return [nonce, f"{type(error).__name__}: {error}"]
    scope["test_execution"](snippet)
    if "test_string" in scope:
        scope["test_string"](snippet)
    return nonce
