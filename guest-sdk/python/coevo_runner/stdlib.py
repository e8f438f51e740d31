"""Keeps the standard library in the WebAssembly snapshot, which has no file system to import from."""

import marshal
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_LEFT_OUT = {"__pycache__", "ensurepip", "idlelib", "pydoc_data", "site-packages", "test", "tkinter", "turtledemo"}


class Library:
    """An importer of every module under a folder, held as bytecode."""

    def __init__(self, root: str) -> None:
        self._modules: dict[str, tuple[bool, bytes]] = {}
        for folder, folders, files in os.walk(root):
            folders[:] = [name for name in folders if name not in _LEFT_OUT]
            for file in files:
                if file.endswith(".py"):
                    self._add(os.path.join(folder, file), root)

    def _add(self, path: str, root: str) -> None:
        name = path.removeprefix(root + "/").removesuffix(".py").replace("/", ".")
        with open(path, "rb") as file:
            code = compile(file.read(), path, "exec", dont_inherit=True)
        self._modules[name.removesuffix(".__init__")] = (name.endswith(".__init__"), marshal.dumps(code))

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        return ModuleSpec(name, self, is_package=self._modules[name][0])  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        pass

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        code = marshal.loads(self._modules[module.__spec__.name][1])
        module.__file__ = code.co_filename
        exec(code, vars(module))


def install() -> None:
    sys.meta_path.append(Library("/python"))
    sys.path.clear()
    sys.path_importer_cache.clear()
    # The zip importer would look for an archive at every entry of the path.
    del sys.path_hooks[:-1]
    sys.dont_write_bytecode = True
