"""One search by the `coevo` binary, against a server on loopback that holds the scripted models."""

import asyncio
import json
import os
import re
import signal
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from course import CountedModels, Course
from simulation import Item, Simulation

HARNESS = '''import coevo

PROMPT = """
{prompt}
"""


def solve(item):
    return coevo.complete(item["request"], system=PROMPT, max_tokens=8)
'''

TASK = """goal = "Answer each request with its label."
harness = "harness.py"

[data]
path = "train.jsonl"
inputs = ["request"]
answer = "answer"
validation = "validation.jsonl"
test = 0

[verifier]
kind = "exact"
"""

PROMPT_IN_HARNESS = re.compile(r'^PROMPT = """\n(.*?)\n"""$', re.MULTILINE | re.DOTALL)
FAILED_CASE = re.compile(r"^## Item \w+: status ok, score 0(?:\.0)?\n.*?(?=^#|\Z)", re.MULTILINE | re.DOTALL)
BYTES_PER_TOKEN = 4


class Server:
    """Speaks OpenAI's chat protocol, for the models `executor` and `policy`."""

    def __init__(self, models: CountedModels, calls: int) -> None:
        self.models = models
        self.calls = calls
        # Set once the executor has been called more often than that, or a request was not understood.
        self.should_stop = asyncio.Event()
        self.fault: Exception | None = None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answers the requests of one connection. asyncio turns TCP_NODELAY on by itself."""
        try:
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = int(head.lower().split(b"content-length:")[1].split()[0])
                body = self.respond(json.loads(await reader.readexactly(length)))
                head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
                writer.write(head + body)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        except Exception as fault:
            self.fault = fault
            self.should_stop.set()
        finally:
            writer.close()

    def respond(self, request: dict[str, Any]) -> bytes:
        texts = [message["content"] for message in request["messages"]]
        if request["model"] == "executor":
            system, user = texts
            reply = self.models.execute(system, user)
        else:
            (prompt,) = texts
            reply = self.policy_reply(prompt)
        if self.models.course.executor_calls > self.calls:
            self.should_stop.set()
        choice = {"index": 0, "message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
        usage = {"prompt_tokens": tokens("".join(texts)), "completion_tokens": tokens(reply)}
        return json.dumps({"choices": [choice], "usage": usage}).encode()

    def policy_reply(self, prompt: str) -> str:
        """Only edits are simulated. A reflection or a description is counted, and says nothing of use."""
        task = prompt.rpartition("# Your task\n")[2]
        if "Action:" in task:
            self.models.count_policy_call()
            return "Action: revise\nDirective: Mend what still fails."
        if "describe the mechanism" in task:
            self.models.count_policy_call()
            return "It asks the model, with a list of rules."
        assert "<<<<<<< SEARCH" in task, f"the scripted policy cannot answer this: {task}"
        parent = PROMPT_IN_HARNESS.findall(prompt)[0]
        child = self.models.propose(parent, FAILED_CASE.findall(prompt))
        return f"I edit the prompt.\n```python\n{HARNESS.format(prompt=child)}```"


def tokens(text: str) -> int:
    return 1 + len(text) // BYTES_PER_TOKEN


def write_task(simulation: Simulation, folder: Path) -> None:
    def lines(items: Sequence[Item]) -> str:
        records = [{"id": item.number, "request": item.request, "answer": item.answer} for item in items]
        return "".join(json.dumps(record) + "\n" for record in records)

    (folder / "task.toml").write_text(TASK)
    (folder / "harness.py").write_text(HARNESS.format(prompt=simulation.initial_prompt))
    (folder / "train.jsonl").write_text(lines(simulation.training))
    (folder / "validation.jsonl").write_text(lines(simulation.validation))


def read_leaders(simulation: Simulation, run: Path) -> list[tuple[int, float]]:
    """Each harness that took the lead: the executor calls made by then, and its true score.

    No export says when the lead changed, so this reads the journal's private tables.
    """
    with closing(sqlite3.connect(run / "run.db")) as journal:

        def entry(kind: str, key: object) -> Any:
            query = "SELECT value FROM entries WHERE kind = ? AND key = ?"
            row = journal.execute(query, (kind, str(key))).fetchone()
            return json.loads(row[0]) if row else None

        leaders: list[tuple[int, float]] = []
        while best := entry("best", len(leaders)):
            calls = entry("candidate", best["id"])["spend"]["roles"]["executor"]["requests"]
            source = entry("source", best["sha256"])["harness"]["files"]["harness.py"]
            # A long text is stored apart, and stands in an entry as a NUL and its hash.
            if source.startswith("\0"):
                (source,) = journal.execute("SELECT text FROM texts WHERE hash = ?", [source[1:]]).fetchone()
            leaders.append((calls, simulation.true_score(PROMPT_IN_HARNESS.findall(source)[0])))
        return leaders


async def search(simulation: Simulation, calls: int, coevo: Path, flags: Sequence[str], folder: Path) -> Course:
    """Runs coevo in the empty `folder`, and interrupts it once it has made more than `calls` executor calls."""
    write_task(simulation, folder)
    models = CountedModels(simulation)
    server = Server(models, calls)
    listener = await asyncio.start_server(server.serve, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/v1"

    command = [str(coevo), "run", ".", "--out", "run", "--seed", str(simulation.seed)]
    command += ["--executor", f"openai/executor@{url}", "--policy", f"openai/policy@{url}"]
    # A proposal costs at least one call, so the calls run out before this budget does.
    command += ["--budget", str(calls), *flags]
    variables = {name: value for name, value in os.environ.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
    with open(folder / "output.log", "w") as log:
        process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=variables, stdout=log, stderr=log)
    ended = asyncio.create_task(process.wait())
    await asyncio.wait([ended, asyncio.create_task(server.should_stop.wait())], return_when=asyncio.FIRST_COMPLETED)
    was_interrupted = not ended.done()
    if was_interrupted:
        process.send_signal(signal.SIGINT)
    status = await ended
    listener.close()

    if server.fault:
        raise server.fault
    if status != 0 and not (was_interrupted and status == 128 + signal.SIGINT):
        raise RuntimeError(f"{' '.join(command)} ended with {status}:\n{(folder / 'output.log').read_text()[-3000:]}")
    models.course.leaders = read_leaders(simulation, folder / "run")
    return models.course
