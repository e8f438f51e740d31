"""Learns vectors whose dot product says how likely a user is to watch a video next."""

from typing import Any

import numpy as np

Vectors = np.ndarray[Any, np.dtype[np.float64]]
EPOCHS = 16


# EVOLVE-BLOCK-START
def recommend(histories: list[list[int]], videos: int, rng: np.random.Generator) -> tuple[Vectors, Vectors]:
    """Predicts each video from the one before it, by softmax over it and some random others."""
    size, batch, negatives, rate = 32, 256, 64, 0.1
    pairs = np.concatenate([np.column_stack([history[:-1], history[1:]]) for history in histories])
    before, after = rng.normal(0, 0.1, (2, videos, size))
    for _ in range(EPOCHS):
        for rows in np.array_split(rng.permutation(len(pairs)), len(pairs) // batch + 1):
            last, following = pairs[rows].T
            others = rng.integers(videos, size=negatives)
            query, right, wrong = before[last], after[following], after[others]
            logits = np.column_stack([(query * right).sum(axis=1), query @ wrong.T])
            error = np.exp(logits - logits.max(axis=1, keepdims=True))
            error /= error.sum(axis=1, keepdims=True)
            error[:, 0] -= 1
            np.add.at(before, last, -rate * (error[:, :1] * right + error[:, 1:] @ wrong))
            np.add.at(after, following, -rate * error[:, :1] * query)
            np.add.at(after, others, -rate * error[:, 1:].T @ query)
    return before[[history[-1] for history in histories]], after


# EVOLVE-BLOCK-END


def solve(item: dict[str, Any]) -> tuple[Vectors, Vectors]:
    return recommend(item["histories"], item["videos"], np.random.default_rng(item["seed"]))
