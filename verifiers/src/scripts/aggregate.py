"""Calls `aggregate` of the task's verifier.py on each of some samples of a harness's results."""

import math

from _coevo_hooks import plain, wanted


def main(options: object, results: list[object], samples: list[list[int]]) -> dict[str, object]:
    aggregate = __import__("verifier").aggregate
    keywords = wanted(aggregate, {"options": options})
    scores: list[object] = []
    fault = None
    for sample in samples:
        try:
            score = plain(aggregate([results[index] for index in sample], **keywords))
            if isinstance(score, bool) or not isinstance(score, (int, float)) or not math.isfinite(score):
                raise TypeError(f"it returned {score!r:.80}, which is no finite number")
            scores.append(score)
        except Exception as error:
            fault = fault or f"{type(error).__name__}: {error}"
            scores.append(None)
    return {"scores": scores, "fault": fault}
