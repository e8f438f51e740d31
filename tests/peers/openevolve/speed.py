"""Candidates a second under coevo and OpenEvolve, on three jobs, with one instant model and 2 workers.

python speed.py COEVO [wasm] [native] [landlock] [openevolve] [--jobs NAME ...] [--candidates N ...] [--lines N]

`wasm-async` and `native-async` merge without a barrier, as OpenEvolve does.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rig import OPENEVOLVE, Model, run

EXEC = """
def evaluate(path):
    names = {}
    with open(path) as file:
        exec(file.read(), names)
    return {"combined_score": names["value"]()}
"""
RUNPY = """
import runpy

def evaluate(path):
    return {"combined_score": runpy.run_path(path)["value"]()}
"""
SCIPY = """
import importlib.util

import numpy as np
from scipy import optimize

def evaluate(path):
    spec = importlib.util.spec_from_file_location("program", path)
    program = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(program)
    root = optimize.brentq(lambda x: np.tanh(x - program.value()), -100, 100)
    return {"combined_score": float(np.round(root, 6))}
"""


def rising(number: int, _: int) -> float:
    return (number + number * 7919 % 500) / 1000 + number / 1e9


def peaking(number: int, candidates: int) -> float:
    return 1 / (1 + abs(number - candidates / 2) / 100) + number / 1e9


@dataclass
class Job:
    evaluator: str
    # The score of a candidate, from its number and the number of all.
    score: Callable[[int, int], float]
    # Whether OpenEvolve writes its population every 100 iterations, as it does by default.
    has_checkpoints: bool = True
    needs_packages: bool = False


JOBS = {
    "exec": Job(EXEC, rising, has_checkpoints=False),
    "runpy": Job(RUNPY, peaking),
    "scipy": Job(SCIPY, peaking, needs_packages=True),
}


def measure(tool: str, command: list[str], job: Job, candidates: int, lines: int) -> float:
    def program(number: int) -> str:
        constants = "".join(f"C{line} = {number + line}\n" for line in range(number * 31 % (lines - 1)))
        return f"{constants}def value():\n    return {job.score(number, candidates)}\n"

    model = Model(lambda number: f"```python\n{program(number)}```")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config = {
            "max_iterations": candidates,
            "log_level": "WARNING",
            "diff_based_evolution": False,
            "llm": {"api_base": model.url, "api_key": "none", "models": [{"name": "instant"}]},
            "evaluator": {"parallel_evaluations": 2, "cascade_evaluation": False},
        }
        if not job.has_checkpoints:
            config["checkpoint_interval"] = 10 * candidates
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "evaluator.py").write_text(job.evaluator)
        (folder / "program.py").write_text(program(0))
        seconds, megabytes = run([*command, "program.py", "evaluator.py", "--config", "config.yaml"], folder)
        best = json.loads((folder / "openevolve_output/best/best_program_info.json").read_text())["metrics"]
    times, span = model.times, min(1000, candidates // 2)
    assert len(times) == candidates, f"{tool} asked {len(times)} times"
    slowing = (times[-1] - times[-span]) / (times[span - 1] - times[0])
    print(
        f"  {tool:11}{candidates / seconds:7.1f} a second, {seconds:5.2f} s, of which {times[-1] - times[0]:5.2f} s "
        f"between requests; last {span} / first {span}: {slowing:.2f}; {megabytes:.0f} MB; "
        f"best {best['combined_score']:.6f}",
        flush=True,
    )
    return candidates / seconds


def command_of(tool: str, coevo: Path) -> list[str]:
    if tool == "openevolve":
        return OPENEVOLVE
    sandbox = "wasm" if tool.startswith("wasm") else "native"
    command = [str(coevo.resolve()), "openevolve", "--sandbox", sandbox, "--workers", "2"]
    if tool == "landlock":
        command += ["--set", "sandbox.isolation=landlock"]
    if tool.endswith("-async"):
        command += ["--set", "search.openevolve.mode=async", "--set", "search.openevolve.staleness=full"]
    return command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coevo", type=Path)
    parser.add_argument("tools", nargs="*", default=["wasm", "native", "openevolve"])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--candidates", nargs="+", type=int, default=[300, 2000])
    parser.add_argument("--lines", type=int, default=2)
    args = parser.parse_intermixed_args()
    for name in args.jobs:
        job = JOBS[name]
        tools = [tool for tool in args.tools if not (job.needs_packages and tool.startswith("wasm"))]
        for candidates in args.candidates:
            print(f"{name}, {candidates} candidates")
            rates = {tool: measure(tool, command_of(tool, args.coevo), job, candidates, args.lines) for tool in tools}
            if peer := rates.pop("openevolve", None):
                print("  " + ", ".join(f"{tool}: {rate / peer:.2f} times OpenEvolve" for tool, rate in rates.items()))


if __name__ == "__main__":
    main()
