"""A better block for `multi-evolve`: each variant gets the mean fitness of its measured pairs."""

from itertools import combinations
from statistics import fmean


def fit_and_predict(measured: list[tuple[list[str], float]], variants: list[list[str]]) -> list[float]:
    fitness = {tuple(variant): value for variant, value in measured}
    return [fmean(fitness.get(pair, 0.0) for pair in combinations(variant, 2)) for variant in variants]
