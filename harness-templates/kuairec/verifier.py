"""Holds out each user's last videos, and ranks the whole catalogue by a harness's vectors."""

from typing import IO, Any

import loader
import numpy as np
import synthetic

Fields = dict[str, Any]
Array = np.ndarray[Any, Any]

# Which video from the end each split predicts. Its histories stop just before that one.
FROM_END = {"train": 3, "validation": 2, "test": 1}
SHORTEST_HISTORY = 2
LONGEST_VECTOR = 128
USERS_AT_ONCE = 256


def prepare(records: list[Fields], *, split: str, options: Fields, files: dict[str, IO[bytes]]) -> list[Fields]:
    history, back = options["history"], FROM_END[split]
    if type(history) is not int or history < SHORTEST_HISTORY:
        raise ValueError(f"`verifier.options.history` must be a whole number, {SHORTEST_HISTORY} or more")
    watched, videos = loader.read(loader.lines(files) if files else synthetic.log(), history + len(FROM_END))
    fewest = SHORTEST_HISTORY + len(FROM_END)
    users = [user for user in watched if len(user) >= fewest]
    if len(users) < len(records):
        raise ValueError(f"only {len(users)} users have {fewest} videos or more, and `data.{split}` is {len(records)}")

    def item(seed: int, share: list[list[int]]) -> Fields:
        histories, following = [user[:-back][-history:] for user in share], [user[-back] for user in share]
        return {"seed": seed, "videos": videos, "histories": histories, "next": following, "synthetic": not files}

    return [item(record["seed"], users[i :: len(records)]) for i, record in enumerate(records)]


def matrix(rows: object, count: int, name: str) -> Array:
    if not isinstance(rows, list) or len(rows) != count or not all(isinstance(row, list) for row in rows):
        raise ValueError(f"there must be {count} {name} vectors")
    if not all(len(row) == len(rows[0]) and {*map(type, row)} <= {int, float} for row in rows):
        raise ValueError(f"the {name} vectors must be numbers, and all of one length")
    return np.array(rows, dtype=float)


def ranks(users: Array, videos: Array, following: list[int]) -> Array:
    """The place of each user's next video, from 1. It loses every tie, so equal scores earn nothing."""
    found = []
    for at in range(0, len(users), USERS_AT_ONCE):
        scores = users[at : at + USERS_AT_ONCE] @ videos.T
        if not np.isfinite(scores).all():
            raise ValueError("a dot product is not finite")
        right = scores[np.arange(len(scores)), following[at : at + USERS_AT_ONCE]]
        found.append((scores >= right[:, None]).sum(axis=1))
    return np.concatenate(found)


def score(item: Fields, output: object) -> Fields:
    if not isinstance(output, list) or len(output) != 2:
        raise ValueError("the result must be (user_vectors, video_vectors)")
    users, videos = matrix(output[0], len(item["next"]), "user"), matrix(output[1], item["videos"], "video")
    if not 1 <= users.shape[1] == videos.shape[1] <= LONGEST_VECTOR:
        raise ValueError(f"user and video vectors must have one length, from 1 to {LONGEST_VECTOR}")
    rank = ranks(users, videos, item["next"])
    hit = rank <= 10
    metrics = {"ndcg_at_10": (hit / np.log2(rank + 1)).mean(), "hr_at_10": hit.mean(), "mrr": (1 / rank).mean()}
    return {"score": sum(metrics.values()) / len(metrics), **metrics, "synthetic": item["synthetic"]}
