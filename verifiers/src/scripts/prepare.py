"""Calls `prepare` of the task's verifier.py on the records of one split."""

import binascii
import io
from typing import Any

import coevo
from _coevo_hooks import plain, wanted


class DataFile(io.RawIOBase):
    """A file of `data.path`, read through the host."""

    def __init__(self, name: str, size: int) -> None:
        self.name, self.size, self.position = name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = max(0, offset + (0, self.position, self.size)[whence])
        return self.position

    def chunk(self, length: int) -> bytes:
        data = binascii.a2b_base64(coevo.tool("read", name=self.name, offset=self.position, length=length))
        self.position += len(data)
        return data

    def readinto(self, buffer: Any) -> int:
        data = self.chunk(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.chunk(self.size), b""))


def main(options: object, records: list[object], split: str, sizes: dict[str, int]) -> list[object]:
    prepare = __import__("verifier").prepare
    files = {name: io.BufferedReader(DataFile(name, size), min(size + 1, 1 << 18)) for name, size in sizes.items()}
    offered = {"options": options, "split": split, "files": files}
    return [plain(record) for record in prepare(records, **wanted(prepare, offered))]
