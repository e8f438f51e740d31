from pathlib import Path

import pytest


def test_the_doctor_asks_the_server_and_pays_for_nothing(coevo, server):
    assert f"{server.url} serves it" in coevo("doctor", "task")
    assert not server.tokens and not server.routes["create_model"]

    printed = coevo("doctor", "task", "--set", f"models.policy.name=tinker/tiny/qwen4@{server.url}", code=1)
    assert "does not serve `tiny/qwen4`" in printed and "`tiny/qwen3`" in printed
    printed = coevo("doctor", "task", "--set", "models.policy.name=tinker/tiny/qwen3@http://127.0.0.1:9", code=1)
    assert "cannot reach http://127.0.0.1:9" in printed


def test_a_dry_run_sends_nothing_and_its_estimate_holds_the_training(coevo, server):
    assert "all attention layers at rank 8" in coevo("run", "task", "--dry-run")
    prices = "--set=models.policy.prices={input=0,output=0,train=4}"
    estimate = coevo.json("run", "task", "--dry-run", prices)["estimate"]
    assert not server.routes
    spent = coevo.json("run", "task", prices)["spend"]["roles"]["policy"]
    assert 0 < spent["dollars"] <= estimate["dollars"]["high"]
    assert estimate["calls"]["low"] <= spent["requests"] <= estimate["calls"]["high"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("models.policy.prices={input=1,output=2}", "have no `train`"),
        ("models.policy.precision=int8", "`precision` does not apply"),
        ("models.policy.tokenizer=nowhere", "has no `tokenizer.json`"),
        ("models.policy.adapter=peft", "has no `tinker_state.json`"),
        ("models.policy.api_key_env=TINKER_API_KEY", "goes only to"),
        ("search.evo2.lora_targets=['wq']", "cannot adapt `wq`"),
    ],
)
def test_a_dry_run_refuses_what_cannot_work(coevo, setting, message):
    Path("peft").mkdir()
    printed = coevo("run", "task", "--dry-run", "--set", setting, code=2)
    assert message in printed and "hint: " in printed


def test_a_rank_that_the_server_refuses_is_not_tried_again(coevo, server):
    printed = coevo("run", "task", "--set", "search.evo2.lora_rank=64", code=2)
    assert "the rank is too high" in printed and "`lora_rank`" in printed
    assert server.routes["create_model"] == 1
