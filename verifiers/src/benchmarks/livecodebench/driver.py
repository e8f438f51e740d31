"""Runs solution.py on one test, with the names that LiveCodeBench's evaluator imports for it.

The empty files `widen` and `ignore-exit` are its options.
"""

import json
import os
import sys
from typing import Any

MODULES = "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys"


def widen() -> None:
    """Lets `len`, `bisect` and `array` take what they do with 64 bits. It slows a program down."""
    import array
    import builtins

    def wide_len(sized: Any, narrow_len: Any = len) -> Any:
        if isinstance(sized, range):
            return (sized[-1] - sized[0]) // sized.step + 1 if sized else 0
        return narrow_len(sized)

    narrow_array: Any = array.array
    vars(array)["array"] = lambda code, *values: narrow_array({"l": "q", "L": "Q"}.get(code, code), *values)
    vars(builtins)["len"] = wide_len
    # Without its part in C, `bisect` is its Python source.
    sys.modules["_bisect"] = None  # type: ignore[assignment]
    sys.modules.pop("bisect", None)


def load(name: str) -> dict[str, Any]:
    if os.path.exists("widen"):
        widen()
    sys.maxsize = 2**63 - 1  # Contest code takes it for infinity, and WebAssembly has 32 bits.
    scope: dict[str, Any] = {"__name__": name}
    modules = {module: __import__(module) for module in [*MODULES.split(), "json", "builtins", "typing"]}
    exec("".join(f"from {module} import *\n" for module in modules), scope)
    scope |= modules
    sys.setrecursionlimit(50_000)
    getattr(sys, "set_int_max_str_digits", int)(50_000)
    with open("solution.py", encoding="utf-8") as file:
        exec(compile(file.read(), "solution.py", "exec"), scope)
    return scope


def call(function: str, lines: str) -> str:
    scope = load("solution")
    target = getattr(scope["Solution"](), function) if "Solution" in scope else scope[function]
    result = target(*map(json.loads, lines.strip().split("\n")))
    result = list(result) if isinstance(result, tuple) else result
    text = json.dumps(result)
    # The evaluator compares with `==`, under which a nested tuple is not the list that JSON makes of it.
    return text if json.loads(text) == result else f"{result!r}, which is not JSON"


if __name__ == "__main__":
    try:
        load("__main__")
    except SystemExit:
        # The evaluator goes by what a program has printed, whatever its exit code.
        if not os.path.exists("ignore-exit"):
            raise
