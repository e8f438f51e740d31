"""Runs a coding agent on the files of one proposal, inside the native sandbox, and returns what it changed."""

from __future__ import annotations

import os
import secrets
import shlex
import socket
import string
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import coevo
from coevo import _bridge, _host
from coevo._bridge.server import Bridge

WORKSPACE = Path("workspace").absolute()
PROGRAM = WORKSPACE / "program"
# Folders that tools leave beside source code.
IGNORED = {"__pycache__", "node_modules", "target"}
QUOTED_BYTES = 1500


class Policy(coevo.Host):
    """Passes the agent's requests on, and says when it must end."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.host = _host.current
        self.job = job
        self.turns = self.tokens = 0
        self.limit_met: str | None = None
        self.last_refusal: str | None = None
        self.must_end = threading.Event()

    def chat(self, request: dict[str, Any]) -> coevo.Reply:
        for name, used in [("turns", self.turns), ("tokens", self.tokens)]:
            if used >= self.job[name]:
                self.limit_met = f"it met `search.command.{name}`"
                self.must_end.set()
                raise coevo.Denied(self.limit_met)
        self.turns += 1
        try:
            # The program asks for as many tokens as its own vendor's model can write.
            reply = self.host.chat({**request, "max_tokens": self.job["max_tokens"]})
        except coevo.HostError as error:
            self.last_refusal = str(error)
            raise
        self.tokens += reply.usage.input_tokens + reply.usage.output_tokens
        return reply

    def tool(self, name: str, args: dict[str, Any]) -> Any:
        return self.host.tool(name, args)


def write_files(files: dict[str, str]) -> None:
    for name, text in files.items():
        path = WORKSPACE / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())


def changed_files(originals: dict[str, str]) -> dict[str, str]:
    """The text files of the program that differ from those that it began with."""
    changed = {}
    for path in sorted(PROGRAM.rglob("*")):
        name = path.relative_to(PROGRAM)
        if not path.is_file() or any(part.startswith(".") or part in IGNORED for part in name.parts):
            continue
        try:
            text = path.read_bytes().decode()
        except (OSError, UnicodeDecodeError):
            continue
        if text != originals.get(f"program/{name}"):
            changed[str(name)] = text
    return changed


def run_trial(items: list[str], originals: dict[str, str]) -> dict[str, object]:
    try:
        result = coevo.tool("try", files=changed_files(originals), items=items)
    except coevo.HostError as error:
        return {"ok": False, "text": f"Error: {error}"}
    write_files(result["files"])
    return {"ok": True, "text": result["text"]}


def write_try(url: str, key: str) -> None:
    words = [sys.executable, "-I", "-S", os.path.abspath("trial.py"), f"{url}/try", key]
    with open(os.open(WORKSPACE / "try", os.O_WRONLY | os.O_CREAT, 0o755), "w") as script:
        script.write(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')


def passed_connections(descriptor: int) -> Iterator[socket.socket]:
    """Under Landlock there is no TCP, and coevo hands over the other end of each socket that a program makes."""
    os.set_inheritable(descriptor, False)
    source = socket.socket(fileno=descriptor)
    while descriptors := socket.recv_fds(source, 1, 1)[1]:
        yield socket.socket(fileno=descriptors[0])


def connections(port: int) -> Iterator[socket.socket]:
    if descriptor := os.environ.pop("COEVO_LOOPBACK_DESCRIPTOR", None):
        return passed_connections(int(descriptor))
    listener = socket.create_server((_bridge.HOST, port))
    return iter(lambda: listener.accept()[0], None)


def start_bridge(job: dict[str, Any]) -> dict[str, str]:
    """Gives the variables that lead a program to the bridge."""
    port = int(os.environ["COEVO_LOOPBACK_PORT"])
    # On macOS the port is the machine's own, so other programs could reach it.
    key = "coevo-" + secrets.token_hex(16)
    bridge = Bridge([job["role"]], key=key, routes={"/try": lambda body: run_trial(body["items"], job["files"])})
    incoming = connections(port)

    def serve() -> None:
        for connection in incoming:
            bridge.start(connection)

    threading.Thread(target=serve, daemon=True).start()
    write_try(_bridge.url(port), key)
    return _bridge.variables(port, key)


def ending_of(file: IO[bytes]) -> str:
    file.seek(max(0, os.fstat(file.fileno()).st_size - QUOTED_BYTES))
    return file.read().decode(errors="replace").strip()


def main(job: dict[str, Any]) -> dict[str, object]:
    write_files(job["files"])
    policy = Policy(job)
    coevo.use(policy)
    variables = {**os.environ, **start_bridge(job), "PWD": str(WORKSPACE)}
    variables["PATH"] = ":".join([*job["path"], variables["PATH"]])

    def expanded(text: str) -> str:
        return string.Template(text).safe_substitute(variables) if "$" in text else text

    argv = [job["program"], *map(expanded, job["arguments"])]
    variables.update({name: expanded(value) for name, value in job["env"].items()})
    with tempfile.TemporaryFile() as stdin, tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        stdin.write(job["prompt"].encode())
        stdin.seek(0)
        try:
            process = subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=stderr, cwd=WORKSPACE, env=variables)
        except (FileNotFoundError, PermissionError):
            cause = "is not executable, or the interpreter on its first line is not in `readable`"
            return {"files": {}, "summary": "", "fault": f"`{job['program']}` {cause}"}

        def wait() -> None:
            process.wait()
            policy.must_end.set()

        threading.Thread(target=wait, daemon=True).start()
        policy.must_end.wait()
        process.kill()
        summary, complaint = ending_of(stdout), ending_of(stderr)

    fault = policy.limit_met
    if not fault and process.returncode:
        words = "\n".join(filter(None, [complaint, summary, policy.last_refusal]))
        fault = f"it exited with code {process.returncode}: {words}".rstrip(": ")
    return {"files": changed_files(job["files"]), "summary": "" if fault else summary, "fault": fault}
