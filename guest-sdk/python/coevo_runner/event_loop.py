"""An event loop for WebAssembly, where asyncio's own cannot start for want of sockets."""

import asyncio
import time
from typing import Any


class _Sleeper:
    """Stands for a selector. Nothing but a timer can ever be waited for."""

    def select(self, timeout: float | None) -> list[object]:
        if timeout is None:
            raise RuntimeError("every task waits for another, so none can go on")
        if timeout:
            time.sleep(timeout)
        return []


class _Loop(asyncio.BaseEventLoop):
    _selector = _Sleeper()

    def _process_events(self, events: list[object]) -> None:
        """There are none."""

    def _write_to_self(self) -> None:
        """There is no other thread that could need to wake the loop."""


def run(coroutine: Any) -> Any:
    loop = _Loop()
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.close()
