"""Says what is wrong with a function of a task's script, before any candidate can be blamed for it."""

import inspect


def main(module: str, name: str, positional: int, offered: list[str]) -> "str | None":
    function = getattr(__import__(module), name, None)
    if not callable(function):
        return f"has no function `{name}`"
    if not positional:
        return None
    signature = inspect.signature(function)
    keywords = [p for p in signature.parameters.values() if p.kind is p.KEYWORD_ONLY]
    if "seconds" not in offered and any(p.name == "seconds" and p.default is p.empty for p in keywords):
        return "asks for `seconds`, which needs `verifier.timed = true`"
    try:
        signature.bind(*range(positional), **{p.name: None for p in keywords if p.name in offered})
    except TypeError as error:
        return f"has a `{name}` that cannot be called: {error}"
    return None
