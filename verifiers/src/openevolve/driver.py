"""Loads an OpenEvolve evaluator and calls it. Compiling costs more than a small evaluation, so it happens once."""

import marshal
import os
import sys

# The evaluator's path, the variables that it is given, and the links to make beside it.
Setting = tuple[str, dict[str, str], dict[str, str]]


def bytecode(path: str, shown_as: str) -> str:
    with open(path, "rb") as file:
        return marshal.dumps(compile(file.read(), shown_as, "exec")).hex()


def load(setting: Setting, code: str) -> dict[str, object]:
    evaluator, variables, links = setting
    for name, value in variables.items():
        os.environ[name] = value
    for name, target in links.items():
        os.symlink(target, name)
    module = sys.modules["evaluation_module"] = type(sys)("evaluation_module")
    module.__file__ = path = f"{os.getcwd()}/{evaluator}"
    sys.path.insert(0, path.rpartition("/")[0])
    exec(marshal.loads(bytes.fromhex(code)), vars(module))
    return vars(module)


def main(setting: Setting) -> object:
    """Gives the bytecode of this file and of the evaluator, and the names that the evaluator defines."""
    # Tracebacks leave out frozen code.
    driver, code = bytecode(__file__, "<frozen driver>"), bytecode(setting[0], setting[0])
    return driver, code, list(load(setting, code))


def call(setting: Setting, code: str, function: str, program: str) -> object:
    """Gives the metrics and the artifacts that `function` reports."""
    path = f"{os.getcwd()}/{program}"
    result = load(setting, code)[function](path)  # type: ignore[operator]
    return plain(getattr(result, "metrics", result)), plain(getattr(result, "artifacts", {}))


def plain(value: object) -> object:
    """`value` as JSON can hold it. Whatever is no finite number, flag or dict becomes text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {str(key): plain(inner) for key, inner in value.items()}
    if value is None or isinstance(value, int) or (isinstance(value, float) and value - value == 0):
        return value
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
