"""Runs the Python examples of the README and of two guides as they are written, against a scripted server."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from desk import TICKETS, script
from model_server import ModelServer


def examples(page: str) -> list[str]:
    return re.findall(r"```python\n(.*?)```", Path(sys.argv[1], page).read_text(), re.DOTALL)


def run(*sources: str, **names: object) -> dict[str, Any]:
    for source in sources:
        exec(source, names)
    return names


def main() -> None:
    url = ModelServer(script).model("m").partition("@")[2]
    os.environ.update(OPENAI_API_KEY="none", OPENAI_BASE_URL=url)
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_TRACKING_URI="sqlite:///mlflow.db")
    rows = [f"{ticket['message']},{ticket['team']}\n" for ticket in TICKETS]
    Path("tickets.csv").write_text("message,team\n" + "".join(rows))
    assert run(*examples("README.md"))["result"].gain.mean > 0

    agent, *steps, _tools = examples("docs/existing-agent.md")
    Path("agent").mkdir()
    Path("agent/support.py").write_text(agent)
    names = run(*steps)
    assert names["result"].gain.mean > 0

    logging = examples("docs/python.md")[-1].replace(
        "Answer the question.", "Name the team that should get this ticket."
    )
    mlflow = run(logging, coevo=names["coevo"], task=names["task"])["mlflow"]
    assert mlflow.last_active_run().data.metrics["validation"] == 1


if __name__ == "__main__":
    main()
