"""Notes what an evaluator does that works differently in a sandbox, so that the host can warn of it.

Each note is a word and a path. The path is relative if it lies in the guest's working folder.
"""

from __future__ import annotations

import builtins
import io
import os
import sys

import coevo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MOST_NOTES = 200
# The functions with which a program looks for a file.
_LOOKUPS = ((builtins, "open"), (io, "open"), (os, "stat"), (os, "listdir"), (os, "scandir"))


class Watch:
    """Within its `with` block, it notes the paths that are `missing`. At the end, it notes the files that were made."""

    def __init__(self, top: str) -> None:
        self._top = top
        self._temporary = os.environ.get("TMPDIR", "/tmp")
        self._notes: set[str] = set()
        self._before = self._files()

    def __enter__(self) -> None:
        if sys.platform != "wasi":
            for module, name in _LOOKUPS:
                setattr(module, name, _Lookup(getattr(module, name), self._note_missing))
            sys.meta_path.append(self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Python asks this last finder only for a module that it has found nowhere else."""
        importer: Any = sys._getframe(1)
        while importer.f_back and "importlib" in importer.f_code.co_filename:
            importer = importer.f_back
        if path is None and self._is_projects(importer):
            for folder in map(os.path.abspath, sys.path):
                self._note("missing", f"{folder}/{name}.py")
                self._note("missing", f"{folder}/{name}")

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        # A program that is missing is not looked up through any function of `_LOOKUPS`.
        if isinstance(error, (FileNotFoundError, PermissionError)) and isinstance(error.filename, str):
            self._note("missing", os.path.abspath(error.filename))
        for path in sorted(self._files() - self._before):
            self._note("made", path)

    def _files(self) -> set[str]:
        files: set[str] = set()
        for top in (self._top, self._temporary):
            for folder, folders, names in os.walk(top):
                # Packages may be mounted in either folder.
                folders[:] = [name for name in folders if _is_own(f"{folder}/{name}")]
                files.update(f"{folder}/{name}" for name in names)
        return files

    def _note(self, word: str, path: str) -> None:
        note = f"{word} {path.removeprefix(self._top + '/')}"
        if note not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes.add(note)
            try:  # noqa: SIM105 - contextlib is slow to import
                coevo.note(note)
            except coevo.HostError:
                pass

    def _note_missing(self, path: object) -> None:
        if isinstance(path, (str, os.PathLike)) and self._is_asked_by_project():
            place = os.path.abspath(os.fsdecode(path))
            self._note("missing", place)
            if place.startswith(home := os.environ["HOME"] + "/"):
                self._note("missing", "~/" + place.removeprefix(home))

    def _is_asked_by_project(self) -> bool:
        """Whether the project's code is the caller, at most through a library that it calls. An import is not."""
        frame: Any = sys._getframe()
        while frame and "importlib._bootstrap" not in frame.f_code.co_filename:
            if self._is_projects(frame):
                return True
            frame = frame.f_back
        return False

    def _is_projects(self, frame: Any) -> bool:
        file = frame.f_code.co_filename
        is_evaluator = frame.f_globals.get("__name__") == "evaluation_module"
        return bool(is_evaluator or (file.startswith(self._top + "/") and "/site-packages/" not in file))


class _Lookup:
    """Stands in for a function that takes a path. Like a built-in one, it does not become a method in a class."""

    def __init__(self, function: Callable[..., object], on_missing: Callable[[object], None]) -> None:
        self._function = function
        self._on_missing = on_missing
        self.__name__ = function.__name__

    def __call__(self, *args: object, **options: object) -> object:
        try:
            return self._function(*args, **options)
        except (FileNotFoundError, PermissionError) as error:
            self._on_missing(error.filename)
            raise


def _is_own(folder: str) -> bool:
    return not folder.endswith("/__pycache__") and (sys.platform == "wasi" or os.access(folder, os.W_OK))
