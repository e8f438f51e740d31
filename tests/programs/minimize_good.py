"""A good search for `minimize`: a lattice, then simplex descents that race. It knows nothing of the function."""

import math
import random
from collections.abc import Callable, Iterator

import coevo

# A value, and where it was found.
Sample = tuple[float, complex]

LATTICE = 72
# How many descents stay in each round, and the calls that each gets. The last takes what is left.
ROUNDS = ((7, 8), (3, 12), (1, 200))


def descend(probe: Callable[[complex], Sample], start: Sample, step: float) -> Iterator[Sample]:
    """Nelder and Mead's method, which yields each sample as it is taken."""
    simplex = [start]
    for direction in (1, 1j):
        simplex.append(probe(start[1] + step * direction))
        yield simplex[-1]
    while True:
        best, middle, worst = sorted(simplex, key=height)
        centre = (best[1] + middle[1]) / 2
        trial = probe(2 * centre - worst[1])
        yield trial
        if trial[0] < best[0] or trial[0] >= middle[0]:
            reach = 2 if trial[0] < best[0] else 0.5 if trial[0] < worst[0] else -0.5
            second = probe(centre + reach * (centre - worst[1]))
            yield second
            trial = min(trial, second, key=height)
        if trial[0] >= worst[0]:
            trial = probe((best[1] + worst[1]) / 2)
            yield trial
        simplex = [best, middle, trial]


def height(sample: Sample) -> float:
    return sample[0]


def apart(points: list[complex], gap: float) -> list[int]:
    """The places of the points that are not near an earlier one that was kept."""
    kept: list[int] = []
    for i, point in enumerate(points):
        if all(abs(point - points[j]) > gap for j in kept):
            kept.append(i)
    return kept


def search_algorithm(
    objective: Callable[[float, float], float], budget: int, rng: random.Random, bounds: tuple[float, float]
) -> tuple[float, float]:
    low, high = bounds
    width = high - low

    def probe(point: complex) -> Sample:
        x, y = (min(high, max(low, number)) for number in (point.real, point.imag))
        return objective(x, y), complex(x, y)

    golden, phase = (math.sqrt(5) - 1) / 2, rng.random()
    lattice = (complex((i + 0.5) / LATTICE, (phase + i * golden) % 1) for i in range(LATTICE))
    samples = sorted((probe(complex(low, low) + width * (0.05 + 0.05j + 0.9 * at)) for at in lattice), key=height)
    racers = [(sample, descend(probe, sample, width / 25)) for sample in samples]
    left = budget - LATTICE
    for count, calls in ROUNDS:
        racers = [racers[i] for i in apart([best[1] for best, _ in racers], width / 12)[:count]]
        calls = min(calls, left // len(racers))
        left -= calls * len(racers)
        racers = [(min(best, *(next(run) for _ in range(calls)), key=height), run) for best, run in racers]
        racers.sort(key=lambda racer: height(racer[0]))
    _, point = racers[0][0]
    return point.real, point.imag


def solve(item: dict[str, int]) -> tuple[float, float]:
    def objective(x: float, y: float) -> float:
        return float(coevo.tool("objective", x=x, y=y))

    return search_algorithm(objective, 200, random.Random(item["seed"]), (-5.0, 5.0))
