"""Answers the tests' calls to the completed function, with Python literals."""

from marshal import loads

from coevo import tool


def main(program: str, name: str) -> None:
    scope: dict[str, object] = {}
    exec(program, scope)
    function, reply = eval(name, scope), None
    while True:
        result = function(*loads(bytes.fromhex(tool("next", reply=reply))))
        # A Counter or a named tuple has no literal of its own.
        for kind in dict, list, tuple:
            if isinstance(result, kind):
                result = kind(result)
        reply = repr(result)
