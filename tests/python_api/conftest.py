"""The Python API runs against the program that cargo has built, and scripted models."""

import os
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
sys.path[:0] = [str(CHECKOUT / "guest-sdk/python"), str(CHECKOUT / "tests/support")]

from model_server import ModelServer  # noqa: E402


def script(body):
    """The executor doubles a number only if it is told to, and the policy tells it."""
    if body["model"] == "policy":
        return "<<<<<<< SEARCH\nHalve it.\n=======\nDouble it.\n>>>>>>> REPLACE"
    *earlier, question = (message["content"] for message in body["messages"])
    number = int(question.split()[-1])
    return str(2 * number if "Double it." in str(earlier) else number // 2)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{CHECKOUT / 'target/release'}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "guest-sdk/python"))
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")


@pytest.fixture
def server():
    with ModelServer(script) as server:
        yield server
        server.shutdown()


@pytest.fixture
def scoring(server):
    """The arguments of `evaluate`."""
    data = [{"question": f"Take {n}", "answer": 2 * n} for n in range(1, 25)]
    return {"data": data, "executor": server.model("executor")}


@pytest.fixture
def task(server, scoring):
    """The arguments of `optimize`."""
    return {**scoring, "policy": server.model("policy"), "budget": 2, "method": "best-of-n"}
