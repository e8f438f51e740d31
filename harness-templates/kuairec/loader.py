"""Reads KuaiRec's `big_matrix.csv` or `small_matrix.csv` a row at a time, and keeps each user's latest videos."""

import csv
import io
import math
from collections import defaultdict
from collections.abc import Iterable
from operator import itemgetter
from typing import IO

# When, and which video.
View = tuple[float, int]

NAME = "big_matrix.csv"
COLUMNS = ("user_id", "video_id", "timestamp")


def lines(files: dict[str, IO[bytes]]) -> Iterable[str]:
    """The text of the only file, or of the big matrix in a folder."""
    found = [file for name, file in files.items() if len(files) == 1 or name.rpartition("/")[2] == NAME]
    if len(found) != 1:
        raise ValueError(f"the folder does not hold exactly one `{NAME}`; name the CSV file itself")
    return io.TextIOWrapper(found[0], encoding="utf-8-sig", errors="replace", newline="")


def latest(views: list[View], keep: int) -> list[View]:
    """A repeated row counts once, or the video to predict could also be the last of the history."""
    return sorted(dict.fromkeys(views), key=itemgetter(0))[-keep:]


def read(text: Iterable[str], keep: int) -> tuple[list[list[int]], int]:
    """Each user's last `keep` videos, oldest first and numbered from 0, and the size of the catalogue."""
    rows = csv.reader(text)
    header = [name.strip() for name in next(rows, [])]
    if missing := [name for name in COLUMNS if name not in header]:
        raise ValueError(f"the file has no column `{missing[0]}`; give KuaiRec's `{NAME}`, unpacked")
    fields = itemgetter(*map(header.index, COLUMNS))

    users: defaultdict[int, list[View]] = defaultdict(list)
    catalogue = set()
    try:
        for user, video, timestamp in map(fields, filter(None, rows)):
            view = (float(timestamp or "nan"), int(video))
            catalogue.add(view[1])
            # A row without a time has no place in a sequence.
            if math.isfinite(view[0]):
                views = users[int(user)]
                views.append(view)
                if len(views) > 2 * keep:
                    views[:] = latest(views, keep)
    except (IndexError, ValueError):
        raise ValueError(f"line {rows.line_num} does not have a number in each of {', '.join(COLUMNS)}") from None
    numbers = {video: number for number, video in enumerate(sorted(catalogue))}
    return [[numbers[video] for _, video in latest(users[user], keep)] for user in sorted(users)], len(numbers)
