"""BIRD's own mathematical functions, against those of a build of SQLite that has them."""

import runpy
from pathlib import Path

import pytest

DRIVER = runpy.run_path(str(Path(__file__).parents[2] / "verifiers/src/benchmarks/bird/driver.py"))
CASES = {
    "floor(2.7)": 2.0,
    "floor(-3)": -3,
    "ceil('2.1')": 3.0,
    "trunc(-2.7)": -2.0,
    "sqrt(16)": 4.0,
    "sqrt(-1)": None,
    "sqrt(NULL)": None,
    "sqrt('many')": None,
    "ln(0)": None,
    "log(100)": 2.0,
    "log(2, 8)": 3.0,
    "power(2, 10)": 1024.0,
    "mod(7, 3)": 1.0,
    "round(pi(), 2)": 3.14,
}


@pytest.mark.parametrize("is_own", [True, False])
def test_math_functions_give_what_sqlite_gives(is_own):
    connection = DRIVER["connect"](":memory:", 1 << 30, float("inf"))
    if is_own:
        DRIVER["add_math_functions"](connection)
    for call, expected in CASES.items():
        (value,) = connection.execute(f"SELECT {call}").fetchone()
        assert (value, type(value)) == (pytest.approx(expected), type(expected)), call
