"""Reads `{"load_history": [{"logical_expert_load": [layer][expert]}, ...]}` a step at a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO

Load = list[list[float]]

NAME = "expert-load.json"
KEY = b'"logical_expert_load"'


def chunks(files: dict[str, IO[bytes]]) -> Iterator[bytes]:
    """The bytes of the only file, or of the one with the published trace's name."""
    names = [name for name in files if len(files) == 1 or name.rpartition("/")[2] == NAME]
    if len(names) != 1:
        raise ValueError(f"the folder does not hold exactly one `{NAME}`; name the trace itself")
    return iter(lambda: files[names[0]].read(1 << 19), b"")


def steps(text: Iterable[bytes]) -> Iterator[Load]:
    """Parses what follows each key, so that the whole trace is never in memory."""
    pending, number = b"", 0
    for chunk in chain(text, [KEY]):
        *pieces, pending = (pending + chunk).split(KEY)
        for piece in pieces:
            if number:
                try:
                    yield json.JSONDecoder().raw_decode(piece.decode().lstrip(": \t\r\n"))[0]
                except ValueError:
                    raise ValueError(f"step {number} is not JSON; is the file cut short?") from None
            number += 1
        if not number:
            pending = pending[-len(KEY) :]
    if number == 1:
        raise ValueError(f"the file has no {KEY.decode()}; give the trace as plain JSON")


def windows(text: Iterable[bytes], size: int) -> list[Load]:
    """The sums of each `size` steps. Steps that fill no window are left out."""
    sums: list[Load] = []
    held: list[Load] = []
    shape = None
    for number, step in enumerate(steps(text), 1):
        try:
            shape = shape or [len(step[0])] * len(step)
            sound = [len(layer) for layer in step] == shape and all(min(x) >= 0 and sum(x) < 1e300 for x in step)
        except (LookupError, TypeError, ValueError):
            sound = False
        if not sound:
            raise ValueError(f"step {number} is not [layer][expert] counts of 0 or more, in the first step's shape")
        held.append(step)
        if len(held) == size:
            sums.append([list(map(sum, zip(*layer, strict=True))) for layer in zip(*held, strict=True)])
            held = []
    return sums
