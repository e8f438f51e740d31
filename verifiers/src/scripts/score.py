"""Calls `score` of the task's verifier.py."""

from _coevo_hooks import plain, wanted


def main(options: object, item: object, output: object, seconds: "float | None", usage: object) -> object:
    score = __import__("verifier").score
    offered = {"options": options, "usage": usage} | ({} if seconds is None else {"seconds": seconds})
    return plain(score(item, output, **wanted(score, offered)))
