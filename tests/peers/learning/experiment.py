"""Does training make the evolver better? Trains it on some intents, and has it search on others.

    python tests/peers/learning/experiment.py --snips snips.jsonl --clinc data_full.json --out DIR

`--snips` is JSON Lines with `text` and `label`, and `--clinc` is the file of that name in clinc/oos-eval. The same
command again continues where it stopped.
"""

import argparse
import json
import random
import shutil
import subprocess
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from control import control
from tables import Measures, measure, print_tables

# CLINC's 150 intents are shuffled once, and divided. Settings are chosen on the validation intents alone.
INTENTS = {"test": slice(0, 36), "validation": slice(36, 60), "train": slice(60, 150)}
# SNIPS has these two under other names or the same, so a trained policy has seen them. They are left out.
IN_SNIPS = {"weather", "restaurant_reservation"}
# SNIPS has five intents, so it is one training task, and CLINC's are dealt into 18 more.
TASKS = ["data.where={source=['clinc','snips']}", "train.by=source", "train.labels=5"]
TRAINING = [
    *TASKS,
    "search.budget=3072",
    "search.evo2.groups=8",
    "search.evo2.learning_rate=4e-4",
    "search.evo2.invalid_penalty=0.01",
]
# Every search on unseen intents has these sizes and this budget, whoever proposes.
SEARCH = ["data.train=96", "data.validation=96", "data.test=240", "search.budget=16"]
INTENTS_IN_SEARCH = 5


@dataclass
class Arm:
    name: str
    is_trained: bool = False
    # The script that answers in place of a model.
    control: str | None = None
    settings: list[str] = field(default_factory=list)


ARMS = [
    Arm("frozen"),
    Arm("random-word", control="random-word"),
    Arm("rule", control="rule"),
    Arm("rule-with-label", control="rule", settings=["search.prompt.prefill='Label: {{ cases[0].answer }}'"]),
    Arm("trained", is_trained=True),
    Arm("with-reflector", is_trained=True, settings=["search.evo2.reflections=2"]),
]
CONTRASTS = [("trained", arm.name) for arm in ARMS if arm.name != "trained"]


def write_data(snips: Path, clinc: Path, out: Path) -> dict[str, list[str]]:
    """Writes a file of records for each part of `INTENTS`, and gives each part's intents."""
    published = json.loads(clinc.read_text())
    pairs = published["train"] + published["val"] + published["test"]
    shuffled = sorted({label for _, label in pairs})
    random.Random(0).shuffle(shuffled)
    intents = {part: [label for label in shuffled[span] if label not in IN_SNIPS] for part, span in INTENTS.items()}
    for part, labels in intents.items():
        records = [{"text": text, "label": label, "source": "clinc"} for text, label in pairs if label in labels]
        if part == "train":
            records += [{**json.loads(line), "source": "snips"} for line in snips.read_text().splitlines()]
        (out / f"{part}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return intents


def is_complete(run: Path) -> bool:
    result = run / "result.json"
    return result.exists() and json.loads(result.read_text())["status"] == "complete"


@dataclass
class Experiment:
    program: str
    out: Path
    # The part of `INTENTS` that is searched on, and its intents.
    part: str
    intents: list[str]

    def coevo(self, *words: str) -> None:
        # All runs share the executor's replies, which depend on no policy.
        command = [self.program, *words, f"--cache={self.out / 'cache'}"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    def start(self, command: str, part: str, seed: int, run: Path, settings: list[str], flags: list[str]) -> None:
        print(run, flush=True)
        data = f"--data={self.out / part}.jsonl"
        sets = [f"--set={setting}" for setting in settings]
        self.coevo(command, "keywords", data, f"--seed={seed}", f"--out={run}", *flags, *sets)

    def train(self, seed: int) -> Path:
        run = self.out / f"seed-{seed}" / "evolver"
        if not run.exists():
            self.start("train", "train", seed, run, TRAINING, [])
        elif not is_complete(run):
            self.coevo("resume", str(run))
        return run

    def search(self, arm: Arm, seed: int) -> Measures:
        """Has `arm` search on each of the tasks into which `seed` deals the unseen intents."""
        adapter = [f"--adapter={self.train(seed)}"] if arm.is_trained else []
        dealt = random.Random(seed).sample(self.intents, len(self.intents))
        runs: list[Path] = []
        for first in range(0, len(dealt) - INTENTS_IN_SEARCH + 1, INTENTS_IN_SEARCH):
            run = self.out / f"seed-{seed}" / self.part / f"{arm.name}-{len(runs) + 1}"
            runs.append(run)
            if is_complete(run):
                continue
            # A control remembers what it has answered, so a search that was cut short starts again.
            shutil.rmtree(run, ignore_errors=True)
            where = f"data.where={{label={json.dumps(dealt[first : first + INTENTS_IN_SEARCH])}}}"
            with control(arm.control) if arm.control else nullcontext(adapter) as flags:
                self.start("run", self.part, seed, run, [where, *SEARCH, *arm.settings], flags)
        return measure(self.program, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--snips", type=Path, required=True)
    parser.add_argument("--clinc", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--search-on", choices=["validation", "test"], default="test", help="which unseen intents")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--coevo", default="coevo", help="the program")
    args = parser.parse_args()

    out = args.out.absolute()
    out.mkdir(parents=True, exist_ok=True)
    intents = write_data(args.snips, args.clinc, out)
    experiment = Experiment(args.coevo, out, args.search_on, intents[args.search_on])
    results: dict[str, list[Measures]] = {arm.name: [] for arm in ARMS}
    for seed in args.seeds:
        for arm in ARMS:
            results[arm.name].append(experiment.search(arm, seed))
    print_tables(results, CONTRASTS)


if __name__ == "__main__":
    main()
