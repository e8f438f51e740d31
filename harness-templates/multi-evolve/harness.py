"""Predicts the fitness of protein variants that combine measured mutations."""

from typing import Any

Variant = list[str]


# EVOLVE-BLOCK-START
def fit_and_predict(measured: list[tuple[Variant, float]], variants: list[Variant]) -> list[float]:
    """Adds up what each mutation does alone."""
    singles = {variant[0]: fitness for variant, fitness in measured if len(variant) == 1}
    wild_type = next((fitness for variant, fitness in measured if not variant), sum(singles.values()) / len(singles))
    return [wild_type + sum(singles[mutation] - wild_type for mutation in variant) for variant in variants]


# EVOLVE-BLOCK-END


def solve(item: dict[str, Any]) -> list[list[float]]:
    return [fit_and_predict(assay["measured"], assay["variants"]) for assay in item["assays"]]
