"""Hands each item to the harness that `routes.json` names for its domain."""

import json
import os
import sys
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))


def solve(item: dict[str, Any]) -> Any:
    with open(os.path.join(HERE, "routes.json"), encoding="utf-8") as file:
        table = json.load(file)
    value = item.get(table["field"])
    domain = value if isinstance(value, str) else json.dumps(value)
    folder = os.path.join(HERE, table["routes"].get(domain, table["default"]))
    path = os.path.join(folder, table["entry"])

    # Each item has a sandbox of its own, so the expert can take this one over.
    os.chdir(folder)
    sys.path[:0] = [os.path.dirname(path), folder]
    expert = sys.modules["expert"] = type(sys)("expert")
    expert.__file__ = path
    with open(path, encoding="utf-8") as file:
        exec(compile(file.read(), path, "exec"), vars(expert))
    return expert.solve(item)
