"""The native runner. It says `ready`, reads its job, and ends with a status and its text."""

from __future__ import annotations

import posix
import sys

import coevo

from . import codec, job, network, patches
from .pipe_host import PipeHost

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MISSING = (
    "a module of your own goes in the harness's folder; for a package, install it for the interpreter of "
    "`sandbox.python`, or list all that the harness needs in `sandbox.packages`"
)
_NO_SHARED_MEMORY = (
    "the pools, queues and locks of `multiprocessing` need /dev/shm, which a guest under Landlock does not have; "
    "install bubblewrap, or use threads or `subprocess`"
)


def _remedy(error: BaseException) -> str | None:
    return _MISSING if isinstance(error, ModuleNotFoundError) else network.remedy()


def _run_coroutine(coroutine: Any) -> Any:
    import asyncio

    return asyncio.run(coroutine)


def _explain_locks(synchronize: Any) -> None:
    """Has the error of a lock that Landlock refuses name its cause, even where the guest catches it."""
    create = synchronize.SemLock.__init__

    def create_or_explain(*args: object, **options: object) -> None:
        try:
            create(*args, **options)
        except PermissionError as error:
            raise PermissionError(error.errno, _NO_SHARED_MEMORY) from None

    synchronize.SemLock.__init__ = create_or_explain


def set_variables(variables: dict[str, str]) -> None:
    """Like `os.environ.update`, without the time that importing `os` takes."""
    for name, value in variables.items():
        posix.putenv(name.encode(), value.encode())
        posix.environ[name.encode()] = value.encode()


def prepare(packages: list[str]) -> None:
    """Does what is the same for every job."""
    # Packages come after the standard library here, and reach any Python that the guest starts.
    sys.path += packages
    set_variables({"PYTHONPATH": ":".join(packages), **network.VARIABLES})
    patches.on_import("socket", network.patch)
    patches.on_import("multiprocessing.synchronize", _explain_locks)


def main(is_prepared: bool = False) -> None:
    host = PipeHost()
    coevo.use(host)
    host.send("ready")
    order = host.receive()
    if not is_prepared:
        prepare(order["packages"])
    network.roles = order["models"]

    status, text = job.run(order, posix.getcwd(), job.Backend(_remedy, _run_coroutine))
    job.flush()
    if not host.is_forked():
        host.send(f"ok {text}" if status == "ok" else f"{status} {codec.dumps(text)}")
    # A script ends as Python ends it, after its threads and exit handlers. A call is over when it returns.
    if order["function"] is not None:
        posix._exit(0)
