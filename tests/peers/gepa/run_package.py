"""One search by the `gepa` package, with its defaults. It prints the course as JSON.

python run_package.py TASK SEED CALLS [--cache-evaluation]

benchmark.py runs this in the package's own environment. The models are plain functions and no
tracker is turned on, so nothing uses the network.
"""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any

import gepa
from course import CountedModels, Course
from simulation import Item, Simulation

COMPONENT = "system_prompt"


class Recorder:
    """GEPA's callback and logger. It notes each prompt that GEPA takes as its best, and logs nothing."""

    def __init__(self, models: CountedModels) -> None:
        self.models = models

    def on_valset_evaluated(self, event: Mapping[str, Any]) -> None:
        if event["is_best_program"]:
            score = self.models.simulation.true_score(event["candidate"][COMPONENT])
            self.models.course.leaders.append((self.models.course.executor_calls, score))

    def log(self, message: str) -> None:
        pass


def records(items: Sequence[Item]) -> list[dict[str, Any]]:
    return [{"input": item.request, "answer": item.answer, "additional_context": {}} for item in items]


def search(simulation: Simulation, calls: int, cache_evaluation: bool) -> Course:
    models = CountedModels(simulation)

    def executor(messages: Sequence[Mapping[str, str]]) -> str:
        system, user = messages
        return models.execute(system["content"], user["content"])

    def policy(prompt: str) -> str:
        # GEPA's prompt has two code fences: the parent, and then the examples.
        _, parent, _, examples, *_ = prompt.split("```")
        failed = [example for example in examples.split("# Example ") if "response is incorrect" in example]
        return f"```\n{models.propose(parent, failed)}\n```"

    recorder = Recorder(models)
    result = gepa.optimize(  # type: ignore[attr-defined, unused-ignore]
        seed_candidate={COMPONENT: simulation.initial_prompt},
        trainset=records(simulation.training),
        valset=records(simulation.validation),
        task_lm=executor,
        reflection_lm=policy,
        max_metric_calls=calls,
        cache_evaluation=cache_evaluation,
        seed=simulation.seed,
        callbacks=[recorder],
        logger=recorder,
    )
    assert result.total_metric_calls == models.course.executor_calls
    assert simulation.true_score(result.best_candidate[COMPONENT]) == models.course.leaders[-1][1]
    return models.course


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task")
    parser.add_argument("seed", type=int)
    parser.add_argument("calls", type=int)
    parser.add_argument("--cache-evaluation", action="store_true")
    options = parser.parse_args()
    simulation = Simulation(options.task, options.seed)
    print(search(simulation, options.calls, options.cache_evaluation).to_json())


if __name__ == "__main__":
    main()
