"""Scores a point by OpenEvolve's formula. No harness or policy sees this file."""

import math
from typing import Any

Fields = dict[str, Any]

BOUND = 5.0
OPTIMUM, LOWEST = (-1.704, 0.678), -1.519
# A shift puts the optimum anywhere within this distance of the centre, along each axis.
REACH = 4.0


def value(x: float, y: float) -> float:
    return math.sin(x) * math.cos(y) + math.sin(x * y) + (x * x + y * y) / 20


def offset(secret: str) -> tuple[float, float]:
    """An item's shift. It follows from the secret, which a harness never gets, and not from the seed."""
    x, y = (REACH * (int(digits, 16) / 2**47 - 1) for digits in (secret[:12], secret[12:24]))
    return x - OPTIMUM[0], y - OPTIMUM[1]


def unshifted(x: Any, y: Any, item: Fields, options: Fields) -> tuple[float, float]:
    """Checks a harness's point, and gives it in the function's own coordinates."""
    if not all(type(number) in (int, float) and abs(number) <= BOUND for number in (x, y)):
        raise ValueError(f"({x!r:.40}, {y!r:.40}) is not two numbers from {-BOUND} to {BOUND}")
    dx, dy = offset(item["secret"]) if options["shift"] else (0.0, 0.0)
    return x - dx, y - dy


def grade(reached: float, distance: float, success_rate: float = 1.0) -> float:
    """The score of one trial, or of several from the means of those that succeeded."""
    multiplier = 1.5 if distance < 0.5 else 1.2 if distance < 1.5 else 1.0 if distance < 3 else 0.7
    return multiplier * (0.5 / (1 + abs(reached - LOWEST)) + 0.3 / (1 + distance) + 0.2 * success_rate)


def score(item: Fields, output: object, *, options: Fields) -> Fields:
    # OpenEvolve's programs return the value as a third number. It is never read.
    if not isinstance(output, list) or len(output) not in (2, 3):
        raise ValueError("the result must be a point (x, y)")
    point = unshifted(output[0], output[1], item, options)
    reached, distance = value(*point), math.dist(point, OPTIMUM)
    return {
        "score": grade(reached, distance),
        "feedback": f"The function is {reached:.6f} there.",
        "value": reached,
        "distance": distance,
    }
