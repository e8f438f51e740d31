"""`optimize`, `evaluate` and `load`. Each hands its work to the `coevo` program."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from . import draft
from .call import Call, Scorer
from .draft import Data, HarnessSource, Model, PathLike
from .results import Evaluation, Event, Result


def _scorer_settings(
    score: str | Scorer | None,
    inputs: str | Sequence[str] | None,
    answer: str | Sequence[str] | None,
    score_range: object,
) -> dict[str, object]:
    return {
        "verifier.kind": "function" if callable(score) else score,
        "verifier.range": score_range,
        "data.inputs": [inputs] if isinstance(inputs, str) else inputs,
        "data.answer": answer,
    }


def _work(task: dict[str, Any], seed: int, workers: int, device: str, cache: PathLike | None) -> dict[str, object]:
    folder = None if cache is None else os.fspath(cache)
    return {"draft": task, "seed": seed, "workers": workers, "device": device, "cache": folder}


def optimize(
    harness: HarnessSource,
    *,
    data: Data,
    executor: Model,
    score: str | Scorer | None = None,
    policy: Model | None = None,
    budget: int | None = None,
    inputs: str | Sequence[str] | None = None,
    answer: str | Sequence[str] | None = None,
    score_range: tuple[float, float] | None = None,
    goal: str | None = None,
    method: str | None = None,
    tools: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    seed: int = 42,
    workers: int = 64,
    device: str = "cpu",
    cache: PathLike | None = None,
    callback: Callable[[Event], object] | None = None,
    progress: bool = True,
) -> Result:
    """Searches for a better harness. If `out` holds a run already, it continues that run.

    `harness` is a prompt, a function of one item, or a path. `data` is a list of dictionaries, a data frame or a path.
    `score` is a verifier's name, or `score(item, output)`, which runs in this process and returns a number. The
    `policy` proposes `budget` edits, and the harness calls the `executor`. `settings` holds any keys of a task.toml.
    """
    named = {
        "goal": goal,
        "models.executor": executor,
        "models.policy": policy,
        "search.budget": budget,
        "search.method": method,
        **_scorer_settings(score, inputs, answer, score_range),
    }
    task = draft.describe(harness, tools, settings, named, data)
    request = {"work": _work(task, seed, workers, device, cache), "out": None if out is None else os.fspath(out)}
    return Result(Call(score, callback, progress).run({"optimize": request}))


def evaluate(
    harness: HarnessSource,
    *,
    data: Data,
    executor: Model,
    score: str | Scorer | None = None,
    split: Literal["all", "train", "validation", "test"] = "all",
    inputs: str | Sequence[str] | None = None,
    answer: str | Sequence[str] | None = None,
    score_range: tuple[float, float] | None = None,
    tools: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 42,
    workers: int = 64,
    device: str = "cpu",
    cache: PathLike | None = None,
    callback: Callable[[Event], object] | None = None,
    progress: bool = True,
) -> Evaluation:
    """Scores one harness on all of `data`, or on one `split` of it. The arguments are those of `optimize`."""
    named = {"models.executor": executor, **_scorer_settings(score, inputs, answer, score_range)}
    task = draft.describe(harness, tools, settings, named, data)
    request = {"work": _work(task, seed, workers, device, cache), "split": None if split == "all" else split}
    return Evaluation(Call(score, callback, progress).run({"evaluate": request}))


def load(run: PathLike) -> Result:
    """The results of the run in this folder, finished or not."""
    return Result(Call().run({"load": os.fspath(run)}))
