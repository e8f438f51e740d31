"""Guests that need memory, disk or time of the machine, and some that use it up."""

import contextlib
import os
import signal
import subprocess
import time

import coevo

MIB = 1 << 20


def hold(mebibytes, notes_first):
    """Waits for a model while it holds memory."""
    if notes_first:
        coevo.note("starting")
    held = b"x" * (mebibytes * MIB)
    time.sleep(0.3)
    return [coevo.complete("hello"), len(held) // MIB]


def hold_and_solve(mebibytes):
    held = b"x" * (mebibytes * MIB)
    ran = coevo.run(f"import time; held = b'x' * {len(held)}; time.sleep(0.05); print(len(held) >> 20)")
    return ran.stdout


def work():
    coevo.complete("hello")
    time.sleep(0.3)
    return sum(range(2_000_000)) > 0


def converse(seconds):
    """Has a child by which a test can find it, and waits twice for a model."""
    subprocess.Popen(["sleep", seconds])
    return [coevo.complete("first"), coevo.complete("second")]


def signal_itself(name):
    coevo.complete("hello")
    os.kill(os.getpid(), getattr(signal, name))


def save():
    coevo.complete("hello")
    with open("saved", "wb") as file:
        return file.write(b"x" * MIB) // MIB


def fill():
    with open("large", "wb", buffering=0) as file:
        while True:
            file.write(b"x" * MIB)


def fill_and_solve():
    with contextlib.suppress(OSError):
        fill()
    return coevo.run("print(1)", stdin="input").status


def solve_between_requests():
    coevo.complete("first")
    status = coevo.run("print(1)", stdin="input").status
    coevo.complete("second")
    return status
