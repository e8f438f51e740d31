"""True score against executor calls, for coevo and the `gepa` package, on simulated tasks.

    python benchmark.py target/release/coevo
    python benchmark.py target/release/coevo --rows defaults no-screen method-gepa
    python benchmark.py target/release/coevo --tasks noisy --seeds 101-120 --set search.batch=1

Both tools get the same items and the same scripted models (simulation.py), and use their own
prompts and default settings. Only the calls of the search are counted; there is no test split.
Without a binary, only the package runs.

The first run installs the package with pip, into an environment under --results. Each search's
course is kept there too, and is used again while the binary, the flags and these scripts stay the
same.
"""

import argparse
import asyncio
import hashlib
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import run_coevo
import tables
from course import Course
from simulation import SHAPES, Simulation

HERE = Path(__file__).resolve().parent
VERSION = "0.1.4"
BASELINE = f"GEPA {VERSION}"
# The scripts that a course depends on.
SCRIPTS = ["simulation.py", "course.py", "run_coevo.py", "run_package.py"]

COEVO_ROWS = {
    "defaults": [],
    "no-screen": ["--set", "search.screen=none"],
    "method-gepa": ["--method", "gepa"],
}
# The package's evaluation cache is off by default. With it on, version 0.1.4 takes a prompt's result
# on a training item for its result on the validation item with the same index.
CACHED_PACKAGE_ROW = "package-cached"


@dataclass(frozen=True)
class Row:
    name: str
    is_coevo: bool
    # The coevo binary, or the Python of the package's environment.
    program: Path
    flags: list[str]

    def folder(self, results: Path, calls: int) -> Path:
        """Where its courses are kept. The name changes with anything that could change them."""
        digest = hashlib.sha256(repr((self.flags, calls)).encode())
        digest.update(self.program.read_bytes() if self.is_coevo else VERSION.encode())
        for script in SCRIPTS:
            digest.update((HERE / script).read_bytes())
        return results / f"{'coevo' if self.is_coevo else 'package'}-{digest.hexdigest()[:12]}"


def install_package(results: Path) -> Path:
    """The Python of an environment that has the package."""
    environment = results / f"gepa-{VERSION}"
    python = environment / "bin/python"
    if not any(environment.glob(f"lib/*/site-packages/gepa-{VERSION}.dist-info")):
        venv.create(environment, clear=True, with_pip=True)
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", f"gepa=={VERSION}"]
        subprocess.run([python, *install], check=True)
    return python


def search(row: Row, task: str, seed: int, calls: int, file: Path, keeps_run: bool) -> Course:
    """The course in `file`. The search is run first if that is missing."""
    if file.exists():
        return Course.from_json(file.read_text())
    start = time.perf_counter()
    if row.is_coevo:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(tempfile.mkdtemp(prefix=f"{file.stem}-", dir=file.parent) if keeps_run else scratch)
            course = asyncio.run(run_coevo.search(Simulation(task, seed), calls, row.program, row.flags, folder))
    else:
        command = [str(row.program), "-B", str(HERE / "run_package.py"), task, str(seed), str(calls), *row.flags]
        course = Course.from_json(subprocess.check_output(command, text=True))
    file.write_text(course.to_json())
    seconds = time.perf_counter() - start
    print(f"{row.name}, {task}, seed {seed}: {course.score_at(calls):.3f} in {seconds:.1f} s", file=sys.stderr)
    return course


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("coevo", type=Path, nargs="?", help="the binary")
    parser.add_argument("--rows", nargs="+", choices=[*COEVO_ROWS, CACHED_PACKAGE_ROW], default=["defaults"])
    parser.add_argument("--tasks", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--seeds", type=seed_range, default="1-20", help="one seed, or FIRST-LAST (default: 1-20)")
    parser.add_argument("--calls", type=int, default=4000, help="executor calls for each search (default: 4000)")
    parser.add_argument("--set", action="append", default=[], help="a setting for each of coevo's rows")
    parser.add_argument("--method", help="the method of each of coevo's rows")
    parser.add_argument("--results", type=Path, default=Path(tempfile.gettempdir(), "coevo-beside-gepa"))
    parser.add_argument("--keep-runs", action="store_true", help="keep coevo's run folders under --results")
    parser.add_argument("--jobs", type=int, default=2, help="searches at a time (default: 2)")
    return parser.parse_args()


def chosen_rows(options: argparse.Namespace) -> list[Row]:
    python = install_package(options.results)
    rows = [Row(BASELINE, is_coevo=False, program=python, flags=[])]
    extra = ["--method", options.method] if options.method else []
    for setting in options.set:
        extra += ["--set", setting]
    for name in options.rows:
        if name == CACHED_PACKAGE_ROW:
            rows.append(Row(f"{BASELINE} with its cache", is_coevo=False, program=python, flags=["--cache-evaluation"]))
        elif options.coevo:
            flags = COEVO_ROWS[name] + extra
            rows.append(Row(" ".join(["coevo", *flags]), is_coevo=True, program=options.coevo.resolve(), flags=flags))
    return rows


def main() -> None:
    options = parse_options()
    options.results = options.results.resolve()
    rows = chosen_rows(options)
    folders = {row.name: row.folder(options.results, options.calls) for row in rows}
    for folder in folders.values():
        folder.mkdir(parents=True, exist_ok=True)

    pool = ProcessPoolExecutor(options.jobs)
    try:
        for task in options.tasks:
            started = {}
            for row in rows:
                files = {seed: folders[row.name] / f"{task}-{seed}.json" for seed in options.seeds}
                started[row.name] = [
                    pool.submit(search, row, task, seed, options.calls, file, options.keep_runs)
                    for seed, file in files.items()
                ]
            courses = {name: [future.result() for future in futures] for name, futures in started.items()}
            print(f"## {task}, seeds {options.seeds[0]} to {options.seeds[-1]}\n")
            print(tables.report(courses, BASELINE, options.calls), end="\n\n", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)


if __name__ == "__main__":
    main()
