"""The native runner. It says `ready`, reads its job, and ends with a status and its text."""

import posix
import sys

import coevo

from . import codec, job
from .pipe_host import PipeHost

_MISSING = "list its package in `sandbox.packages`, or name an interpreter that has it in `sandbox.python`"


def main() -> None:
    host = PipeHost()
    coevo.use(host)
    host.send("ready")
    order = host.receive()

    # Packages come after the standard library here, and reach any Python that the guest starts.
    sys.path += order["packages"]
    path = ":".join(order["packages"]).encode()
    posix.putenv(b"PYTHONPATH", path)
    posix.environ[b"PYTHONPATH"] = path

    status, text = job.run(order, posix.getcwd(), _MISSING)
    job.flush()
    if not host.is_forked():
        host.send(f"ok {text}" if status == "ok" else f"{status} {codec.dumps(text)}")
    # A script ends as Python ends it, after its threads and exit handlers. A call is over when it returns.
    if order["function"] is not None:
        posix._exit(0)
