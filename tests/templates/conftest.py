import importlib
import sys
from pathlib import Path

import pytest

TEMPLATES = Path(__file__).parents[2] / "harness-templates"


@pytest.fixture
def template(monkeypatch):
    """Gives a function that imports one of a template's scripts.

    The scripts of all templates have the same names, so they are unloaded after each test.
    """
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(name, script="verifier"):
        monkeypatch.syspath_prepend(TEMPLATES / name)
        return importlib.import_module(script)

    yield load
    for script in ("verifier", "loader", "synthetic"):
        sys.modules.pop(script, None)
