"""Turns the arguments of the Python API into a task, in the form that the `coevo` program reads."""

from __future__ import annotations

import csv
import dataclasses
import datetime
import decimal
import json
import math
import numbers
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Union

from .. import _bridge
from .._errors import InputError
from .function import source_of


class Frame(Protocol):
    """A data frame of pandas or polars, or a table of Arrow."""

    @property
    def columns(self) -> Any: ...


# These are evaluated, and Python 3.9 has no `|` between types.
PathLike = Union[str, "os.PathLike[str]"]
HarnessSource = Union[PathLike, Callable[[Any], Any]]  # noqa: UP007
Data = Union[PathLike, Iterable[Mapping[str, Any]], Frame]  # noqa: UP007
Model = Union[str, Mapping[str, Any], Sequence[Mapping[str, Any]]]  # noqa: UP007

# One word that is no sentence, or a line with a slash and the ending of a harness's file.
_LOOKS_LIKE_PATH = re.compile(r"[\w.~/-]*[\w/]|\S+\.(py|md|txt|wasm)|[^\n]*\S/\S+\.(py|md|txt|wasm)", re.ASCII)
_READS_VARIABLE = re.compile(r"""(?:getenv\(|environ\.get\(|environ\[)\s*["'](\w+)""")


def json_value(value: Any) -> Any:
    """`value` as JSON can hold it. A missing value, such as NaN, becomes None."""
    if value is None or isinstance(value, (str, bool, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(name): json_value(inner) for name, inner in value.items()}
    if isinstance(value, (list, tuple)):
        return [json_value(inner) for inner in value]
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return json_value(dataclasses.asdict(value))
    # A row of pandas, a model of pydantic, and numpy's numbers and arrays.
    for method in ("to_dict", "model_dump", "tolist"):
        if hasattr(value, method):
            return json_value(getattr(value, method)())
    if isinstance(value, (numbers.Real, decimal.Decimal)):
        return json_value(float(value))
    raise InputError(f"a value of type `{type(value).__name__}` has no JSON form", "turn it into text or a number")


def _file(name: str, text: str) -> dict[str, object]:
    return {"file": {"name": name, "text": text}}


def _path(path: PathLike) -> dict[str, object]:
    return {"path": os.path.abspath(os.path.expanduser(path))}


def _warn_of_variables(source: str) -> None:
    """A harness that gives a variable a default would differ, unnoticed, from the one that the user runs."""
    bridged = _bridge.variables(0, "")
    for name in sorted(set(_READS_VARIABLE.findall(source)) - set(bridged)):
        message = f"the harness reads the variable `{name}`, but a sandbox has none of yours, and no `.env` file"
        warnings.warn(message, stacklevel=1)


def _harness(harness: HarnessSource, data: object) -> tuple[str, dict[str, object]]:
    """A name for its runs, and the harness."""
    if isinstance(harness, str) and not os.path.exists(os.path.expanduser(harness)):
        if _LOOKS_LIKE_PATH.fullmatch(harness):
            hint = "check the path; if it is meant as a prompt, end it with a line break"
            raise InputError(f"there is no file or folder `{harness}` in `{os.getcwd()}`", hint)
        return "prompt", _file("prompt.md", harness if harness.endswith("\n") else harness + "\n")
    if isinstance(harness, (str, os.PathLike)):
        path = Path(harness).expanduser().absolute()
        sources = [path] if path.suffix == ".py" else path.glob("*.py")
        _warn_of_variables("".join(one.read_text(errors="replace") for one in sources if one.is_file()))
        return path.stem, _path(harness)
    source = source_of(harness, data)
    _warn_of_variables(source)
    return harness.__name__, _file("harness.py", source)


def _records(data: Any) -> Iterable[object]:
    """The rows of a frame of polars, Arrow or pandas, or else `data` itself."""
    for method, args in [("to_dicts", ()), ("to_pylist", ()), ("to_dict", ("records",))]:
        if hasattr(data, "columns") and hasattr(data, method):
            return list(getattr(data, method)(*args))
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise InputError(f"`data` is a {type(data).__name__}", "pass a list of dictionaries, a data frame or a path")
    return data


def _data(data: Data) -> dict[str, object]:
    if isinstance(data, (str, os.PathLike)):
        return _path(data)
    lines = []
    for number, record in enumerate(map(json_value, _records(data)), 1):
        if not isinstance(record, dict):
            hint = 'give each item its fields by name, as in `{"question": ..., "answer": ...}`'
            raise InputError(f"item {number} of `data` is not a dictionary", hint)
        lines.append(json.dumps(record) + "\n")
    if not lines:
        raise InputError("`data` has no items", "pass a list of dictionaries, a data frame or a path")
    return _file("data.jsonl", "".join(lines))


def _long_forms(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` with each model and service as a table, so that other settings can add to it."""
    for section, key in [("models", "name"), ("services", "url")]:
        if isinstance(settings.get(section), dict):
            given = settings[section].items()
            settings[section] = {name: {key: one} if isinstance(one, str) else one for name, one in given}
    return settings


def _overlay(settings: dict[str, Any], values: dict[str, Any]) -> None:
    """Lays `values` over `settings`, table by table. None sets nothing."""
    for name, value in values.items():
        if isinstance(value, dict):
            if not isinstance(settings.get(name), dict):
                settings[name] = {}
            _overlay(settings[name], value)
        elif value is not None:
            settings[name] = value


def describe(
    harness: HarnessSource,
    tools: PathLike | None,
    settings: Mapping[str, Any] | None,
    named: Mapping[str, object],
    data: Data | None = None,
) -> dict[str, Any]:
    """`named` holds the settings that have arguments of their own, which win over `settings`."""
    if not isinstance(tools, (str, os.PathLike, type(None))):
        raise InputError("`tools` is not a path", "put the functions in a file, and pass its path")
    merged: dict[str, Any] = {}
    for key, value in [*(settings or {}).items(), *named.items()]:
        if callable(value):
            raise InputError(f"`{key}` cannot be a function", "pass a name, as in `openai/MODEL@BASE_URL` for a model")
        # As in TOML, a name with a dot is in quotes.
        [names] = csv.reader([key], delimiter=".")
        for name in reversed(names or [key]):
            value = {name: value}
        _overlay(merged, _long_forms(json_value(value)))
    sandbox = merged.setdefault("sandbox", {})
    is_run = isinstance(harness, (str, os.PathLike)) and os.path.exists(os.path.join(harness, "run.db"))
    if not is_run and isinstance(sandbox, dict) and not sandbox.get("packages"):
        sandbox.setdefault("python", sys.executable)
    name, given = _harness(harness, data)
    return {
        "name": name,
        "harness": given,
        "data": None if data is None else _data(data),
        "tools": None if tools is None else os.path.abspath(tools),
        "settings": merged,
    }
