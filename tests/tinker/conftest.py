"""The program that cargo has built, with the real SDK in its helper, against a scripted server."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
sys.path.insert(0, str(CHECKOUT / "tests/support"))

from tinker_server import TinkerServer  # noqa: E402
from tinker_task import write_task  # noqa: E402


class Coevo:
    def start(self, *arguments):
        command = [CHECKOUT / "target/release/coevo", *arguments]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def __call__(self, *arguments, code=0):
        """Runs it to its end, and gives all that it printed."""
        self.start(*arguments)
        self.stdout, stderr = self.process.communicate(timeout=600)
        assert self.process.returncode == code, self.stdout + stderr
        return self.stdout + stderr

    def json(self, *arguments):
        self(*arguments, "--json")
        return json.loads(self.stdout)


@pytest.fixture
def coevo():
    return Coevo()


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    """The server of the task in `task/`. No variable can lead to another."""
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("TINKER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    with TinkerServer() as server:
        write_task(tmp_path / "task", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def wait_for_helper(server):
    """Waits until the helper, which outlives coevo by a moment, has freed all but the saved states."""

    def wait():
        deadline = time.monotonic() + 60
        while server.runs or any("/weights/" not in path for path in list(server.checkpoints)):
            assert time.monotonic() < deadline, (server.runs.keys(), server.checkpoints.keys())
            time.sleep(0.05)

    return wait
