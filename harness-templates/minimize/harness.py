"""Searches for the minimum of a function that it can only call."""

import random
from collections.abc import Callable

import coevo

BUDGET = 200
BOUNDS = (-5.0, 5.0)


# EVOLVE-BLOCK-START
def search_algorithm(
    objective: Callable[[float, float], float], budget: int, rng: random.Random, bounds: tuple[float, float]
) -> tuple[float, float]:
    """Tries random points, and keeps the lowest."""
    points = [(rng.uniform(*bounds), rng.uniform(*bounds)) for _ in range(budget)]
    return min(points, key=lambda point: objective(*point))


# EVOLVE-BLOCK-END


def solve(item: dict[str, int]) -> tuple[float, float]:
    def objective(x: float, y: float) -> float:
        return float(coevo.tool("objective", x=x, y=y))

    return search_algorithm(objective, BUDGET, random.Random(item["seed"]), BOUNDS)
