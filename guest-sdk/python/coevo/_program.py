"""Starts the `coevo` program."""

from __future__ import annotations

import shutil
import subprocess
import sysconfig

from ._errors import Unavailable


def start(command: str) -> subprocess.Popen[str]:
    """Starts one of the program's private commands, which speak lines of JSON."""
    program = shutil.which("coevo", path=sysconfig.get_path("scripts")) or shutil.which("coevo")
    if program is None:
        raise Unavailable("the `coevo` program is not on PATH", "install coevo's wheel, which holds it")
    pipe = subprocess.PIPE
    # In a session of its own, it outlives a Ctrl-C that this program catches, and ends with its pipe.
    return subprocess.Popen([program, command], stdin=pipe, stdout=pipe, encoding="utf-8", start_new_session=True)
