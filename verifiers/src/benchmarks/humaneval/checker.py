"""Runs a problem's tests on a function that lives in another sandbox."""

from ast import literal_eval

import coevo


def main(prompt: str, test: str, name: str) -> None:
    scope: dict[str, object] = {}
    exec(prompt, scope)
    scope[name] = lambda *args: literal_eval(coevo.tool("candidate", arguments=repr(args)))
    exec(f"{test}\ncheck({name})", scope)
