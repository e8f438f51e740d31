"""The statements that have run at the top of a module or a notebook, and what each does to its names."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import symtable
from collections.abc import Iterator
from typing import Any

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
#: What stands for the value that a `for` or a `with` has given a name, while that statement is still running.
UNKNOWN = "__unknown__"


class Statement:
    def __init__(self, node: ast.stmt, text: str) -> None:
        self.node = node
        self.text = text
        self.binds = _bound_names(node)
        parts = list(outside_definitions(node))
        #: The names whose objects it changes, as in `table[key] = value` or under `@agent.tool`.
        self.alters = _stored_into(parts) | _roots([one for one in self._decorators() if "." in ast.unparse(one)])
        #: The names whose objects it may change, as in `graph.add_node(...)`.
        self.calls_methods_of = _method_owners(parts)
        self.decorated_by = _roots(self._decorators())

    def _decorators(self) -> list[ast.AST]:
        return [getattr(one, "func", one) for one in getattr(self.node, "decorator_list", [])]

    def uses(self) -> set[str]:
        """The names that must have their values before it runs, or before what it defines is called."""
        used = global_names(self.text)
        if isinstance(self.node, DEFINITIONS):
            return used
        return (used - self.binds) | (self.binds & _read_before_bound(self.node))

    def changes_when_called(self) -> set[str]:
        """For a function, the names whose objects its body may change."""
        parts = list(ast.walk(self.node))
        return (_stored_into(parts) | _method_owners(parts)) & global_names(self.text)


def history(namespace: dict[str, Any], file: str) -> list[Statement]:
    """The statements that made `namespace`, in the order in which they ran."""
    linecache.checkcache(file)
    *earlier, last = namespace.get("_ih") or ["".join(linecache.getlines(file, namespace))]
    statements = []
    for cell, source in enumerate(earlier):
        statements += _parse(source, _failed_line(namespace, cell))
    return statements + _parse(last, _running_line(namespace))


def _failed_line(namespace: dict[str, Any], cell: int) -> int | None:
    """The line at which a notebook's `cell` raised an exception. Older releases of IPython do not keep that."""
    if "get_ipython" not in namespace:
        return None
    failure = getattr(namespace["get_ipython"]().history_manager, "exceptions", {}).get(cell, {})
    traceback = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(failure.get("traceback", [])))
    found = re.search(rf"Cell In\[{cell}\], line (\d+)", traceback)
    return int(found[1]) if found else None


def _running_line(namespace: dict[str, Any]) -> int | None:
    """The line that the top of the module or the cell is at, if it has not ended."""
    line = None
    frame = inspect.currentframe()
    # The outermost frame is the cell's own. `%time` runs another within it.
    while frame:
        if frame.f_globals is namespace and not frame.f_code.co_flags & inspect.CO_NEWLOCALS:
            line = frame.f_lineno
        frame = frame.f_back
    return line


def _parse(source: str, running_line: int | None) -> list[Statement]:
    try:
        body = ast.parse(source).body
    except SyntaxError:
        # A notebook's history has the cells that failed too.
        return []
    lines = source.split("\n")
    statements = []
    for node in body if running_line is None else _finished(body, running_line):
        decorators = getattr(node, "decorator_list", [])
        above = lines[decorators[0].lineno - 1 : node.lineno - 1] if decorators else []
        text = ast.get_source_segment(source, node) if node in body else None
        statements.append(Statement(node, "\n".join([*above, text]) if text else ast.unparse(node)))
    return statements


def _finished(block: list[ast.stmt], line: int) -> Iterator[ast.stmt]:
    """The statements before `line`, also from within one that holds it, such as `if __name__ == "__main__":`."""
    for node in block:
        if (node.end_lineno or 0) < line:
            yield node
        elif node.lineno <= line:
            targets = [item.optional_vars for item in getattr(node, "items", [])] + [getattr(node, "target", None)]
            for target in filter(None, targets):
                for name in _bound_names(target):
                    yield from ast.parse(f"{name} = {UNKNOWN}").body
            for name in ("body", "orelse", "finalbody"):
                inner = getattr(node, name, None)
                if inner and inner[0].lineno <= line <= inner[-1].end_lineno:
                    yield from _finished(inner, line)


def outside_definitions(node: ast.AST) -> Iterator[ast.AST]:
    """`node` and what is in it, without the insides of functions, classes and comprehensions."""
    yield node
    if not isinstance(node, (*DEFINITIONS, ast.Lambda, ast.comprehension)):
        for child in ast.iter_child_nodes(node):
            yield from outside_definitions(child)


def _bound_names(statement: ast.AST) -> set[str]:
    names = set()
    for node in outside_definitions(statement):
        if isinstance(node, DEFINITIONS):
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
        if isinstance(node, (ast.Name, ast.alias, *DEFINITIONS)):
            bound.update(_bound_names(node))

    visit(statement)
    return read


def _roots(nodes: list[ast.AST]) -> set[str]:
    """The names that these expressions start with: `a` in `a.b[c].d()`."""
    names = set()
    for node in nodes:
        while isinstance(node, (ast.Attribute, ast.Call, ast.Subscript)):
            node = node.func if isinstance(node, ast.Call) else node.value
        if isinstance(node, ast.Name):
            names.add(node.id)
    return names


def _stored_into(parts: list[ast.AST]) -> set[str]:
    places = [part for part in parts if isinstance(part, (ast.Attribute, ast.Subscript))]
    return _roots([place for place in places if not isinstance(place.ctx, ast.Load)])


def _method_owners(parts: list[ast.AST]) -> set[str]:
    """The objects of the method calls whose results are not used."""
    unused = [part.value for part in parts if isinstance(part, ast.Expr)]
    return _roots([call for call in unused if isinstance(getattr(call, "func", None), ast.Attribute)])


def global_names(text: str) -> set[str]:
    """The names that the code in `text` looks up in its module, its annotations' too."""
    names = set()
    tables = [symtable.symtable(text, "harness.py", "exec")]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        names |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return names
