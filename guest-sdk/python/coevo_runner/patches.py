"""Changes a module as it is imported, so that a guest which never imports it pays nothing."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class _Finder:
    """Finds one module as the other finders would, and patches it once it has loaded."""

    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self.name = name
        self.patch = patch

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name:
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec is None or spec.loader is None:
            return spec
        load = spec.loader.exec_module

        def load_and_patch(module: Any) -> None:
            load(module)
            self.patch(module)

        spec.loader.exec_module = load_and_patch
        return spec


def on_import(name: str, patch: Callable[[Any], None]) -> None:
    """Calls `patch` with the module `name`: now if it is loaded, and else when it is."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, patch))
