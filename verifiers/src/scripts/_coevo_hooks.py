"""What the drivers of a task's scripts share. It is compiled for every item, so it stays short."""


def wanted(function: object, offered: dict[str, object]) -> dict[str, object]:
    """The entries of `offered` that `function` names as keyword-only parameters."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount] if code else ()
    return {name: offered[name] for name in names if name in offered}


def plain(value: object) -> object:
    """`value` with NumPy's numbers and arrays as Python's, and None for a number that is not finite."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    return None if isinstance(value, float) and value - value != 0 else value
