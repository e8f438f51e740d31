"""Answers one item's calls to the task's tools.py."""

import coevo
from _coevo_hooks import plain, wanted


def main(options: object, item: object) -> None:
    tools = __import__("tools")
    request = coevo.tool("next")
    while True:
        name, args = request
        try:
            function = getattr(tools, name)
            # An argument of the same name from the guest is a TypeError, so it cannot replace these.
            result = function(**args, **wanted(function, {"item": item, "options": options}))
            reply = {"result": plain(result)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}"}
        request = coevo.tool("next", reply=reply)
