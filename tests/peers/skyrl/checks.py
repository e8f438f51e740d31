"""Holds coevo's Tinker back end to a real SkyRL server. `run`, beside this file, starts it.

The arguments name checks, of `steps`, `runs` and `bfloat16`. With none, it makes all.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import drive
import numpy as np
import peft
import torch
import transformers
from server import URL, SkyRL, write_checkpoint
from tinker_task import CHECKOUT, MODEL, outcome, write_task

Json = dict[str, Any]

COEVO = CHECKOUT / "target/release/coevo"
TOLERANCE = 1e-3
# SkyRL's JAX back end does not clip the gradient, so the limit is out of reach.
OPTIMISER = {"learning_rate": 1e-3, "betas": [0.9, 0.98], "weight_decay": 0.1, "clip": 1e6}
EVO2 = {"Clipped": {"low": 0.2, "high": 0.2, "average": {"FixedLength": 16}}}
PACEVOLVE = {"Clipped": {"low": 0.2, "high": 0.28, "average": "Tokens"}}
HELD_OUT = [drive.turn("What is left?", "Nothing much."), drive.turn("Count.", "1, 2, 3")]


def sampled_groups(remote: drive.Coevo, adapter: str) -> list[list[Json]]:
    """Groups of unequal sizes, with sampled turns, turns that were not sampled, and a conversation."""
    turns = []
    for seed, prompt in enumerate(["Hello.", "Write a longer note.", "Why?"]):
        turn = drive.turn(prompt, "")
        request = {"messages": turn["messages"], "max_tokens": 16, "temperature": 1, "logprobs": True}
        [completion] = remote("chat", [{**request, "seed": seed, "adapter": adapter}])
        turns.append({**turn, "sampled": completion["sampled"]})
    first = drive.turn("Choose.", "keep")
    second = drive.turn("And then?", "revise it")
    second["messages"][:0] = [*first["messages"], {"role": "assistant", "content": "keep"}]
    return [
        [{"turns": [turn], "advantage": advantage} for turn, advantage in zip(turns, [1.0, -0.25, 0.5], strict=True)],
        [{"turns": [first, second], "advantage": -1.0}],
    ]


def logprobs(coevo: drive.Coevo, adapter: str) -> Any:
    return np.concatenate([scored["logprobs"] for scored in coevo("score", [adapter, HELD_OUT])])


def steps(server: SkyRL, folder: Path) -> None:
    """Takes the same steps on the server and with coevo's own trainer, from the same weights."""
    with drive.coevo(f"tinker/{MODEL}@{URL}", tokenizer=str(server.checkpoint)) as remote:
        lora = {"rank": 8, "alpha": 32, "targets": ["all-linear"]}
        theirs = remote("start", lora)
        remote("export", [theirs, str(folder / "first")])
        # They are sampled once, so the ratios of later steps are not 1.
        groups = sampled_groups(remote, theirs)
        print("| Step | Loss here | Loss there | Gradient norm here | There | Log-probabilities: moved | Differ |")
        with drive.coevo(str(server.checkpoint), adapter=str(folder / "first")) as local:
            ours = local("start", lora)
            for name, objective in [("Evo2", EVO2), ("SFT", "Supervised"), ("Evo2", EVO2), ("PACEvolve++", PACEVOLVE)]:
                before = logprobs(local, ours)
                step = {"objective": objective, "optimiser": OPTIMISER, "groups": groups}
                here = local("step", {**step, "adapter": ours})
                there = remote("step", {**step, "adapter": theirs})
                ours = here["adapter"]
                theirs = there["adapter"]
                moved = np.abs(logprobs(local, ours) - before).max()
                differ = np.abs(logprobs(local, ours) - logprobs(remote, theirs)).max()
                figures = [report[key] for key in ["loss", "gradient_norm"] for report in [here, there]]
                print(f"| {name} |", *(f"{figure:.6f} |" for figure in figures), f"{moved:.2f} | {differ:.1e} |")
                np.testing.assert_allclose(figures[0::2], figures[1::2], rtol=TOLERANCE)
                assert here["tokens"] == there["tokens"] and differ < TOLERANCE < moved / 50

        remote("export", [theirs, str(folder / "last")])
        [scored] = remote("score", [theirs, HELD_OUT[:1]])
    difference = np.abs(peft_logprobs(server.checkpoint, folder / "last", scored["tokens"]) - scored["logprobs"]).max()
    print(f"With the exported adapter, PEFT's log-probabilities differ from the server's by {difference:.1e}.")
    assert difference < TOLERANCE


def peft_logprobs(checkpoint: Path, adapter: Path, reply: list[int]) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    prompt = tokenizer.apply_chat_template(HELD_OUT[0]["messages"], add_generation_prompt=True)["input_ids"]
    model = peft.PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained(checkpoint), adapter)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(reply)), reply].numpy()


class Runs:
    def __init__(self, server: SkyRL, folder: Path) -> None:
        self.server = server
        self.folder = folder

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen([COEVO, *arguments], cwd=self.folder, stdout=subprocess.DEVNULL)

    def finish(self, *arguments: str) -> None:
        assert self.start(*arguments).wait() == 0

    def result(self, run: str) -> Any:
        return json.loads((self.folder / run / "result.json").read_text())

    def start_until(self, kind: str, count: int, *arguments: str) -> subprocess.Popen[bytes]:
        """Starts coevo, and returns once the server has been sent `count` more requests of that `kind`."""
        goal = self.server.requests(kind) + count
        process = self.start(*arguments)
        while self.server.requests(kind) < goal:
            assert process.poll() is None, "the run ended too soon"
            time.sleep(0.01)
        return process


def runs(server: SkyRL, folder: Path) -> None:
    """Whole runs: unbroken, with coevo killed, and with the server killed."""
    write_task(folder / "task", URL)
    coevo = Runs(server, folder)
    states = server.states()
    coevo.finish("run", "task", "--out", "whole", "--budget", "24")
    whole = outcome(folder / "whole")
    print("Evo2:", whole["training"]["note"], f"The server keeps {server.states() - states} states.")
    assert whole["training"]["sft_steps"] and whole["training"]["rl_steps"] >= 4 and server.states() - states <= 3

    def check(run: str, what: str) -> None:
        assert outcome(folder / run) == whole, what
        print(f"{what}: the same steps, best harness and weights.")

    command = ["run", "task", "--out", "killed", "--budget", "24"]
    for kind, count in [("SAMPLE", 3), ("SAVE_WEIGHTS", 2), ("OPTIM_STEP", 4), ("SAMPLE", 12)]:
        process = coevo.start_until(kind, count, *command)
        process.kill()
        process.wait()
        command = ["resume", "killed"]
    coevo.finish(*command)
    check("killed", "coevo killed four times")

    process = coevo.start_until("OPTIM_STEP", 6, "run", "task", "--out", "waited", "--budget", "24")
    server.kill()
    server.start()
    assert process.wait() == 0
    check("waited", "The server killed in a step, and restarted")

    process = coevo.start_until("SAMPLE", 30, "run", "task", "--out", "both", "--budget", "24")
    server.kill()
    process.kill()
    process.wait()
    server.start()
    coevo.finish("resume", "both")
    check("both", "Both killed while sampling")

    # A random model seldom ends a sentence, so it gets more room for one.
    longer = "--set=search.pacevolve.sentence_tokens=400"
    coevo.finish("run", "task", "--out", "advisor", "--method", "pacevolve", "--budget", "8", longer)
    print("PACEvolve++:", coevo.result("advisor")["training"]["note"])
    assert coevo.result("advisor")["training"]["rl_steps"]

    server.kill()
    coevo.finish("replay", "killed")
    print("The killed run replays with no server.")
    server.start()


def bfloat16(server: SkyRL, folder: Path) -> None:
    """A run at the precision of published checkpoints, to which the server rounds Adam's betas."""
    server.kill()
    write_checkpoint(server.checkpoint, "bfloat16")
    server.start()
    write_task(folder / "rounded-task", URL)
    coevo = Runs(server, folder)
    coevo.finish("run", "rounded-task", "--out", "rounded", "--budget", "12")
    training = coevo.result("rounded")["training"]
    print("In bfloat16:", training["note"])
    assert training["sft_steps"] and training["rl_steps"] >= 2


def main() -> None:
    checks: dict[str, Callable[[SkyRL, Path], None]] = {"steps": steps, "runs": runs, "bfloat16": bfloat16}
    with tempfile.TemporaryDirectory() as folder:
        server = SkyRL(Path(folder))
        server.start()
        try:
            for name in sys.argv[1:] or checks:
                checks[name](server, Path(folder))
        finally:
            server.kill()


if __name__ == "__main__":
    main()
