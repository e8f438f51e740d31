"""The native runner. It says `ready`, reads its job, and ends with a status and its text."""

from __future__ import annotations

import posix
import sys

import coevo

from . import codec, job, network
from .pipe_host import PipeHost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MISSING = (
    "a module of your own goes in the harness's folder; for a package, install it for the interpreter of "
    "`sandbox.python`, or list all that the harness needs in `sandbox.packages`"
)


def _remedy(error: BaseException) -> str | None:
    return _MISSING if isinstance(error, ModuleNotFoundError) else network.remedy()


def _run_coroutine(coroutine: Any) -> Any:
    import asyncio

    return asyncio.run(coroutine)


def main() -> None:
    host = PipeHost()
    coevo.use(host)
    host.send("ready")
    order = host.receive()

    # Packages come after the standard library here, and reach any Python that the guest starts.
    sys.path += order["packages"]
    for name, value in {"PYTHONPATH": ":".join(order["packages"]), **network.VARIABLES}.items():
        posix.putenv(name.encode(), value.encode())
        posix.environ[name.encode()] = value.encode()
    network.install(order["models"])

    status, text = job.run(order, posix.getcwd(), job.Backend(_remedy, _run_coroutine))
    job.flush()
    if not host.is_forked():
        host.send(f"ok {text}" if status == "ok" else f"{status} {codec.dumps(text)}")
    # A script ends as Python ends it, after its threads and exit handlers. A call is over when it returns.
    if order["function"] is not None:
        posix._exit(0)
