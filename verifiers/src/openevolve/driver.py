"""Calls one function of an OpenEvolve evaluator. It is compiled for every evaluation, so it stays short."""

import os
import sys


def plain(value: object) -> object:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): plain(inner) for key, inner in value.items()}
    if value is None or isinstance(value, int) or (isinstance(value, float) and value - value == 0):
        return value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def main(evaluator: str, function: str, program: str, variables: dict[str, str], links: dict[str, str]) -> object:
    """Without a `function`, gives the names that the evaluator defines."""
    os.environ.update(variables)
    for name, target in links.items():
        os.symlink(target, name)
    root = os.getcwd()
    module = sys.modules["evaluation_module"] = type(sys)("evaluation_module")
    module.__file__ = path = f"{root}/{evaluator}"
    sys.path.insert(0, path.rpartition("/")[0])
    with open(path, "rb") as file:
        exec(compile(file.read(), path, "exec"), vars(module))
    if not function:
        return list(vars(module))
    result = vars(module)[function](f"{root}/{program}")
    return [plain(getattr(result, "metrics", result)), plain(getattr(result, "artifacts", {}))]
