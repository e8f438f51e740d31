"""Answers the tests' calls to the completed function. Arguments and results are Python literals."""

import coevo


def main(program: str, name: str) -> None:
    scope: dict[str, object] = {}
    exec(program, scope)
    function, reply = eval(name, scope), None
    while True:
        result = function(*eval(coevo.tool("next", reply=reply), {}))
        # A Counter or a named tuple has no literal of its own.
        for kind in dict, list, tuple:
            if isinstance(result, kind):
                result = kind(result)
        reply = repr(result)
