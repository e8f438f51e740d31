"""A file system in the guest's own memory, in place of the one that WebAssembly guests are not given.

It holds the guest's tree and whatever the guest writes, so it counts against the memory limit. Only the task's `files`
are real: they are read where the host has put them, and cannot be changed.
"""

import _io
import builtins
import errno
import io
import os
import posix
import stat as modes
import sys
from collections.abc import Callable, Iterator
from typing import Any

ROOT = "/work"
# Contest code reads `os.fstat(0).st_size` bytes, as if its input were a file.
stdin_bytes = 0
# The streams that the guest opened on standard descriptors. No interpreter shutdown will flush them.
opened: list[Any] = []

_files: dict[str, bytearray] = {}
_folders = {"/", ROOT, "/tmp"}
# The files and folders of the task's `files`.
_mounts: list[str] = []
_cwd = ROOT
_FIRST_DESCRIPTOR = 100
_DEVICES = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}
_real_open = open
_real_stat = os.stat
_real_listdir = os.listdir


def _error(code: int, path: object) -> OSError:
    return OSError(code, os.strerror(code), path)


def _locate(path: Any) -> str:
    name = os.fsdecode(path)
    if not name:
        raise _error(errno.ENOENT, name)
    return os.path.normpath(name if name[0] == "/" else f"{_cwd}/{name}")


def _real_path(path: Any) -> str | None:
    """Where the host has `path`, if it is among the task's `files`."""
    if not _mounts or isinstance(path, int):
        return None
    place = _locate(path)
    is_mounted = any(place == mount or place.startswith(mount + "/") for mount in _mounts)
    return place.removeprefix(ROOT + "/") if is_mounted else None


def _locate_new(path: Any) -> str:
    place = _locate(path)
    if _real_path(path):
        raise _error(errno.EROFS, os.fspath(path))
    if os.path.dirname(place) not in _folders:
        raise _error(errno.ENOENT, os.fspath(path))
    return place


def _status(data: bytearray | None, size: int = 0) -> os.stat_result:
    mode = modes.S_IFDIR | 0o755 if data is None else modes.S_IFREG | 0o644
    # Folders share no time with their past, so that the importer lists them again.
    changed = len(_files) if data is None else 0
    size = len(data) if data else size
    return os.stat_result((mode, id(data), 0, 1, 0, 0, size, 0, changed, 0, 0.0, changed, 0.0, 0, 0, 0))


class _File(io.RawIOBase):
    def __init__(self, path: Any, flags: int) -> None:
        place = _locate(path)
        self.name = os.fspath(path)
        if place in _folders:
            raise _error(errno.EISDIR, self.name)
        if place in _files and flags & os.O_EXCL:
            raise _error(errno.EEXIST, self.name)
        if place == os.devnull:
            self.data = bytearray()
        elif (real := _real_path(path)) and flags & os.O_RDWR == os.O_RDONLY:
            with _real_open(real, "rb") as file:
                self.data = bytearray(file.read())
        elif real or flags & os.O_CREAT:
            self.data = _files.setdefault(_locate_new(path), bytearray())
        elif place in _files:
            self.data = _files[place]
        else:
            raise _error(errno.ENOENT, self.name)
        if flags & os.O_TRUNC:
            self.data.clear()
        self.flags = flags
        self.position = len(self.data) if flags & os.O_APPEND else 0
        self.descriptor = max(_descriptors, default=_FIRST_DESCRIPTOR) + 1
        _descriptors[self.descriptor] = self

    def fileno(self) -> int:
        return self.descriptor

    def readable(self) -> bool:
        return self.flags & os.O_RDWR == os.O_RDWR or not self.flags & os.O_WRONLY

    def writable(self) -> bool:
        return self.flags & os.O_RDWR == os.O_RDWR or bool(self.flags & os.O_WRONLY)

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self.data[self.position : self.position + len(buffer)]
        buffer[: len(chunk)] = chunk
        self.position += len(chunk)
        return len(chunk)

    def write(self, data: Any) -> int:
        chunk = bytes(data)
        start = len(self.data) if self.flags & os.O_APPEND else self.position
        self.data.extend(bytes(max(0, start - len(self.data))))
        self.position = start + len(chunk)
        self.data[start : self.position] = chunk
        return len(chunk)

    def seek(self, offset: int, whence: int = 0) -> int:
        position = offset + (0, self.position, len(self.data))[whence]
        if position < 0:
            raise _error(errno.EINVAL, self.name)
        self.position = position
        return position

    def truncate(self, size: int | None = None) -> int:
        size = self.position if size is None else size
        self.data[size:] = bytes(max(0, size - len(self.data)))
        return size

    def close(self) -> None:
        if not self.closed:
            _descriptors.pop(getattr(self, "descriptor", 0), None)
        super().close()


_descriptors: dict[int, _File] = {}
_FLAGS = {"r": 0, "w": os.O_CREAT | os.O_TRUNC, "a": os.O_CREAT | os.O_APPEND, "x": os.O_CREAT | os.O_EXCL}


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Callable[[Any, int], int] | None = None,
) -> Any:
    if file in _DEVICES or (isinstance(file, int) and file not in _descriptors):
        # The standard streams stay open: closing one would lose what the guest prints afterwards.
        opened.append(_real_open(_DEVICES.get(file, file), mode, buffering, encoding, errors, newline, closefd=False))
        return opened[-1]
    kind = mode.strip("bt+")
    if kind not in _FLAGS:
        raise ValueError(f"invalid mode: {mode!r}")
    if kind == "r" and "+" not in mode and (real := _real_path(file)):
        encoding = "utf-8" if "b" not in mode and encoding in (None, "locale") else encoding
        return _real_open(real, mode, buffering, encoding, errors, newline)
    flags = _FLAGS[kind] | (os.O_RDWR if "+" in mode else os.O_RDONLY if kind == "r" else os.O_WRONLY)
    file = opener(file, flags) if opener else file
    raw = _descriptors[file] if isinstance(file, int) else _File(file, flags)
    if buffering == 0:
        return raw
    stream: Any = (io.BufferedRandom if "+" in mode else io.BufferedReader if kind == "r" else io.BufferedWriter)(raw)
    if "b" not in mode:
        stream = io.TextIOWrapper(stream, "utf-8" if encoding in (None, "locale") else encoding, errors, newline)
        stream.mode = mode
    return stream


def _stat(path: Any, **_: object) -> os.stat_result:
    if isinstance(path, int):
        return os.fstat(path)
    if real := _real_path(path):
        # Its times and its number differ from run to run, so they are left out.
        found = _real_stat(real)
        return _status(None) if modes.S_ISDIR(found.st_mode) else _status(bytearray(), found.st_size)
    place = _locate(path)
    if place not in _files and place not in _folders:
        raise _error(errno.ENOENT, os.fspath(path))
    return _status(_files.get(place))


def _locate_folder(path: Any) -> str:
    if not modes.S_ISDIR(_stat(path).st_mode):
        raise _error(errno.ENOTDIR, os.fspath(path))
    return _locate(path)


def _listdir(path: Any = ".") -> list[str]:
    if real := _real_path(path):
        return sorted(_real_listdir(real))
    prefix = _locate_folder(path).rstrip("/") + "/"
    names = (place[len(prefix) :] for place in (*_files, *_folders, *_mounts) if place.startswith(prefix))
    return sorted(name for name in names if name and "/" not in name)


class _Entry:
    def __init__(self, folder: Any, name: str) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def is_dir(self, **_: object) -> bool:
        return os.path.isdir(self.path)

    def is_file(self, **_: object) -> bool:
        return os.path.isfile(self.path)

    def is_symlink(self) -> bool:
        return False

    is_junction = is_symlink
    stat = _stat


class _Scan:
    def __init__(self, path: Any = ".") -> None:
        self._entries = iter([_Entry(path, name) for name in _listdir(path)])

    def __iter__(self) -> Iterator[_Entry]:
        return self._entries

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> "_Scan":
        return self

    def close(self, *_: object) -> None:
        pass

    __exit__ = close


def _mkdir(path: Any, mode: int = 0, **_: object) -> None:
    if os.path.exists(path):
        raise _error(errno.EEXIST, os.fspath(path))
    _folders.add(_locate_new(path))


def _rmdir(path: Any, **_: object) -> None:
    if _listdir(path):
        raise _error(errno.ENOTEMPTY, os.fspath(path))
    _folders.remove(_locate_new(path))


def _unlink(path: Any, **_: object) -> None:
    if modes.S_ISDIR(_stat(path).st_mode):
        raise _error(errno.EISDIR, os.fspath(path))
    del _files[_locate_new(path)]


def _rename(source: Any, target: Any, **_: object) -> None:
    _stat(source)
    old, new = _locate_new(source), _locate_new(target)
    for place in (*_files, *_folders):
        if place == old or place.startswith(old + "/"):
            moved = new + place[len(old) :]
            if place in _files:
                _files[moved] = _files.pop(place)
            else:
                _folders.remove(place)
                _folders.add(moved)


def _chdir(path: Any) -> None:
    global _cwd
    _cwd = _locate_folder(path)


def _keep_metadata(path: Any, *_: object, **__: object) -> None:
    _stat(path)


def _by_descriptor(name: str, act: Callable[..., object]) -> Callable[..., object]:
    real = getattr(os, name)
    return lambda fd, *args: act(_descriptors[fd], *args) if fd in _descriptors else real(fd, *args)


def _add_parents(place: str) -> None:
    while (place := place.rpartition("/")[0]) != ROOT:
        _folders.add(place)


def add(name: str, data: bytes) -> None:
    """Adds a file of the guest's tree."""
    _files[f"{ROOT}/{name}"] = bytearray(data)
    _add_parents(f"{ROOT}/{name}")


def mount(name: str) -> None:
    """Adds a file or a folder of the task's `files`."""
    _mounts.append(f"{ROOT}/{name}")
    _add_parents(f"{ROOT}/{name}")


def clear() -> None:
    """Forgets every file."""
    _files.clear()
    _descriptors.clear()


def install() -> None:
    """Puts these files behind `open`, `os` and the importer."""
    fstat = _by_descriptor("fstat", lambda file: _status(file.data))
    calls: dict[str, Callable[..., object]] = {
        "open": lambda path, flags, mode=0, **_: _File(path, flags).descriptor,
        "close": _by_descriptor("close", _File.close),
        "read": _by_descriptor("read", _File.read),
        "write": _by_descriptor("write", _File.write),
        "lseek": _by_descriptor("lseek", _File.seek),
        "fsync": _by_descriptor("fsync", _File.flush),
        "fstat": lambda fd: fstat(fd) if fd else _status(bytearray(), stdin_bytes),
        "stat": _stat,
        "lstat": _stat,
        "access": lambda path, mode, **_: os.path.exists(path),
        "listdir": _listdir,
        "scandir": _Scan,
        "mkdir": _mkdir,
        "rmdir": _rmdir,
        "unlink": _unlink,
        "remove": _unlink,
        "rename": _rename,
        "replace": _rename,
        "chmod": _keep_metadata,
        "utime": _keep_metadata,
        "getcwd": lambda: _cwd,
        "chdir": _chdir,
    }
    for module in (os, posix):
        vars(module).update(calls)
    for module in (io, _io):
        vars(module).update(open=_open, open_code=lambda path: _open(path, "rb"))
    vars(builtins)["open"] = _open
    # These hold the functions that were just replaced, so they are imported again.
    for name in ("tokenize", "shutil", "tempfile"):
        sys.modules.pop(name, None)
