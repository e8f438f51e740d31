"""The source of a harness that is given as a function: the function, and all that it needs of its module or notebook.

Statements are copied, and not values. So a key that was read from the environment stays out of the harness, which the
policy reads.
"""

from __future__ import annotations

import ast
import inspect
import site
import sys
import sysconfig
import textwrap
import warnings
from pathlib import Path
from typing import Any

from .._errors import InputError
from . import statements
from .statements import Statement

_USE_A_FILE = "put the agent in a file or a folder of its own, with a `solve(item)`, and pass that path"
# These may leave a name as it was.
_BRANCHING = (ast.For, ast.If, ast.Try, ast.While)


def _check_installed(statement: ast.stmt) -> None:
    """Refuses an import of one of the user's own files, which a sandbox would not have."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for node in statements.outside_definitions(statement):
        if isinstance(node, ast.ImportFrom):
            modules = ["." * node.level + (node.module or "")]
        else:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in modules:
            file = getattr(sys.modules.get(name), "__file__", None)
            is_own_file = file and not any(Path(file).is_relative_to(folder) for folder in folders)
            if name.startswith(".") or (is_own_file and name.partition(".")[0] != "coevo"):
                raise InputError(f"the function needs `{name}`, which is not an installed package", _USE_A_FILE)


def _holds(value: object, data: object) -> bool:
    """Whether `value` is `data`, or a list with one of its items."""
    if isinstance(value, (list, tuple)) and isinstance(data, (list, tuple)):
        return not set(map(id, value)).isdisjoint(map(id, data))
    return value is data and not isinstance(data, (str, type(None)))


def _warn_if_changed(name: str, binder: ast.stmt, value: object) -> None:
    """A constant shows whether something that is not copied, such as a call of a function, has changed it."""
    if not isinstance(binder, ast.Assign) or not isinstance(binder.targets[0], ast.Name):
        return
    try:
        is_changed = bool(ast.literal_eval(binder.value) != value)
    except (ValueError, TypeError):
        return
    if is_changed:
        message = (
            f"`{name}` has changed in a way that coevo cannot copy, so the harness has `{ast.unparse(binder):.80}`"
        )
        warnings.warn(message, stacklevel=1)


class _Collector:
    """Finds the statements of a history that a function needs."""

    def __init__(self, namespace: dict[str, Any], history: list[Statement], data: object) -> None:
        self.namespace = namespace
        self.history = history
        self.data = data
        self.chosen: set[int] = set()

    def need(self, name: str, before: int) -> None:
        """Takes the statements that gave `name` the value that it had `before` that position."""
        value = self.namespace.get(name)
        if _holds(value, self.data):
            cause = f"the function needs `{name}`, which holds items of `data`, so the policy would see their answers"
            raise InputError(cause, "write out any examples that the function uses, apart from the data")
        binders = [index for index in range(before) if name in self.history[index].binds]
        if not binders:
            if name in self.namespace and not name.startswith("__"):
                raise InputError(f"coevo cannot find where `{name}`, which the function uses, is made", _USE_A_FILE)
            return
        if inspect.ismodule(value):
            # `import a.b` and `import a.c` bind one name.
            self._take(binders)
            return
        certain = [index for index in binders if not isinstance(self.history[index].node, _BRANCHING)]
        first = certain[-1] if certain else binders[0]
        is_last_value = before == len(self.history)
        # A method of any other object, such as a client, is most likely called to try it and not to change it.
        counts_methods = isinstance(value, (dict, list, set)) or not is_last_value
        later = [index for index in range(first + 1, before) if self._changes(index, name, counts_methods)]
        if is_last_value and not later and first not in self.chosen:
            _warn_if_changed(name, self.history[first].node, value)
        self._take([first, *later])

    def _changes(self, index: int, name: str, counts_methods: bool) -> bool:
        statement = self.history[index]
        if name in statement.binds | statement.alters or (counts_methods and name in statement.calls_methods_of):
            return True
        # A decorator of the user's own may add what it decorates to a table.
        decorators = [one for one in self.history[:index] if one.binds & statement.decorated_by]
        return any(name in decorator.changes_when_called() for decorator in decorators)

    def _take(self, indices: list[int]) -> None:
        for index in set(indices) - self.chosen:
            self.chosen.add(index)
            statement = self.history[index]
            _check_installed(statement.node)
            if statements.UNKNOWN in statement.uses():
                [name] = statement.binds
                cause = f"the function needs `{name}`, whose value comes from a `for` or a `with` that is still running"
                raise InputError(cause, f"give it its value in a plain assignment, or {_USE_A_FILE}")
            # A function's names are looked up when it is called, and so have their last values.
            before = len(self.history) if isinstance(statement.node, statements.DEFINITIONS) else index
            for name in statement.uses():
                self.need(name, before)

    def texts(self) -> list[str]:
        """Imports come first, since a notebook may run one again after the cell that needs it."""
        chosen = [self.history[index] for index in sorted(self.chosen)]
        imports = [one.text for one in chosen if isinstance(one.node, (ast.Import, ast.ImportFrom))]
        others = [one.text for one in chosen if one.text not in imports]
        futures = [one.text for one in self.history if getattr(one.node, "module", None) == "__future__"]
        return ["\n".join(dict.fromkeys(futures + imports)), *others]


def _inner_function(function: Any, collector: _Collector) -> str:
    """The source of a function that is defined in another."""
    if function.__closure__:
        captured = "`, `".join(function.__code__.co_freevars)
        hint = f"define the function and `{captured}` at the top of a module or a cell, or {_USE_A_FILE}"
        raise InputError(f"the function uses `{captured}` of the function around it, which cannot be copied", hint)
    try:
        text = textwrap.dedent(inspect.getsource(function)).rstrip()
    except OSError:
        hint = f"define it in a cell that starts with no `%%`, or {_USE_A_FILE}"
        raise InputError(f"the source of `{function.__name__}` is not available", hint) from None
    for name in statements.global_names(text) - {function.__name__}:
        collector.need(name, len(collector.history))
    return text


def source_of(harness: Any, data: object = None) -> str:
    """A module with `solve(item)`, which does what the function `harness` does, and holds nothing of `data`."""
    function = inspect.unwrap(harness) if callable(harness) else None
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        hint = "pass a prompt, a path, or a function that is defined with `def`"
        raise InputError(f"{harness!r:.80} cannot be a harness", hint)
    name = function.__name__
    try:
        inspect.signature(function).bind({})
    except TypeError:
        raise InputError(f"`{name}` cannot be called with one item", "give it one parameter, a dictionary") from None
    history = statements.history(function.__globals__, function.__code__.co_filename)
    if not history:
        raise InputError(f"the source of `{name}` is not available", _USE_A_FILE)

    collector = _Collector(function.__globals__, history, data)
    defined = [index for index, one in enumerate(history) if getattr(one.node, "name", None) == name]
    # A cell that starts with `%%time` is not in the history as statements.
    is_timed = function.__code__.co_filename.startswith("<timed")
    if defined and function.__qualname__ == name and not is_timed:
        collector.need(name, len(history))
        parts = collector.texts()
    else:
        own = _inner_function(function, collector)
        parts = [*collector.texts(), own]
    if name != "solve":
        if any("solve" in history[index].binds for index in collector.chosen):
            raise InputError(f"`{name}` uses something named `solve`, which the harness needs for itself", "rename it")
        parts.append(f"def solve(item):\n    return {name}(item)")
    return "\n\n\n".join(filter(None, parts)) + "\n"
