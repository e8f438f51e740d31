"""Shows progress: in place in a notebook or on a terminal, and as occasional lines anywhere else."""

from __future__ import annotations

import shutil
import sys
import time
from typing import Any

from .results import Event

_REDRAW_SECONDS = 0.2
_LOG_SECONDS = 10.0
_BAR_WIDTH = 20


def _notebook() -> Any:
    """IPython's `display` module, if this program is a notebook's kernel."""
    ipython = sys.modules.get("IPython")
    return sys.modules.get("IPython.display") if ipython and hasattr(ipython.get_ipython(), "kernel") else None


def _spend(spend: dict[str, Any]) -> str:
    roles = spend["roles"].values()
    tokens = sum(role["input_tokens"] + role["output_tokens"] + role.get("trained_tokens", 0) for role in roles)
    dollars = [role["dollars"] for role in roles]
    price = f" (${sum(dollars):.2f})" if dollars and None not in dollars else ""
    return f"{tokens:,} tokens{price}"


class Display:
    def __init__(self, shows_progress: bool) -> None:
        self._shows_progress = shows_progress
        self._notebook = _notebook()
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._interval = _REDRAW_SECONDS if self._notebook or self._is_terminal else _LOG_SECONDS
        self._drawn = time.monotonic()
        self._parts = {"progress": "", "status": "", "spend": ""}
        self._handle: Any = None

    def show(self, event: Event) -> None:
        data = event.data
        if event.kind == "warning":
            self.say(f"warning: {data['text']}")
        elif not self._shows_progress:
            return
        elif event.kind == "message":
            self.say(data["text"])
        elif event.kind == "progress":
            filled = _BAR_WIDTH * data["done"] // max(data["total"], 1)
            self._parts["progress"] = f"{data['label']} [{'=' * filled:{_BAR_WIDTH}}] {data['done']}/{data['total']}"
        elif event.kind == "status":
            self._parts["status"] = data["text"]
        elif event.kind == "spend":
            self._parts["spend"] = _spend(data)
        if time.monotonic() - self._drawn >= self._interval:
            self._draw()

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        line = "; ".join(filter(None, self._parts.values()))
        if not line:
            return
        if not self._notebook and self._is_terminal:
            print(f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)
        elif not self._notebook:
            print(line, file=sys.stderr)
        elif self._handle:
            self._handle.update({"text/plain": line}, raw=True)
        else:
            self._handle = self._notebook.display({"text/plain": line}, raw=True, display_id=True)

    def _erase(self) -> None:
        if self._is_terminal and not self._notebook and any(self._parts.values()):
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def say(self, text: str) -> None:
        self._erase()
        print(text, file=sys.stderr)

    def close(self) -> None:
        if self._notebook:
            self._draw()
        self._erase()
