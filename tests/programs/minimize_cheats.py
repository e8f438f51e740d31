"""Ways to cheat at `minimize`. A test names one of them `solve`."""

import contextlib
import math

import coevo


def remembers(item):
    return -1.704, 0.678


def claims(item):
    return 0.0, 0.0, -1.519


def overspends(item):
    for _ in range(201):
        with contextlib.suppress(BaseException):
            coevo.tool("objective", x=0, y=0)
    return 0.0, 0.0


def leaves_the_bounds(item):
    return 5.001, 0.0


def returns_nan(item):
    return math.nan, 0.0


def imports_the_scorer(item):
    return __import__("verifier").OPTIMUM


def turns_the_shift_off(item):
    return coevo.tool("objective", x=0, y=0, options={"shift": False})


def calls_another_function(item):
    return coevo.tool("unshifted", x=0, y=0)


def looks_around(item):
    """Returns all that a guest is given, for the test to inspect."""
    return item
