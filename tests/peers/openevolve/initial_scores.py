"""Runs each of OpenEvolve's examples under both tools, and compares the scores of its initial program.

python initial_scores.py COEVO OPENEVOLVE_CHECKOUT [NAME ...]

The `algotune` examples expect AlgoTune's checkout at `OPENEVOLVE_CHECKOUT/AlgoTune`.
"""

import json
import math
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from rig import Model, run

LEFT_OUT = {
    "attention_optimization": "needs MLIR",
    "llm_prompt_optimization": "downloads its data",
    "mlx_metal_kernel_opt": "needs an Apple GPU",
    "online_judge_programming": "submits to a remote judge",
    "r_robust_regression": "needs R",
    "rust_adaptive_sort": "downloads crates",
    "sldbench": "downloads its data",
    "tsp_tour_minimization": "has a script of its own that puts its program together",
}
BLOCK_START = "# EVOLVE-BLOCK-START"
# Where an example has several configurations.
CONFIGS = ("config.yaml", "config_phase_1.yaml")
ARC_VARIABLES = {"DATA_ROOT": "../../data/arc-prize-2025", "ARC_TASK_FILE": "evaluation", "TASK_NUM": "0"}
# ARC's data is not in the checkout. The initial program solves the first of these two pairs.
ARC_PAIRS = [{"input": [[1, 2]], "output": [[2], [3]]}, {"input": [[1, 2]], "output": [[0, 0]]}]
# Scores the initial program as OpenEvolve does at the start of a run.
SCORE_INITIAL = """
import asyncio, pathlib, sys
from openevolve import OpenEvolve
from openevolve.config import load_config
from openevolve.utils.metrics_utils import get_fitness_score

search = OpenEvolve(sys.argv[1], sys.argv[2], load_config(sys.argv[4]))
metrics = asyncio.run(search.evaluator.evaluate_program(search.initial_program_code, "initial"))
pathlib.Path("score").write_text(str(get_fitness_score(metrics, search.config.database.feature_dimensions)))
"""


@dataclass
class Example:
    folder: Path
    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    # What coevo needs beyond `arguments`.
    flags: list[str] = field(default_factory=list)


def with_endpoint(settings: Any, url: str) -> Any:
    """`settings` with `url` as every model's address, and no provider or embeddings that would go elsewhere."""
    if isinstance(settings, list):
        return [with_endpoint(entry, url) for entry in settings]
    if not isinstance(settings, dict):
        return settings
    kept = {key: value for key, value in settings.items() if key not in ("provider", "api_key", "embedding_model")}
    if "llm" in kept:
        kept["llm"] = {**kept["llm"], "api_base": url}
    return {key: url if key == "api_base" else with_endpoint(value, url) for key, value in kept.items()}


@contextmanager
def copy_of(checkout: Path, name: str) -> Iterator[Example]:
    """The example in a new folder, with a model that adds a comment to its program."""
    source = next((checkout / "examples" / name).glob("initial_program.*"))
    commented = source.read_text().replace(BLOCK_START, f"{BLOCK_START}\n# A comment.")
    model = Model(lambda _: f"````python\n{commented}\n````")
    with tempfile.TemporaryDirectory() as scratch:
        top = Path(scratch)
        folder = Path(shutil.copytree(source.parent, top / "examples" / name))
        config = next(folder / file for file in CONFIGS if (folder / file).exists())
        config.write_text(yaml.safe_dump(with_endpoint(yaml.safe_load(config.read_text()), model.url)))
        example = Example(folder, [source.name, "evaluator.py", "--config", config.name])
        if name.startswith("algotune/"):
            (top / "AlgoTune").symlink_to(checkout / "AlgoTune")
            example.flags = ["--read", "../../../AlgoTune"]
        if name == "arc_benchmark":
            data = folder / ARC_VARIABLES["DATA_ROOT"]
            data.mkdir(parents=True)
            (data / "arc-agi_evaluation_challenges.json").write_text(json.dumps({"task": {"train": ARC_PAIRS}}))
            example.variables = ARC_VARIABLES
            example.flags = ["--read", ARC_VARIABLES["DATA_ROOT"], *(f"--env={key}" for key in ARC_VARIABLES)]
        if name.endswith("/matmul"):
            example.flags = ["--score-errors"]
        yield example


def under_coevo(coevo: str, checkout: Path, name: str) -> float:
    with copy_of(checkout, name) as example:
        flags = [*example.flags, "--iterations", "1", "--set", "data.test=0"]
        run([coevo, "openevolve", *example.arguments, *flags], example.folder, example.variables)
        result = json.loads((example.folder / "openevolve_output/result.json").read_text())
    assert not result["failures"], f"its child failed: {result['failures']}"
    return float(result["initial"]["validation"])


def under_openevolve(checkout: Path, name: str) -> float:
    with copy_of(checkout, name) as example:
        run([sys.executable, "-c", SCORE_INITIAL, *example.arguments], example.folder, example.variables)
        return float((example.folder / "score").read_text())


def main() -> None:
    coevo, checkout = str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]).resolve()
    examples = checkout / "examples"
    folders = [path.parent for path in sorted(examples.rglob("evaluator.py"))]
    for name in sys.argv[3:] or [str(folder.relative_to(examples)) for folder in folders]:
        if name in LEFT_OUT:
            print(f"{name}: left out, since it {LEFT_OUT[name]}")
            continue
        try:
            ours = under_coevo(coevo, checkout, name)
            theirs = under_openevolve(checkout, name)
            verdict = "the same"
            if not math.isclose(ours, theirs, rel_tol=1e-9):
                verdict = f"OpenEvolve has {theirs:.6g}, and then {under_openevolve(checkout, name):.6g}"
            print(f"{name}: {ours:.6g}; {verdict}", flush=True)
        except (SystemExit, AssertionError) as failure:
            print(f"{name}: {failure}", flush=True)


if __name__ == "__main__":
    main()
