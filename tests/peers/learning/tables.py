"""What is measured of a policy's searches, and the tables that compare policies over seeds."""

import csv
import json
import statistics
import subprocess
import tempfile
from dataclasses import astuple, dataclass
from pathlib import Path

from scipy import stats

VALID_OUTCOMES = {"scored", "duplicate"}
COLUMNS = ["Initial test accuracy", "Test accuracy", "Valid edits", "Gain of a valid edit"]


@dataclass
class Measures:
    """Means over one seed's searches, in percentage points, in the order of `COLUMNS`."""

    initial: float
    best: float
    valid: float
    valid_gain: float


def read_proposals(coevo: str, run: Path) -> list[dict[str, str]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "candidates.csv"
        subprocess.run([coevo, "report", str(run), f"--csv={path}"], check=True, stdout=subprocess.DEVNULL)
        with path.open(newline="") as file:
            return [row for row in csv.DictReader(file) if row["role"]]


def measure(coevo: str, runs: list[Path]) -> Measures:
    results = [json.loads((run / "result.json").read_text()) for run in runs]
    proposals = [proposal for run in runs for proposal in read_proposals(coevo, run)]
    gains = [float(proposal["reward"]) for proposal in proposals if proposal["outcome"] in VALID_OUTCOMES]
    return Measures(
        initial=100 * statistics.mean(result["initial"]["test"] for result in results),
        best=100 * statistics.mean(result["best"]["test"] for result in results),
        valid=100 * len(gains) / len(proposals),
        valid_gain=100 * statistics.mean(gains),
    )


def estimate(values: tuple[float, ...]) -> str:
    """The mean, with Student's 95% interval."""
    mean = statistics.mean(values)
    if len(values) < 2:
        return f"{mean:.2f}"
    margin = stats.t.ppf(0.975, len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
    return f"{mean:.2f} [{mean - margin:.2f}, {mean + margin:.2f}]"


def print_tables(results: dict[str, list[Measures]], contrasts: list[tuple[str, str]]) -> None:
    """Prints each policy's measures, and the differences of each pair in `contrasts`, paired by seed."""
    rows = {name: [astuple(measures) for measures in seeds] for name, seeds in results.items()}
    for first, second in contrasts:
        pairs = zip(rows[first], rows[second], strict=True)
        rows[f"{first} minus {second}"] = [tuple(a - b for a, b in zip(*pair, strict=True)) for pair in pairs]
    print(f"| Policy | {' | '.join(COLUMNS)} |\n|{'---|' * (len(COLUMNS) + 1)}")
    for name, seeds in rows.items():
        print(f"| {name} | {' | '.join(estimate(column) for column in zip(*seeds, strict=True))} |")
