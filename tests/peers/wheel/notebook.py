"""Executes a notebook that optimises a prompt and then a function of its own, with a closure as the scorer."""

import os

import nbformat
from nbclient import NotebookClient

CELLS = [
    """import coevo, pandas
from desk import PROMPT, TICKETS, script
from model_server import ModelServer

def scorer(field):
    return lambda item, output: output == item[field]

task = dict(data=pandas.DataFrame(TICKETS), score=scorer("team"), executor=ModelServer(script).model("m"), budget=2)""",
    "result = coevo.optimize(PROMPT, **task)\nresult",
    "assert result.gain.mean > 0\npandas.DataFrame(result.verdicts).head()",
    """%time x = 1
from openai import OpenAI
client = OpenAI()
INSTRUCTIONS = "Name the team that should get this ticket." """,
    """def route(item):
    return client.responses.create(model="gpt-5", instructions=INSTRUCTIONS, input=item["message"]).output_text""",
    "assert coevo.optimize(route, **task).best('I was charged again') == 'billing'",
]


def main() -> None:
    os.environ.update(OPENAI_API_KEY="none", OPENAI_BASE_URL="http://127.0.0.1:9/v1")
    notebook = nbformat.from_dict({"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
    notebook.cells = [
        nbformat.from_dict(
            {"cell_type": "code", "source": cell, "metadata": {}, "outputs": [], "execution_count": None}
        )
        for cell in CELLS
    ]
    NotebookClient(notebook, timeout=600).execute()
    shown = {output.output_type: output.data["text/plain"] for output in notebook.cells[1].outputs if "data" in output}
    print(*shown.values(), sep="\n")
    assert "validation" in shown["display_data"] and "Gain" in shown["execute_result"]


if __name__ == "__main__":
    main()
