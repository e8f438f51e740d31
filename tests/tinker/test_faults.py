import itertools
import json
import threading
import time
from pathlib import Path

import pytest
from tinker_server import Failure
from tinker_task import outcome

RUN = ["run", "task", "--out", "run"]
KEY = "tml-0123456789abcdef"


def on_nth(route, number, action):
    """A hook that does `action` at the request with that `number` among those to `route`."""
    numbers = itertools.count(1)
    return lambda seen: action() if seen == route and next(numbers) == number else None


def fail(status, detail, routes=None):
    def hook(route):
        if routes is None or route in routes:
            raise Failure(status, detail)

    return hook


@pytest.fixture
def whole(coevo, server, wait_for_helper):
    """The outcome of an unbroken run. The server is then as new."""
    coevo("run", "task", "--out", "whole")
    wait_for_helper()
    server.updated.clear()
    server.checkpoints.clear()
    return outcome(Path("whole"))


def taken(outcome):
    return sum(step["updated"] for step in outcome["steps"])


# After `optim_step` the update exists only in a run that is never saved, so it has to be computed again.
@pytest.mark.parametrize(
    ("route", "number", "lost"), [("asample", 30, 0), ("optim_step", 5, 1), ("save_weights", 4, 0)]
)
def test_a_killed_run_resumes_as_the_unbroken_one(coevo, server, whole, wait_for_helper, route, number, lost):
    def kill():
        coevo.process.kill()
        coevo.process.wait()

    server.after = on_nth(route, number, kill)
    coevo(*RUN, code=-9)
    coevo("resume", "run")
    assert outcome(Path("run")) == whole
    assert len(server.updated) == taken(whole) + lost
    wait_for_helper()
    assert len(server.checkpoints) <= 3


@pytest.mark.parametrize(("route", "number"), [("asample", 30), ("optim_step", 5), ("save_weights", 4)])
def test_a_server_that_restarts_changes_nothing(coevo, server, whole, route, number):
    server.samples_from_runs = True
    server.before = on_nth(route, number, server.runs.clear)
    assert "trying again" in coevo(*RUN)
    assert server.most_runs <= 5
    assert outcome(Path("run")) == whole


def test_a_server_that_stays_away_ends_the_run_and_loses_nothing(coevo, server, whole):
    def go_away():
        server.runs.clear()
        server.before = fail(503, "away")

    server.before = on_nth("forward_backward", 6, go_away)
    assert "has not worked for 1 seconds" in coevo(*RUN, "--set", "models.policy.patience=1", code=1)
    server.before = lambda route: None
    coevo("resume", "run", "--set", "models.policy.patience=60")
    assert outcome(Path("run")) == whole


def test_a_save_that_outlasts_a_kill_is_deleted(coevo, server, whole, wait_for_helper):
    is_retaken = threading.Event()
    is_saved = threading.Event()
    saves = itertools.count(1)

    def hold_fourth_save(route):
        number = next(saves) if route == "save_weights" else None
        if number == 4:
            coevo.process.kill()
            is_retaken.wait(60)
        elif number == 5:
            server.after = on_nth("save_weights", 1, is_saved.set)
            is_retaken.set()
            is_saved.wait(60)

    server.before = hold_fourth_save
    coevo(*RUN, code=-9)
    coevo("resume", "run")
    assert outcome(Path("run")) == whole
    wait_for_helper()
    assert set(server.checkpoints) == {
        json.loads(path.read_text())["state"] for path in Path().glob("run/checkpoints/*.json")
    }


@pytest.mark.parametrize(
    ("status", "setting", "message"),
    [(408, "timeout", "has finished no request for 1 seconds"), (500, "patience", "for 1 seconds: status 500")],
)
def test_a_server_that_finishes_nothing_ends_the_run(coevo, server, status, setting, message):
    def stall(route):
        if route == "retrieve_future":
            time.sleep(0.2)
            raise Failure(status, "not yet")

    server.before = stall
    assert message in coevo(*RUN, "--set", f"models.policy.{setting}=1", code=1)


def test_only_coevo_sends_a_sample_again(coevo, server):
    def expire(route):
        if route == "retrieve_future" and server.samples:
            raise Failure(410, "expired")

    server.before = expire
    coevo(*RUN, "--budget", "1", "--set", "models.policy.retries=0", code=1)
    assert len(server.samples) == 1


def test_a_state_that_the_server_has_lost_is_named(coevo, server, wait_for_helper):
    coevo(*RUN, "--budget", "4")
    wait_for_helper()
    server.checkpoints.clear()
    assert "does not have the adapter's state, tinker://" in coevo("resume", "run", "--budget", "8", code=2)


def test_a_prompt_beyond_the_context_is_refused_and_other_failures_are_not_stored(coevo, server):
    server.before = fail(400, "it took too long", ["asample"])
    assert "took too long" in coevo(*RUN, "--budget", "2", code=1)
    server.before = lambda route: None
    assert coevo.json("resume", "run")["failures"] == {}

    server.context = 20
    server.samples.clear()
    assert "context holds 20" in coevo("run", "task", "--budget", "2", code=1)
    assert not server.samples


def test_the_key_goes_only_to_its_server(coevo, server, monkeypatch):
    monkeypatch.setenv("TINKER_API_KEY", KEY)
    coevo("doctor", "task")
    assert KEY not in set().union(*server.keys.values())

    monkeypatch.setenv("TINKER_BASE_URL", server.url)
    server.keys.clear()
    printed = coevo(*RUN, "--budget", "4", "-vv")
    assert server.keys["asample"] == {KEY} and server.keys["download"] == {None}

    server.before = fail(401, f"{KEY} has expired")
    printed += coevo("resume", "run", "--budget", "8", "-vv", code=2)
    assert "[key] has expired" in printed and KEY not in printed
    assert not any(KEY.encode() in path.read_bytes() for path in Path("run").rglob("*") if path.is_file())
