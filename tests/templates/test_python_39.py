"""What runs in the native sandbox must load in Python 3.9, which macOS has."""

import ast
from collections.abc import Iterator
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
NATIVE = ["verifiers/src", "harness-templates/ds1000", "harness-templates/kuairec"]
SCRIPTS = sorted(str(path.relative_to(CHECKOUT)) for folder in NATIVE for path in (CHECKOUT / folder).rglob("*.py"))


def evaluated_annotations(module: ast.Module) -> Iterator[ast.expr]:
    if any(isinstance(node, ast.ImportFrom) and node.module == "__future__" for node in module.body):
        return
    for node in ast.walk(module):
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        if annotation:
            yield annotation


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_has_no_newer_syntax_and_no_bare_union(script: str) -> None:
    module = ast.parse((CHECKOUT / script).read_text(encoding="utf-8"), feature_version=(3, 9))
    parts = (part for annotation in evaluated_annotations(module) for part in ast.walk(annotation))
    unions = [ast.unparse(part) for part in parts if isinstance(part, ast.BinOp)]
    assert not unions, "put these in quotes"
