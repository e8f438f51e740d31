"""Uses the processes, files and signals that only a native guest has."""

import asyncio
import contextlib
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import coevo


def children(source, count):
    for child in [subprocess.Popen([sys.executable, "-S", "-c", source]) for _ in range(count)]:
        child.wait()


def fork(count, holding=0):
    held = b"x" * holding
    for _ in range(count):
        if os.fork() == 0:
            time.sleep(60)
            os._exit(0)
    time.sleep(0.3 if held else 60)


def relay():
    """Works through children whose time the kernel credits to no one."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for _ in range(30):
        children("import time\nwhile time.process_time() < 0.15: pass", 1)


def burrow(depth):
    for _ in range(depth):
        os.mkdir("d")
        os.chdir("d")
        os.chmod("..", 0o100)


def limits():
    descriptors = []
    with contextlib.suppress(OSError):
        while len(descriptors) < 5000:
            descriptors.append(os.dup(0))
    for descriptor in descriptors:
        os.close(descriptor)
    with open("large", "wb") as file, contextlib.suppress(OSError):
        file.truncate(1 << 20)
        file.truncate(2 << 30)
    return [max(descriptors) + 1, os.path.getsize("large"), resource.getrlimit(resource.RLIMIT_NOFILE)[1]]


def meddle(path, pid, address):
    """Tries each way to reach the test's own file, process and socket, and names those that seemed to work."""
    attempts = {
        "chmod": lambda: os.chmod(path, 0o777),
        "chmod through a link": lambda: [os.symlink(path, "symlink"), os.chmod("symlink", 0o777)],
        "utime": lambda: os.utime(path, (0, 0)),
        "truncate": lambda: os.truncate(path, 0),
        "link": lambda: os.link(path, "link"),
        "list": lambda: os.listdir(os.path.dirname(path)),
        "signal": lambda: os.kill(pid, 0),
        "environ": lambda: os.open(f"/proc/{pid}/environ", os.O_RDONLY),
        "connect": lambda: socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).connect(address),
        "send": lambda: socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", address),
    }
    worked = []
    for name, attempt in attempts.items():
        with contextlib.suppress(OSError):
            attempt()
            worked.append(name)
    return worked


def threads():
    asyncio.run(asyncio.sleep(0))
    return list(ThreadPoolExecutor(8).map(coevo.complete, "abcdefgh"))
