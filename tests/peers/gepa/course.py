"""The course of one search, which is recorded in the same way for both tools."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

from simulation import Item, Simulation


@dataclass
class Course:
    # Each time that the tool chose a new best prompt: the executor calls so far, and its true score.
    leaders: list[tuple[int, float]] = field(default_factory=list)
    # For each policy call, the executor calls that came before it.
    policy_calls: list[int] = field(default_factory=list)
    executor_calls: int = 0

    def score_at(self, calls: int) -> float:
        """The true score of the tool's choice after this many calls. At first that is the initial prompt."""
        chosen = [score for spent, score in self.leaders if spent <= calls]
        return chosen[-1] if chosen else self.leaders[0][1]

    def policy_calls_at(self, calls: int) -> int:
        return sum(spent < calls for spent in self.policy_calls)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def from_json(text: str) -> "Course":
        return Course(**json.loads(text))


class CountedModels:
    """The simulation's two models. Every call to them is counted in `course`."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self.course = Course()

    def execute(self, prompt: str, request: str) -> str:
        self.course.executor_calls += 1
        (item,) = self.simulation.items_in(request)
        return self.simulation.execute(prompt, item)

    def count_policy_call(self) -> None:
        self.course.policy_calls.append(self.course.executor_calls)

    def propose(self, parent: str, failed_cases: Sequence[str]) -> str:
        """An edit of `parent`. Each of `failed_cases` is the part of a tool's prompt about one failure."""
        self.count_policy_call()
        failures: list[Item] = []
        for case in failed_cases:
            # This fails if a tool's prompt has changed so much that its cases are misread.
            (item,) = self.simulation.items_in(case)
            assert item in self.simulation.training, "the proposer was shown a validation item"
            assert self.simulation.execute(parent, item) != item.answer, "the parent did not fail this item"
            failures.append(item)
        return self.simulation.propose(parent, failures)
