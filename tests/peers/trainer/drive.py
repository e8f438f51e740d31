"""coevo's local models from Python, through the `drive` example of coevo-trainer."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = os.environ.get("COEVO_DRIVE", ROOT / "target/release/examples/drive")
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMOL_REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"
OPTIMISER = {"learning_rate": 1e-3, "betas": [0.9, 0.999], "weight_decay": 0.01, "clip": 1.0}


class Coevo:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process
        self.seconds = 0.0

    def __call__(self, command: str, argument: Any) -> Any:
        """Gives the command's result, and leaves the time that it took in `seconds`."""
        assert self.process.stdin and self.process.stdout
        print(json.dumps({command: argument}), file=self.process.stdin, flush=True)
        reply = json.loads(self.process.stdout.readline())
        self.seconds = reply["seconds"]
        return reply["result"]


@contextmanager
def coevo(name: str = f"hf/{SMOL}", simd: str = "", device: str = "cpu", **settings: str) -> Iterator[Coevo]:
    threads = {"RAYON_NUM_THREADS": "2"} if device == "cpu" else {}
    with (
        tempfile.TemporaryDirectory() as adapters,
        subprocess.Popen(
            [PROGRAM, json.dumps({"name": name, **settings}), adapters, device],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "COEVO_SIMD": simd, **threads},
        ) as process,
    ):
        yield Coevo(process)


def turn(prompt: str, text: str, ended: bool = True) -> dict[str, Any]:
    messages = [{"role": "user", "content": prompt}]
    return {"messages": messages, "prefill": "", "text": text, "ended": ended, "sampled": None}


def step(adapter: str, objective: Any, turns: list[dict[str, Any]], advantages: list[float]) -> dict[str, Any]:
    group = [{"turns": [one], "advantage": advantage} for one, advantage in zip(turns, advantages, strict=True)]
    return {"adapter": adapter, "objective": objective, "optimiser": OPTIMISER, "groups": [group]}


def peak_megabytes(pid: int) -> float:
    """A Linux process's largest resident size so far."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
