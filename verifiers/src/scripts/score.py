"""Calls `score` of the task's verifier.py."""

from _coevo_hooks import plain, wanted


def main(options: object, item: object, output: object, seconds: float | None) -> object:
    score = __import__("verifier").score
    offered = {"options": options} if seconds is None else {"options": options, "seconds": seconds}
    return plain(score(item, output, **wanted(score, offered)))
