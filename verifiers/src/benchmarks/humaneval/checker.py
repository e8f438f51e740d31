"""Runs one problem's tests after another, each on a function that lives in a fresh sandbox of its own."""

import marshal
import random
from ast import literal_eval

import coevo


def candidate(*args: object) -> object:
    # Only the tests' side writes marshal, which is quick and not safe to read from a stranger.
    return literal_eval(coevo.tool("partner", request=marshal.dumps(args).hex()))  # type: ignore[arg-type]


def passes(prompt: str, test: str, name: str, seed: int) -> bool:
    random.seed(seed)
    scope: dict[str, object] = {}
    try:
        exec(prompt, scope)
        scope[name] = candidate
        exec(f"{test}\ncheck({name})", scope)
    except Exception:
        return False
    return True


def main() -> None:
    passed = None
    while True:
        passed = passes(*coevo.tool("next", reply=passed))
