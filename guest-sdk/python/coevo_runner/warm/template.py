"""The template: it imports packages, and then forks a guest for each link that the host sends.

It is told nothing of any guest. A guest learns its own folder and streams only once it is forked, and the template
reaps it without asking how it ended.
"""

from __future__ import annotations

import gc
import os
import sys

from .. import native, network
from . import namespaces, system
from .system import Link, call

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .randomness import Generators

_CONTROL = 3
_NAMESPACE_REQUESTS = 4
# A guest has standard input, output and error, and the channel for host calls.
_GUEST_DESCRIPTORS = 4
_P_PIDFD = 3
# Any other request is to fork.
_REAP = b"r"

# Every template has these, which are small.
_ALWAYS = ("coevo_runner.evaluator.native", "importlib.util", "math", "pkgutil", "runpy")


def serve() -> None:
    """Returns only in a guest, which is then confined."""
    control = Link(_CONTROL)
    try:
        plan, _ = control.receive()
        system.numbers = plan["calls"]
        _silence()
        if plan["filter"]:
            _leave_mounting_behind(control, bytes.fromhex(plan["filter"]))
        generators = _import_all(plan)
        control.send({"Ok": sorted({name.partition(".")[0] for name in sys.modules})})
        link = _fork_on_request(control)
    except BaseException as error:
        control.fail(error)
    control.socket.detach()
    try:
        _become_guest(link, generators)
    except BaseException as error:
        link.fail(error)
    # Nothing else of the template's or of the host's stays open.
    link.socket.detach()
    os.closerange(_GUEST_DESCRIPTORS, os.sysconf("SC_OPEN_MAX"))


def _silence() -> None:
    """No one reads what packages print as they load."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)
    os.close(nowhere)


def _leave_mounting_behind(control: Link, instructions: bytes) -> None:
    """Leaves this process to make namespaces, and goes on in a new one that has a guest's seccomp filter."""
    if os.fork():
        control.socket.close()
        namespaces.serve(Link(_NAMESPACE_REQUESTS))
    os.close(_NAMESPACE_REQUESTS)
    system.install_filter(instructions)


def _import_all(plan: dict[str, Any]) -> Generators:
    # Collecting would only slow the imports, and what they leave is never garbage.
    gc.disable()
    from .randomness import Generators

    native.prepare(plan["packages"])
    native.set_variables(plan["variables"])
    with Generators() as generators:
        for name in [*_ALWAYS, *plan["modules"]]:
            __import__(name)
    network.forget_attempt()
    sys.stdout.flush()
    sys.stderr.flush()
    _keep_leaders_going()
    # A guest's collector would otherwise write to, and so copy, nearly every page of the template.
    gc.freeze()
    gc.enable()
    return generators


def _keep_leaders_going() -> None:
    """A forked guest leads its own session and group, where asking for a new one would fail."""

    def tolerant(function: Callable[..., None]) -> Callable[..., None]:
        def unless_leader(*args: int) -> None:
            if any(arg not in (0, os.getpid()) for arg in args) or os.getsid(0) != os.getpid():
                function(*args)

        # With these it can be pickled, as a pool's `initializer` is.
        unless_leader.__module__ = "os"
        unless_leader.__qualname__ = function.__name__
        return unless_leader

    for name in ("setsid", "setpgrp", "setpgid"):
        setattr(os, name, tolerant(getattr(os, name)))


def _fork_on_request(control: Link) -> Link:
    """Answers the host's requests. It returns in each new process, with that process's link to the host."""
    while True:
        request, descriptors = control.receive_bytes(1)
        if request == _REAP:
            call("waitid", _P_PIDFD, descriptors[0], None, os.WEXITED | os.WNOHANG, None)
        else:
            link, *pid_namespace = descriptors
            if pid_namespace:
                call("setns", pid_namespace[0], 0)
            if system.is_new_process(os.fork):
                return Link(link)
        for descriptor in descriptors:
            os.close(descriptor)


def _become_guest(link: Link, generators: Generators) -> None:
    """Takes the guest's own streams, folders and confinement, and tells the host."""
    call("setsid")
    plan, descriptors = link.receive()
    for number, stream in enumerate(descriptors[:_GUEST_DESCRIPTORS]):
        os.dup2(stream, number)
    confinement = descriptors[_GUEST_DESCRIPTORS:]
    listeners = []
    if landlock := plan["landlock"]:
        # This narrows the template's domain to the guest's.
        call("landlock_restrict_self", confinement[0], 0)
        listeners.append(system.install_filter(bytes.fromhex(landlock["filter"]), landlock["flags"]))
    else:
        for namespace in confinement:
            call("setns", namespace, 0)
    system.drop_capabilities()
    os.chdir(plan["folder"])
    native.set_variables(plan["variables"])
    generators.reseed()
    link.send({"Ok": None}, listeners)
