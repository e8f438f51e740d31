"""Candidates a second under coevo and OpenEvolve, with one instant model, a trivial evaluator and 2 workers.

python speed.py COEVO [--candidates N] [--lines N] [wasm] [native] [openevolve]

`wasm-async` and `native-async` merge without a barrier, as OpenEvolve does.
"""

import argparse
import json
import tempfile
from pathlib import Path

from rig import OPENEVOLVE, Model, run

EVALUATOR = """
def evaluate(path):
    names = {}
    with open(path) as file:
        exec(file.read(), names)
    return {"combined_score": names["value"]()}
"""


def program(number: int, lines: int) -> str:
    """A program of its own, whose score rises noisily with `number`, and which has up to `lines` lines."""
    constants = "".join(f"C{line} = {number + line}\n" for line in range(number * 31 % (lines - 1)))
    return f"{constants}def value():\n    return {(number + number * 7919 % 500) / 1000 + number / 1e9}\n"


def measure(name: str, command: list[str], candidates: int, lines: int) -> float:
    model = Model(lambda number: f"```python\n{program(number, lines)}```")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        config = {
            "max_iterations": candidates,
            # OpenEvolve would otherwise write its whole population every 100 iterations.
            "checkpoint_interval": 10 * candidates,
            "log_level": "WARNING",
            "diff_based_evolution": False,
            "llm": {"api_base": model.url, "api_key": "none", "models": [{"name": "instant"}]},
            "evaluator": {"parallel_evaluations": 2, "cascade_evaluation": False},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "evaluator.py").write_text(EVALUATOR)
        (folder / "program.py").write_text(program(0, lines))
        seconds, megabytes = run([*command, "program.py", "evaluator.py", "--config", "config.yaml"], folder)
        best = json.loads((folder / "openevolve_output/best/best_program_info.json").read_text())["metrics"]
    times, span = model.times, min(1000, candidates // 2)
    assert len(times) == candidates, f"{name} asked {len(times)} times"
    slowing = (times[-1] - times[-span]) / (times[span - 1] - times[0])
    print(
        f"{name:11}{candidates / seconds:7.1f} a second, {seconds:5.1f} s; last {span} / first {span}: {slowing:.2f}; "
        f"{megabytes:.0f} MB; best {best['combined_score']:.6f}",
        flush=True,
    )
    return candidates / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coevo", type=Path)
    parser.add_argument("tools", nargs="*", default=["wasm", "native", "openevolve"])
    parser.add_argument("--candidates", type=int, default=2000)
    parser.add_argument("--lines", type=int, default=2)
    args = parser.parse_intermixed_args()
    rates = {}
    for name in args.tools:
        ours = [str(args.coevo.resolve()), "openevolve", "--sandbox", name.removesuffix("-async"), "--workers", "2"]
        if name.endswith("-async"):
            ours += ["--set", "search.openevolve.mode=async", "--set", "search.openevolve.staleness=full"]
        rates[name] = measure(name, OPENEVOLVE if name == "openevolve" else ours, args.candidates, args.lines)
    if peer := rates.pop("openevolve", None):
        print(", ".join(f"{name}: {rate / peer:.2f} times OpenEvolve" for name, rate in rates.items()))


if __name__ == "__main__":
    main()
