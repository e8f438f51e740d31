import json
import shutil
from pathlib import Path

import pytest
from tinker_task import MODEL

TOKENS = ["input_tokens", "output_tokens", "trained_tokens"]


def taken_steps(result):
    return [step for step in result["receipt"]["steps"] if step["updated"]]


def test_evo2_trains_and_pays_for_what_the_server_did(coevo, server, wait_for_helper):
    result = coevo.json("run", "task", "--out", "run", "--budget", "24")
    training = result["training"]
    assert training["active"] and training["sft_steps"] == 2 and training["rl_steps"] >= 4

    steps = taken_steps(result)
    assert [run.weights.updates for run in server.updated] == list(range(len(steps)))
    for step, run in zip(steps, server.updated, strict=True):
        if step["phase"] == "sft":
            assert step["loss"] == pytest.approx(run.loss, rel=1e-4)
        assert step["gradient_norm"] > 0 and step["entropy"] is None
    # A reflection's action is chosen by its score, and so has no probability from the sampler.
    reinforced = [datum for run in server.updated[2:] for datum in run.data]
    assert {datum["loss"] for datum in reinforced} == {"ppo", "cross_entropy"}
    assert not any("and so" in datum["trained"] for datum in reinforced), "it trained on text after a stop"

    assert {(sample["temperature"], sample["top_p"]) for sample in server.samples} == {(1, 1)}
    ages = [sample["updates"] for sample in server.samples]
    assert ages != sorted(ages), "no frozen counterpart was sampled after a step"

    spent = result["spend"]["roles"]["policy"]
    assert {name: spent[name] for name in TOKENS} == server.tokens
    assert spent["dollars"] == pytest.approx(sum(p * spent[n] for p, n in zip([1, 2, 4], TOKENS, strict=True)) / 1e6)

    wait_for_helper()
    assert training["remote_state"] in server.checkpoints and len(server.checkpoints) <= 3
    assert server.routes["telemetry"] == 0 and server.most_runs == 1

    sessions = server.routes["create_session"]
    assert coevo.json("replay", "run")["replay"]["same"]
    assert server.routes["create_session"] == sessions


def test_pacevolve_trains_the_advisor_and_not_the_implementer(coevo, server):
    result = coevo.json("run", "task", "--method", "pacevolve", "--budget", "12")
    assert result["training"]["rl_steps"] == len(server.updated) == 3
    configs = [datum["config"] for run in server.updated for datum in run.data if datum["loss"] == "ppo"]
    assert configs[0] == pytest.approx({"clip_low_threshold": 0.8, "clip_high_threshold": 1.28})
    for sample in server.samples:
        assert (sample["updates"] is None) == ("Write a note." in sample["prompt"])


def test_an_agent_is_trained_on_its_own_turns_in_one_sequence(coevo, server):
    def call(name, **arguments):
        return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"

    def agent(prompt, seed, weights):
        if "<tool_call>" in prompt:
            return call("submit", summary="Done.")
        return call("edit", new=f"NOTE = '{seed}'")

    server.script = agent
    settings = ["proposer=agent", "prompt.max_tokens=200", "evo2.reflections=0", "evo2.train=grpo"]
    result = coevo.json("run", "task", "--budget", "4", *(f"--set=search.{setting}" for setting in settings))
    [run] = server.updated
    assert len(run.data) == 2
    for datum in run.data:
        edit, submit, rest = datum["trained"].split("<|im_end|>")
        assert edit.startswith('<tool_call>{"name": "edit"') and (submit, rest) == (call("submit", summary="Done."), "")
    assert taken_steps(result)[0]["loss"] == pytest.approx(run.loss, abs=1e-6)


def test_a_cap_stops_a_step_that_would_pass_it(coevo, server):
    # Steps are so dear that the cap has room for every sample, and for only the first step.
    prices = "models.policy.prices={input=0,output=0,train=1000000}"
    whole = coevo.json("run", "task", "--set", prices, "--out", "whole")
    cap = whole["spend"]["roles"]["policy"]["dollars"] // 2
    server.tokens.clear()
    capped = coevo.json("run", "task", "--set", prices, "--set", f"caps.dollars={cap}", "--out", "run")
    assert capped["status"] == "stopped"
    assert 0 < capped["spend"]["roles"]["policy"]["dollars"] == server.tokens["trained_tokens"] <= cap
    resumed = coevo.json("resume", "run", "--set", "caps.dollars=1e9")
    assert resumed["receipt"]["steps"] == whole["receipt"]["steps"]


def test_other_sampling_is_changed_and_reported(coevo, server):
    result = coevo.json("run", "task", "--budget", "2", "--set", "models.policy.temperature=0.5")
    assert {sample["temperature"] for sample in server.samples if "Write a note." in sample["prompt"]} == {1}
    assert "temperature 1" in result["receipt"]["workarounds"][0]["change"]


@pytest.mark.parametrize("export", ["files", "archive"])
def test_the_adapter_has_the_weights_that_the_server_gives(coevo, server, export):
    server.export = export
    coevo("run", "task", "--budget", "2", "--out", "run")
    names = {"adapter_config.json", "adapter_model.safetensors", "tinker_state.json"}
    assert {path.name for path in Path("run/adapter").iterdir()} == names
    assert not list(Path().rglob("outside"))
    config = json.loads(Path("run/adapter/adapter_config.json").read_text())
    assert (config["target_modules"], config["base_model_name_or_path"]) == (["q_proj"], MODEL)

    server.export = None
    coevo("resume", "run")
    assert {path.name for path in Path("run/adapter").iterdir()} == names


def test_without_weights_the_state_is_named_and_can_be_searched_with(coevo, server):
    server.export = None
    printed = coevo("train", "task", "--budget", "4", "--out", "run")
    state = json.loads(Path("run/result.json").read_text())["training"]["remote_state"]
    assert "has no weights" in printed and "downloads are turned off" in printed and state in printed
    assert json.loads(Path("run/adapter/tinker_state.json").read_text()) == {"model": MODEL, "state": state}

    updates = server.checkpoints[state].updates
    server.samples.clear()
    assert not coevo.json("run", "task", "--adapter", "run", "--budget", "2")["training"]["active"]
    assert {sample["updates"] for sample in server.samples} == {updates}

    server.updated.clear()
    coevo("run", "task", "--set", "models.policy.adapter=run/adapter", "--budget", "12")
    assert server.updated[0].weights.updates == updates and state in server.checkpoints

    shutil.copytree("run/adapter", "copy")
    coevo("resume", "run", "--budget", "16")
    coevo("doctor", "task", "--set", "models.policy.adapter=copy")
    del server.checkpoints[state]
    assert state in coevo("doctor", "task", "--set", "models.policy.adapter=copy", code=1)
