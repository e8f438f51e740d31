"""Runs OpenEvolve's own examples under both tools against a scripted model, and loads every configuration.

python examples.py COEVO OPENEVOLVE_CHECKOUT
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from rig import OPENEVOLVE, Model, run

# Deterministic programs that beat each example's initial one.
SEARCH = """
import math

def run_search():
    x, y = -1.7, 0.68
    return x, y, math.sin(x) * math.cos(y) + math.sin(x * y) + (x * x + y * y) / 20
"""
PACKING = """
import numpy as np

def run_packing():
    centers = [(0.1 + 0.2 * i, 0.1 + 0.2 * j) for i in range(5) for j in range(5)] + [(0.2, 0.2)]
    radii = [0.1] * 25 + [0.1 * (2**0.5 - 1)]
    return np.array(centers), np.array(radii), sum(radii)
"""
EXAMPLES = [
    ("function_minimization", "config.yaml", SEARCH),
    ("circle_packing", "config_phase_1.yaml", PACKING),
    ("circle_packing_with_artifacts", "config_phase_1.yaml", PACKING),
    ("circle_packing_with_artifacts", "config.yaml", PACKING),
]
TIMINGS = {"eval_time"}


def best_metrics(command: list[str], example: Path, config: str, program: str) -> dict[str, Any]:
    settings = (example / config).read_text()
    # Either edit adds `program` after the block, where it replaces the functions before it.
    end = 'if __name__ == "__main__":'
    if re.search(r"^diff_based_evolution: false", settings, re.MULTILINE):
        reply = f"```python\n{(example / 'initial_program.py').read_text().replace(end, program + end)}```"
    else:
        reply = f"<<<<<<< SEARCH\n{end}\n=======\n{program}{end}\n>>>>>>> REPLACE"
    model = Model(lambda _: reply)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(example, Path(scratch) / example.name))
        # Only the address changes, in the file too, so that nothing can reach the example's real endpoint.
        moved, count = re.subn(r"api_base:.*", f"api_base: {model.url}", settings)
        (folder / config).write_text(moved)
        flags = ["--config", config, "--iterations", "3", "--api-base", model.url]
        assert count, f"{example.name}/{config} names no endpoint to replace"
        run([*command, "initial_program.py", "evaluator.py", *flags], folder)
        assert program in (folder / "openevolve_output/best/best_program.py").read_text()
        metrics = json.loads((folder / "openevolve_output/best/best_program_info.json").read_text())["metrics"]
    return {name: value for name, value in metrics.items() if name not in TIMINGS}


def load_configurations(coevo: str, checkout: Path) -> bool:
    found = [path for folder in ("examples", "configs") for path in sorted((checkout / folder).rglob("*.y*ml"))]
    example = checkout / "examples/function_minimization"
    project = [str(example / "initial_program.py"), str(example / "evaluator.py")]
    loaded = 0
    for path in found:
        ran = subprocess.run([coevo, "openevolve", *project, "-c", str(path), "--dry-run"], capture_output=True)
        loaded += ran.returncode == 0
        if ran.returncode:
            print(ran.stderr.decode())
    print(f"{loaded} of {len(found)} YAML files load")
    return loaded == len(found)


def main() -> None:
    coevo, checkout = str(Path(sys.argv[1]).resolve()), Path(sys.argv[2]).resolve()
    passed = load_configurations(coevo, checkout)
    for name, config, program in EXAMPLES:
        tools = ([coevo, "openevolve"], OPENEVOLVE)
        ours, theirs = (best_metrics(tool, checkout / "examples" / name, config, program) for tool in tools)
        print(f"{name}/{config}: {'the same' if ours == theirs else f'{theirs} differs from'} {ours}", flush=True)
        passed &= ours == theirs
    sys.exit(not passed)


if __name__ == "__main__":
    main()
