"""Does training make the evolver better? Trains policies on one task, and has them search on fresh data.

    python tests/peers/learning/experiment.py --snips FILE --clinc FILE --out DIR

Each file is JSON Lines with `text` and `label`. The same command again continues where it stopped.
"""

import argparse
import json
import random
import re
import statistics
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from control import control
from scipy import stats

# How each policy is trained. GRPO alone spends the whole budget on groups.
TRAINED = {
    "sft": ["search.evo2.train=sft", "search.budget=12"],
    "grpo": ["search.evo2.train=grpo", "search.evo2.collect=0", "search.budget=160"],
    "both": ["search.budget=160"],
}
TRAINING = ["data.test=0", "data.validation=16", "search.evo2.group=8", "search.evo2.reflections=0"]
TRIAL = [
    "search.evo2.train=none",
    "search.evo2.reflections=0",
    "search.budget=32",
    "data.validation=32",
    "data.test=100",
]
EVERYWHERE = ["models.executor.precision=int8", "search.max_unusable=1000", "search.stop_at_perfect=false"]
CONTRASTS = [("sft", "frozen"), ("grpo", "frozen"), ("both", "frozen"), ("both", "sft"), ("both", "control")]

Record = dict[str, str]
Result = dict[str, Any]


def run(coevo: str, task: Path, seed: int, out: Path, settings: list[str], flags: list[str]) -> Result:
    """The result of the run in `out`, which is started or continued if it is not complete."""
    stored = out / "result.json"
    if not (stored.exists() and json.loads(stored.read_text())["status"] == "complete"):
        print(out, flush=True)
        start = ["run", str(task), f"--seed={seed}", f"--out={out}", *flags]
        start += [f"--set={setting}" for setting in EVERYWHERE + settings]
        # The control's server has a new port each time.
        resume = ["resume", str(out), *(f"--set=models.policy.name={name}" for name in flags[1:2])]
        subprocess.run([coevo, *(resume if out.exists() else start)], check=True, stdout=subprocess.DEVNULL)
    result: Result = json.loads(stored.read_text())
    return result


def make_task(coevo: str, folder: Path, records: list[Record], examples: list[Record]) -> Path:
    """The `intents` template on `records`, with a harness that starts with `examples`."""
    if not folder.exists():
        subprocess.run([coevo, "new", str(folder)], check=True, stdout=subprocess.DEVNULL)
        (folder / "requests.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        source = (folder / "harness.py").read_text()
        labels = sorted({record["label"] for record in records})
        source = re.sub(r"(?m)^LABELS = .*$", f"LABELS = {json.dumps(labels)}", source)
        lines = "".join(f"    ({json.dumps(one['text'])}, {json.dumps(one['label'])}),\n" for one in examples)
        (folder / "harness.py").write_text(source.replace("    # EVOLVE-BLOCK-END", lines + "    # EVOLVE-BLOCK-END"))
    return folder


def estimate(values: list[float]) -> str:
    """The mean, with Student's 95% interval."""
    mean = statistics.mean(values)
    if len(values) < 2:
        return f"{mean:.3f}"
    margin = stats.t.ppf(0.975, len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
    return f"{mean:.3f} [{mean - margin:.3f}, {mean + margin:.3f}]"


def report(name: str, results: dict[str, list[Result]]) -> None:
    def measures(result: Result) -> list[float]:
        invalid = sum(count for kind, count in result["failures"].items() if kind != "duplicate")
        return [result["mean_reward"], 1 - invalid / result["proposals"], result["best"]["test"]]

    rows = {arm: [measures(result) for result in runs] for arm, runs in results.items()}
    for a, b in CONTRASTS:
        seeds = zip(rows[a], rows[b], strict=True)
        rows[f"{a} - {b}"] = [[x - y for x, y in zip(*pair, strict=True)] for pair in seeds]
    initial = estimate([result["initial"]["test"] for result in results["frozen"]])
    print(f"\n{name}: the fresh parents' test score is {initial}\n")
    print("| Policy | Mean reward | Valid edits | Test score |\n|---|---|---|---|")
    for arm, values in rows.items():
        print(f"| {arm} | {' | '.join(estimate(list(column)) for column in zip(*values, strict=True))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--snips", type=Path, required=True, help="the task to train on")
    parser.add_argument("--clinc", type=Path, required=True, help="a task that no policy is trained on")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[6, 7, 8, 9, 10])
    parser.add_argument("--coevo", default="coevo", help="the program")
    args = parser.parse_args()
    out = args.out.absolute()
    snips, clinc = ([json.loads(line) for line in path.read_text().splitlines()] for path in (args.snips, args.clinc))
    # No request that a policy was trained on is in a trial.
    taught = make_task(args.coevo, out / "task", snips[0::2], [])
    trials = {"snips": snips[1::2], "clinc": clinc}

    results: dict[str, dict[str, list[Result]]] = {name: {} for name in trials}
    for seed in args.seeds:
        folder = out / f"seed-{seed}"
        policies: dict[str, list[str]] = {"frozen": []}
        for arm, settings in TRAINED.items():
            trained = run(args.coevo, taught, seed, folder / f"train-{arm}", TRAINING + settings, [])
            adapter = f"models.policy.adapter={folder / f'train-{arm}' / 'adapter'}"
            policies[arm] = [adapter] if trained["training"]["active"] else []
        for name, records in trials.items():
            shuffled = random.Random(seed).sample(records, len(records))
            task = make_task(args.coevo, folder / f"task-{name}", shuffled[1:], shuffled[:1])
            for arm, settings in {**policies, "control": []}.items():
                with ExitStack() as servers:
                    flags = servers.enter_context(control("copy")) if arm == "control" else []
                    result = run(args.coevo, task, seed, folder / f"{name}-{arm}", TRIAL + settings, flags)
                results[name].setdefault(arm, []).append(result)
    for name, arms in results.items():
        report(name, arms)


if __name__ == "__main__":
    main()
