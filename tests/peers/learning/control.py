"""Controls with no model: scripts that answer a template's prompts in place of the policy.

A control is a server on loopback, so it runs through the same search, budget and scoring as a model.

    python tests/peers/learning/control.py copy coevo run intents --data FILE
    python tests/peers/learning/control.py rule coevo run keywords
"""

import json
import random
import re
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STOP_WORDS = set(Path(__file__).with_name("stop-words.txt").read_text().split())
# A word and a label's word are taken for relatives if they begin with this many letters in common.
STEM = 4


@dataclass
class Question:
    """All that a model would be given."""

    prompt: str
    prefill: str
    seed: int
    # How often the same prompt has been answered before.
    repeats: int


def copy(question: Question) -> str:
    """For `intents`: appends a failed example, unchanged. A repeated prompt gets its next one."""
    examples: list[str] = re.findall(r'(?m)^    \("(.+", "[^"]+"\),)$', question.prompt) or [""]
    return examples[question.repeats % len(examples)]


def words(text: str) -> list[str]:
    return re.findall(r"[a-z]+", text.lower())


def random_word(question: Question) -> str:
    """For `keywords`: any word of the request."""
    return random.Random(question.seed).choice(words(question.prompt) or [""])


def rule(question: Question) -> str:
    """For `keywords`: the shortest word that is no stop word. If it is shown the label, a relative of that comes first.

    A request that comes again was not mended by the last answer, so it gets the next in that order.
    """
    label = re.search(r"Label: (.+)", question.prefill)
    stems = {word[:STEM] for word in words(label[1] if label else "") if word not in STOP_WORDS}
    distinct = list(dict.fromkeys(words(question.prompt))) or [""]
    ranked = sorted(distinct, key=lambda word: (word in STOP_WORDS, word[:STEM] not in stems, len(word)))
    return ranked[question.repeats % len(ranked)]


CONTROLS: dict[str, Callable[[Question], str]] = {"copy": copy, "random-word": random_word, "rule": rule}


class Server(ThreadingHTTPServer):
    def __init__(self, answer: Callable[[Question], str]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self.asked: Counter[str] = Counter()
        self.lock = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        texts = {message["role"]: message["content"] for message in request["messages"]}
        prompt = texts["user"]
        with self.server.lock:
            question = Question(prompt, texts.get("assistant", ""), request.get("seed", 0), self.server.asked[prompt])
            self.server.asked[prompt] += 1
        choice = {"message": {"role": "assistant", "content": self.server.answer(question)}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keeps the requests out of the progress display."""


@contextmanager
def control(name: str) -> Iterator[list[str]]:
    """Serves the control with this name, and gives the flags that make it a run's policy."""
    with Server(CONTROLS[name]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # A control answers the prompts that the template keeps for its local policy.
        settings = ["search.local.always=true", "models.policy.server=vllm", "search.evo2.reflections=0"]
        model = f"openai/{name}@http://127.0.0.1:{server.server_port}/v1"
        try:
            yield ["--policy", model, *(f"--set={setting}" for setting in settings)]
        finally:
            server.shutdown()


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in CONTROLS:
        sys.exit(f"usage: control.py {{{','.join(CONTROLS)}}} COMMAND...")
    with control(sys.argv[1]) as flags:
        sys.exit(subprocess.run([*sys.argv[2:], *flags], check=False).returncode)
