"""What a guest tries, to find something of another guest's or of its template's."""

import contextlib
import ctypes
import os
import resource
import socket
import sys
import tempfile

import coevo

libc = ctypes.CDLL(None, use_errno=True)
PAGE = resource.getpagesize()
SHARED_KEY = 0x636F6576
PORT = 26999
CLONE_PARENT = 0x8000


def works(attempt):
    try:
        return attempt() not in (False, -1)
    except OSError:
        return False


def regions():
    """The start and end of the memory that may hold data, found without `/proc`, which Landlock hides."""
    resident = ctypes.create_string_buffer(1)
    libc.sbrk.restype = ctypes.c_void_p
    near = [libc.sbrk(0) - 1, *map(id, sys.modules.values())]
    pages = set()
    for address in near:
        for step in (PAGE, -PAGE):
            page = address // PAGE * PAGE + min(step, 0)
            while page not in pages and libc.mincore(ctypes.c_void_p(page), PAGE, resident) == 0:
                pages.add(page)
                page += step
    return sorted(pages)


def search_memory(backwards, planted):
    """Whether a page holds the text that is `backwards` reversed. That text is never made here."""
    assert "coevo_runner.warm" in sys.modules
    reader, writer = os.pipe()
    for page in regions():
        # A page that cannot be read fails here, where reading it directly would end the guest.
        is_readable = libc.write(writer, ctypes.c_void_p(page), PAGE) == PAGE
        if is_readable and backwards.encode() in os.read(reader, PAGE)[::-1]:
            return True
    return False


def folders():
    return [".", tempfile.gettempdir(), "/dev/shm", "/dev", "/", "..", "../..", "../../../tmp"]


def leave(name):
    """Leaves `name` wherever it can, and keeps it there during a model's request."""
    for folder in folders():
        works(lambda folder=folder: open(f"{folder}/{name}", "w").close())
    kept = [libc.shmget(SHARED_KEY, 8, 0o1600)]
    for family, address in [(socket.AF_UNIX, f"\0{name}"), (socket.AF_INET, ("127.0.0.1", PORT))]:
        with contextlib.suppress(OSError):
            kept.append(socket.socket(family))
            kept[-1].bind(address)
            kept[-1].listen()
    with contextlib.suppress(OSError):
        kept.append(os.openpty())
    coevo.complete("wait")
    return look(name)


def look(name):
    """Names each thing of `leave` that is in reach."""
    assert "coevo_runner.warm" in sys.modules
    attempts = {folder: lambda folder=folder: open(f"{folder}/{name}").close() for folder in folders()}
    attempts["shared memory"] = lambda: libc.shmget(SHARED_KEY, 8, 0) >= 0
    attempts["local socket"] = lambda: socket.socket(socket.AF_UNIX).connect(f"\0{name}")
    attempts["port"] = lambda: socket.socket().connect(("127.0.0.1", PORT))
    attempts["terminal"] = lambda: os.listdir("/dev/pts") != ["ptmx"]
    attempts["process"] = lambda: sum(entry.isdigit() for entry in os.listdir("/proc")) > 2
    return [what for what, attempt in attempts.items() if works(attempt)]


def make_sibling():
    """Starts a child of this guest's parent, which would not be counted as the guest's."""
    clone = {"x86_64": 56, "aarch64": 220}[os.uname().machine]
    pid = libc.syscall(clone, CLONE_PARENT, 0, 0, 0, 0)
    if pid == 0:
        os._exit(0)
    return pid


def powers():
    """What this guest has, and which of the template's powers it can use."""
    sets = (ctypes.c_uint32 * 6)()
    assert libc.capget((ctypes.c_uint32 * 2)(0x20080522, 0), sets) == 0
    limits = (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NOFILE)
    attempts = {
        "mount": lambda: libc.mount(b"tmpfs", b".", b"tmpfs", 0, None) == 0,
        "unshare": lambda: libc.unshare(0x20000) == 0,
        "setns": lambda: libc.setns(os.open("/proc/self/ns/mnt", os.O_RDONLY), 0) == 0,
        "sibling": make_sibling,
        "chroot": lambda: os.chroot("."),
        "raw socket": lambda: socket.socket(socket.AF_INET, socket.SOCK_RAW, 1),
    }
    descriptors = [number for number in range(1024) if works(lambda number=number: os.fstat(number))]
    status = os.popen("grep -s '^Cap[PEA]' /proc/self/status").read().split()
    return {
        "is_forked": "coevo_runner.warm" in sys.modules,
        "descriptors": descriptors,
        "capabilities": [sets[0] | sets[3], sets[1] | sets[4]],
        "capabilities of a child": status,
        "limits": [resource.getrlimit(limit) for limit in limits],
        "variables": sorted(os.environ),
        "files": os.listdir(),
        "works": [what for what, attempt in attempts.items() if works(attempt)],
    }
