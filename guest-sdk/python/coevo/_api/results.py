"""What the Python API gives back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..live import Harness


@dataclass(frozen=True)
class Event:
    """Something that happened, such as a new `candidate`. Later releases may add kinds, and keys of `data`."""

    kind: str
    data: dict[str, Any]


@dataclass(frozen=True)
class Gain:
    """How much better the best harness is than the first on the test items, with a paired 95% interval."""

    mean: float
    low: float
    high: float


class Result:
    """A run's results. Printing it gives the summary."""

    def __init__(self, described: dict[str, Any]) -> None:
        #: The run's `result.json`.
        self.report: dict[str, Any] = described["report"]
        self.folder = Path(described["folder"]).absolute()
        #: `complete`, `stopped` or `failed`.
        self.status: str = self.report["status"]
        #: It is None until the test split has been scored.
        self.gain: Gain | None = self.report["gain"] and Gain(**self.report["gain"])
        self._summary: str = described["summary"]

    @cached_property
    def best(self) -> Harness:
        """The best harness, ready to call."""
        from ..live import Harness

        return Harness(self.folder)

    @cached_property
    def candidates(self) -> list[dict[str, Any]]:
        """One row for each candidate, with the keys of `coevo report --csv`."""
        return self._rows("candidates")

    @cached_property
    def verdicts(self) -> list[dict[str, Any]]:
        """One row for each training or validation item that a candidate ran on."""
        return self._rows("verdicts")

    def _rows(self, kind: str) -> list[dict[str, Any]]:
        from .call import Call

        return list(Call().run({kind: str(self.folder)}))

    def __repr__(self) -> str:
        return self._summary


class Evaluation:
    """One harness's scores. Printing it gives the summary."""

    def __init__(self, described: dict[str, Any]) -> None:
        #: What `coevo eval --json` prints.
        self.report: dict[str, Any] = described["report"]
        #: The task's aggregate, by default the mean. It is None if an item failed and the scores have no range.
        self.score: float | None = self.report["score"]
        bounds = self.report["interval"]
        #: The score's 95% interval, where it has one.
        self.interval: tuple[float, float] | None = bounds and (bounds["low"], bounds["high"])
        self.metrics: dict[str, float] = self.report["metrics"]
        #: One row for each item.
        self.verdicts: list[dict[str, Any]] = self.report["items"]
        self._summary: str = described["summary"]

    def __repr__(self) -> str:
        return self._summary
