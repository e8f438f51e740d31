"""Sends coevo's jobs to Ray. It reads `NUMBER JOB` lines, and writes a line of JSON for each answer."""

import json
import logging
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import Future
from functools import partial

# How often Ray tries a job again when its worker or its node dies.
RETRIES = 8
# The number of the first answer, which says whether Ray could be reached.
GREETING = "0"


def failure(kind: str, cause: str, hint: str) -> str:
    """An answer that coevo reads as one of its own errors."""
    return json.dumps({"Err": {"kind": kind, "cause": cause, "hint": hint}})


def score(job: str) -> str:
    """Runs on a node, with that node's coevo, sandbox and keys."""
    program = shutil.which("coevo") or shutil.which("coevo", path=sysconfig.get_path("scripts"))
    if program is None:
        return failure("outage", "a node has no `coevo` on its PATH", "install coevo before `ray start` on every node")
    done = subprocess.run([program, "job"], input=job, capture_output=True, encoding="utf-8", check=False)
    if done.returncode != 0:
        raise ChildProcessError(f"`coevo job` ended with status {done.returncode}: {done.stderr[-500:]}")
    return done.stdout.strip()


def main(address: str) -> None:
    # The answers keep standard output to themselves. Whatever Ray prints goes to standard error.
    answers = open(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")  # noqa: SIM115 - open until the end
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Ray finishes jobs on threads of its own.
    lock = threading.Lock()

    def answer(number: str, text: str) -> None:
        with lock:
            print(f'{{"id": {number}, "answer": {text}}}', file=answers, flush=True)

    def finish(number: str, result: Future[str]) -> None:
        try:
            answer(number, result.result())
        except Exception as error:
            answer(number, failure("outage", f"Ray could not run a job: {error}", "check it with `ray status`"))

    try:
        import ray
    except ImportError:
        answer(GREETING, failure("input", "`python3` has no `ray` package", "activate the environment that has Ray"))
        return
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        cause = f"cannot reach Ray at `{address}`: {error}"
        answer(GREETING, failure("outage", cause, "give the address that `ray start --head` printed"))
        return
    answer(GREETING, '{"Ok": []}')

    remote = ray.remote(max_retries=RETRIES, retry_exceptions=True, scheduling_strategy="SPREAD")(score)
    for line in sys.stdin.buffer:
        number, job = line.decode().split(" ", 1)
        remote.remote(job).future().add_done_callback(partial(finish, number))


if __name__ == "__main__":
    main(sys.argv[1])
