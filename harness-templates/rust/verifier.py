"""Scores a packing by how near it comes to a lower bound on its bins."""

import math
from typing import Any


def score(item: dict[str, Any], bins: list[list[int]]) -> dict[str, Any]:
    sizes, capacity = item["sizes"], item["capacity"]
    if sorted(index for held in bins for index in held) != list(range(len(sizes))):
        raise ValueError("every item must be in exactly one bin")
    if any(sum(sizes[index] for index in held) > capacity for held in bins):
        raise ValueError("a bin holds more than its capacity")
    fewest = math.ceil(sum(sizes) / capacity)
    return {"score": fewest / len(bins), "feedback": f"{len(bins)} bins; no packing has fewer than {fewest}."}
