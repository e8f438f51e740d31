"""Optimises a prompt with a closure as the scorer."""

from collections import Counter
from typing import Any

import coevo
from desk import PROMPT, TICKETS, script
from model_server import ModelServer


def main() -> None:
    outputs: Counter[str] = Counter()

    def score(item: dict[str, Any], output: str) -> bool:
        outputs[output] += 1
        return bool(output == item["team"])

    model = ModelServer(script).model("m")
    result = coevo.optimize(PROMPT, data=TICKETS, score=score, executor=model, budget=2)
    print(result)
    assert "site-packages" in coevo.__file__
    assert result.gain and result.gain.mean > 0 and set(outputs) == {"billing", "bug"}
    assert result.best("I was charged again") == "billing"


if __name__ == "__main__":
    main()
