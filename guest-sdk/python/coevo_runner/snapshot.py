"""Prepares the interpreter that every WebAssembly guest starts from. It runs once, at build time."""

import _functools
import gc
import importlib
import time
from collections.abc import Callable
from typing import Any

from . import files, stdlib

# A guest can import the rest of the standard library too, and pays for it in fuel.
_PRELOADED = """
    __future__ _strptime abc array ast atexit base64 bisect calendar cmath collections collections.abc
    concurrent.futures.thread contextlib copy csv dataclasses datetime decimal difflib doctest encodings.ascii
    encodings.latin_1 enum fnmatch fractions functools glob graphlib hashlib heapq html importlib.util inspect
    itertools json logging math numbers operator pathlib pickle pkgutil pprint queue random re runpy shlex shutil
    sqlite3 statistics string struct tempfile textwrap threading time traceback types typing unicodedata unittest uuid
    warnings weakref zlib
"""


def _avoid_c_recursion() -> None:
    """The C `lru_cache` overflows the stack within 900 calls. The Python one needs no C stack."""
    import functools

    del _functools._lru_cache_wrapper
    importlib.reload(functools)


def _run_threads_in_turn() -> None:
    """There are no threads, so each runs to its end as it starts. Contest code starts one for its deep stack."""
    import threading
    from concurrent.futures import Future, ThreadPoolExecutor

    def submit(_: object, function: Callable[..., object], /, *args: object, **kwargs: object) -> Future[object]:
        future: Future[object] = Future()
        try:
            future.set_result(function(*args, **kwargs))
        except Exception as error:
            future.set_exception(error)
        return future

    patches: list[tuple[Any, str, object]] = [
        (threading, "stack_size", lambda size=0: 0),
        (threading.Thread, "start", lambda thread: thread.run()),
        (threading.Thread, "join", lambda thread, timeout=None: None),
        (ThreadPoolExecutor, "submit", submit),
    ]
    for owner, name, replacement in patches:
        setattr(owner, name, replacement)


def _use_one_clock() -> None:
    """WASI has no processor clock, and the C library's stand-in counts from the time of this build."""
    for name in ("process_time", "thread_time"):
        vars(time).update({name: time.monotonic, f"{name}_ns": time.monotonic_ns})


def prepare() -> None:
    _avoid_c_recursion()
    _use_one_clock()
    stdlib.install()
    files.install()
    for name in _PRELOADED.split():
        importlib.import_module(name)
    _run_threads_in_turn()


_plugs: list[object] = []


def seal() -> None:
    """Fills the heap's holes, so that a guest allocates from one run of pages and copies few of the snapshot's."""
    gc.collect()
    _plugs.extend([None] * 200_000)
    run = bytes(4 << 20)  # Larger than any hole, so whatever lies beyond it came from no hole.
    count = 0
    for size in (1 << 16, 1 << 13, 1 << 10, 256, 128, 64, 32, 16, 2, 0):
        while count < len(_plugs) and id(plug := bytes(size) if size else object()) < id(run):
            _plugs[count] = plug
            count += 1
    del run
    gc.freeze()
