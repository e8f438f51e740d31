"""The source of a harness that is given as a function: the function, and all that it needs of its module or notebook.

Statements are copied, and not values. So a key that was read from the environment stays out of the harness, which the
policy reads.
"""

from __future__ import annotations

import ast
import inspect
import linecache
import site
import symtable
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import InputError

_USE_A_FILE = "put the agent in a file or a folder of its own, with a `solve(item)`, and pass that path"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


@dataclass
class Statement:
    """One statement at the top of a module or of a notebook's cell."""

    node: ast.stmt
    text: str


def _statements(source: str) -> list[Statement]:
    try:
        body = ast.parse(source).body
    except SyntaxError:
        # A notebook's history has the cells that failed too.
        return []
    lines = source.split("\n")
    statements = []
    for node in body:
        decorators = getattr(node, "decorator_list", [])
        above = lines[decorators[0].lineno - 1 : node.lineno - 1] if decorators else []
        statements.append(Statement(node, "\n".join([*above, ast.get_source_segment(source, node) or ""])))
    return statements


def _history(namespace: dict[str, Any], file: str) -> list[Statement]:
    """The statements that made `namespace`, in the order in which they ran."""
    linecache.checkcache(file)
    sources = namespace.get("_ih") or ["".join(linecache.getlines(file, namespace))]
    return [statement for source in sources for statement in _statements(source)]


def _outside_definitions(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and what is in it, without the insides of functions, classes and comprehensions."""
    yield node
    if not isinstance(node, (*_DEFINITIONS, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from _outside_definitions(child)


def _bound_names(statement: ast.AST) -> set[str]:
    names = set()
    for node in _outside_definitions(statement):
        if isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return names


def _read_before_bound(statement: ast.stmt) -> set[str]:
    """The names that `statement` reads before it binds them: `total` in `for n in ns: total += n`, and not `n`."""
    read: set[str] = set()
    bound: set[str] = set()

    def visit(node: ast.AST) -> None:
        if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            read.update({node.target.id} - bound)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            read.update({node.id} - bound)
        # The tree lists a target before the value that it is given.
        targets_last = isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr))
        children = list(ast.iter_child_nodes(node))
        for child in reversed(children) if targets_last else children:
            visit(child)
        if isinstance(node, (ast.Name, ast.alias, *_DEFINITIONS)):
            bound.update(_bound_names(node))

    visit(statement)
    return read


def _changed_names(statement: ast.stmt) -> set[str]:
    """The names whose objects `statement` may change, as in `graph.add_node(...)` or `table[key] = value`."""
    names = set()
    for node in _outside_definitions(statement):
        is_method_call = isinstance(node, ast.Expr) and isinstance(getattr(node.value, "func", None), ast.Attribute)
        if is_method_call or isinstance(getattr(node, "ctx", None), ast.Store):
            while isinstance(node, (ast.Attribute, ast.Call, ast.Expr, ast.Subscript)):
                node = node.func if isinstance(node, ast.Call) else node.value
            if isinstance(node, ast.Name):
                names.add(node.id)
    return names


def _global_names(text: str) -> set[str]:
    """The names that the code in `text` looks up in its module, its annotations' too."""
    names = set()
    tables = [symtable.symtable(text, "harness.py", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return names


def _check_installed(statement: ast.stmt) -> None:
    """Refuses an import of one of the user's own files, which a sandbox would not have."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    for node in _outside_definitions(statement):
        if isinstance(node, ast.ImportFrom):
            modules = ["." * node.level + (node.module or "")]
        else:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in modules:
            file = getattr(sys.modules.get(name), "__file__", None)
            is_own_file = file and not any(Path(file).is_relative_to(folder) for folder in folders)
            if name.startswith(".") or (is_own_file and name.partition(".")[0] != "coevo"):
                raise InputError(f"the function needs `{name}`, which is not an installed package", _USE_A_FILE)


class _Collector:
    """Finds the statements of a history that a function needs."""

    def __init__(self, namespace: dict[str, Any], history: list[Statement]) -> None:
        self.namespace = namespace
        self.history = history
        self.bound = [_bound_names(statement.node) for statement in history]
        self.changed = [_changed_names(statement.node) for statement in history]
        self.chosen: set[int] = set()

    def need(self, name: str, before: int) -> None:
        """Takes the statements that gave `name` the value that it had `before` that position."""
        value = self.namespace.get(name)
        binders = [index for index in range(before) if name in self.bound[index]]
        if not binders:
            if name in self.namespace and not name.startswith("__"):
                raise InputError(f"coevo cannot find where `{name}`, which the function uses, is made", _USE_A_FILE)
            return
        if inspect.ismodule(value):
            # `import a.b` and `import a.c` bind one name.
            self._take(binders)
            return
        self._take(binders[-1:])
        # A method of any other object, such as a client, is most likely called to try it and not to change it.
        if isinstance(value, (dict, list, set)) or before < len(self.history):
            self._take([index for index in range(binders[-1] + 1, before) if name in self.changed[index]])

    def _take(self, indices: list[int]) -> None:
        for index in set(indices) - self.chosen:
            self.chosen.add(index)
            node = self.history[index].node
            _check_installed(node)
            # A function's names are looked up when it is called, and so have their last values.
            before = len(self.history) if isinstance(node, _DEFINITIONS) else index
            used = _global_names(self.history[index].text)
            if not isinstance(node, _DEFINITIONS):
                used = (used - self.bound[index]) | (self.bound[index] & _read_before_bound(node))
            for name in used:
                self.need(name, before)

    def texts(self) -> list[str]:
        """Imports come first, since a notebook may run one again after the cell that needs it."""
        statements = [self.history[index] for index in sorted(self.chosen)]
        imports = [one.text for one in statements if isinstance(one.node, (ast.Import, ast.ImportFrom))]
        others = [one.text for one in statements if one.text not in imports]
        futures = [one.text for one in self.history if getattr(one.node, "module", None) == "__future__"]
        return ["\n".join(dict.fromkeys(futures + imports)), *others]


def _inner_function(function: Any, collector: _Collector) -> str:
    """The source of a function that is defined in another."""
    if function.__closure__:
        captured = "`, `".join(function.__code__.co_freevars)
        hint = f"define the function and `{captured}` at the top of a module or a cell, or {_USE_A_FILE}"
        raise InputError(f"the function uses `{captured}` of the function around it, which cannot be copied", hint)
    text = textwrap.dedent(inspect.getsource(function)).rstrip()
    for name in _global_names(text) - {function.__name__}:
        collector.need(name, len(collector.history))
    return text


def source_of(harness: Any) -> str:
    """A module with `solve(item)`, which does what the function `harness` does."""
    function = inspect.unwrap(harness) if callable(harness) else None
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        hint = "pass a prompt, a path, or a function that is defined with `def`"
        raise InputError(f"{harness!r:.80} cannot be a harness", hint)
    name = function.__name__
    try:
        inspect.signature(function).bind({})
    except TypeError:
        raise InputError(f"`{name}` cannot be called with one item", "give it one parameter, a dictionary") from None
    history = _history(function.__globals__, function.__code__.co_filename)
    if not history:
        raise InputError(f"the source of `{name}` is not available", _USE_A_FILE)

    collector = _Collector(function.__globals__, history)
    defined = [index for index, one in enumerate(history) if getattr(one.node, "name", None) == name]
    if defined and function.__qualname__ == name:
        collector.need(name, len(history))
        parts = collector.texts()
    else:
        own = _inner_function(function, collector)
        parts = [*collector.texts(), own]
    if name != "solve":
        if any("solve" in collector.bound[index] for index in collector.chosen):
            raise InputError(f"`{name}` uses something named `solve`, which the harness needs for itself", "rename it")
        parts.append(f"def solve(item):\n    return {name}(item)")
    return "\n\n\n".join(filter(None, parts)) + "\n"
