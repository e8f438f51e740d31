import json
import os
import signal
import subprocess
from fractions import Fraction
from pathlib import Path

import coevo
import pandas
import pytest


def is_right(item, output):
    return int(output) == item["answer"]


def command(*words):
    return subprocess.run(["coevo", *words, "--json"], capture_output=True, text=True)


def test_a_prompt_is_improved_with_a_closure_as_the_scorer(task, server):
    scored, events = [], []

    def score(item, output):
        scored.append((item["question"], output))
        return {"score": is_right(item, output), "length": len(output), "feedback": f"It said {output}."}

    result = coevo.optimize("Halve it.", score=score, callback=events.append, **task)
    assert (result.status, result.best.text) == ("complete", "Double it.")
    assert 0 < result.gain.low < result.gain.mean == result.gain.high == 1
    assert result.best({"question": "Take 50", "answer": "SECRET"}) == result.best("Take 50") == "100"
    assert "SECRET" not in str(server.requests[-2])
    assert len(scored) == len(set(scored))
    assert "It said" in next(str(body) for body in server.requests if body["model"] == "policy")

    assert [row["outcome"] for row in result.candidates] == ["scored", "scored", "duplicate"]
    assert [event.data for event in events if event.kind == "candidate"] == result.candidates
    assert [event.data["validation"] for event in events if event.kind == "best"] == [0, 1]
    verdicts = pandas.DataFrame(result.verdicts)
    assert verdicts.groupby("candidate").score.mean().tolist() == [0, 1, 1]
    assert set(verdicts.split) == {"train", "validation"}

    moved = result.folder.rename("moved")
    assert coevo.load(moved).report == json.loads((moved / "result.json").read_text())
    replay = json.loads(command("replay", moved).stdout)["replay"]
    assert replay["same"] and replay["recomputed"] > 0
    assert "`optimize` continues that run" in json.loads(command("resume", moved).stdout)["error"]["hint"]


def test_a_list_a_frame_and_a_file_are_the_same_data(scoring):
    frame = pandas.DataFrame(scoring.pop("data"))
    frame.to_csv("numbers.csv", index=False)
    Path("prompt.md").write_text("Double it.")

    async def later(item, output):
        return int(output) == int(item["answer"])

    for data in (frame, frame.to_dict("records"), "numbers.csv", Path("numbers.csv")):
        for score in (None, "number", later):
            evaluation = coevo.evaluate("prompt.md", data=data, score=score, **scoring)
            assert (evaluation.score, len(evaluation.verdicts)) == (1, 24)
    assert coevo.evaluate("Halve it.", data=frame, split="test", **scoring).score == 0
    assert sorted(os.listdir()) == ["numbers.csv", "prompt.md"]


@pytest.mark.parametrize("stop", ["interrupt", "outage of the scorer", "fault of the callback"])
def test_a_stopped_run_resumes_and_pays_for_nothing_twice(task, server, stop, capsys):
    whole = coevo.optimize("Halve it.", score=is_right, **task)
    needed = len(server.requests)
    server.requests.clear()

    def score(item, output):
        if is_right(item, output) and stop == "interrupt":
            signal.raise_signal(signal.SIGINT)
        if is_right(item, output) and stop == "outage of the scorer":
            raise ConnectionError
        return is_right(item, output)

    def callback(event):
        assert event.kind != "best"

    raised = {"interrupt": KeyboardInterrupt, "outage of the scorer": ConnectionError}.get(stop, AssertionError)
    with pytest.raises(raised):
        coevo.optimize("Halve it.", score=score, callback=callback if "callback" in stop else None, out="run", **task)
    assert "out='run'" in capsys.readouterr().err
    resumed = coevo.optimize("Halve it.", score=is_right, out="run", **task)
    assert (resumed.gain, resumed.verdicts, len(server.requests)) == (whole.gain, whole.verdicts, needed)


def test_only_what_leaves_a_run_the_same_may_change(task):
    os.mkdir("run")
    first = {"goal": "Be right.", "settings": {"caps": {"tokens": 100}}}
    capped = coevo.optimize("Halve it.", score=is_right, out="run", **first, **task)
    assert (capped.status, capped.gain) == ("stopped", None)
    task |= {"harness": "Halve it.", "score": is_right, "out": "run", "settings": {"caps.tokens": 10**6}}
    for change, words in [
        ({"harness": "Other."}, "another harness"),
        ({"data": task["data"][1:]}, "other data"),
        ({"seed": 1}, "another seed"),
        ({"method": "gepa"}, "a different run"),
    ]:
        with pytest.raises(coevo.InputError, match=words):
            coevo.optimize(**task | change)
    assert coevo.optimize(**task | {"budget": 3}).report["proposals"] == 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"harness": "my agent/prompt.md"}, "no file or folder"),
        ({"harness": "agent"}, "no file or folder"),
        ({"harness": Path("absent")}, "cannot read"),
        ({"score": lambda gold, output, trace: 1}, "`score` cannot be called"),
        ({"tools": [print]}, "`tools` is not a path"),
        ({"policy": print}, "`models.policy` cannot be a function"),
        ({"harness": lambda item: 1}, "cannot be a harness"),
        ({"data": []}, "no items"),
        ({"data": ["a", "b"]}, "item 1 of `data` is not a dictionary"),
        ({"data": [{"question": {1}}]}, "no JSON form"),
        ({"score": "nubmer"}, "did you mean `number`"),
        ({"settings": {"search": {"bugdet": 1}}}, "did you mean `budget`"),
        ({"answer": "anwser"}, "did you mean `answer`"),
        ({"executor": "gpt-5"}, "does not name a model"),
    ],
)
def test_a_wrong_argument_raises_with_a_hint_and_leaves_no_run(task, server, change, words):
    with pytest.raises(coevo.InputError, match=words) as raised:
        coevo.optimize(**{"harness": "Halve it.", **task, **change})
    assert raised.value.hint and not server.requests and not list(Path().glob("runs/*"))


def test_a_guess_never_shows_the_harness_what_may_be_the_answer(server):
    def sent(prompt, record, **more):
        data = [{name: f"{value} {n}" for name, value in record.items()} for n in range(4)]
        coevo.evaluate(prompt, data=data, executor=server.model("executor"), score=lambda *_: Fraction(1, 2), **more)
        return {body["messages"][-1]["content"][:-2] for body in server.requests[-4:]}

    ticket = {"ticket": "Take", "team": "tech", "priority": "low"}
    with pytest.raises(coevo.InputError, match="cannot tell which of the fields"):
        sent("Route it.", ticket)
    assert sent("Route it.", ticket, inputs="ticket") == sent("Route it.", {"ticket": "Take"}) == {"Take"}
    record = {"manual": "Read", "question": "Take", "answer": "It"}
    assert sent("{question}{manual}", record) == {f"Take {n}Read" for n in range(4)}
    for prompt, unclear in [("{answer}", record), ("Write SQL.", {"request": "Take", "query": "SELECT"})]:
        with pytest.raises(coevo.InputError, match="cannot tell which of"):
            sent(prompt, unclear)


def test_dotted_settings_add_to_a_models_name(scoring, server):
    Path("cascade.py").write_text("import coevo\ndef solve(item): return coevo.complete('Take 2', model='m-4.1')")
    role = {'models."m-4.1"': server.model("small"), 'models."m-4.1".temperature': 0.5, "grants.models": ["m-4.1"]}
    coevo.evaluate("cascade.py", settings=role, split="test", **scoring)
    assert {(body["model"], body["temperature"]) for body in server.requests} == {("small", 0.5)}


def test_a_scorer_that_cannot_read_an_output_fails_only_that_item(scoring):
    def picky(item, output):
        return 1 / (int(output) - 2) > 0

    evaluation = coevo.evaluate("Double it.", score=picky, score_range=(0, 1), **scoring)
    assert evaluation.score == 23 / 24
    assert "ZeroDivisionError" in str(evaluation)
    with pytest.raises(coevo.InputError, match="KeyError") as raised:
        coevo.optimize("Double it.", score=lambda item, output: item["missing"], **scoring)
    assert isinstance(raised.value.__cause__, KeyError)


def test_a_comparison_of_text_with_a_number_is_warned_of(scoring, capsys):
    assert coevo.evaluate("Double it.", score=lambda item, output: output == item["answer"], **scoring).score == 0
    assert "compare with `str(item['answer'])`" in capsys.readouterr().err


def test_an_outage_of_the_model_says_how_to_go_on(task, server):
    server.script = lambda body: 401
    with pytest.raises(coevo.Error, match="401"):
        coevo.optimize("Halve it.", **task)
