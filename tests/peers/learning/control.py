"""The control with no model: a policy that appends a failed training example, unchanged.

It is a server on loopback, so the control runs through the same search, budget and scoring as a model.

    python tests/peers/learning/control.py coevo run intents --data FILE
"""

import json
import re
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

EXAMPLE = re.compile(r'^    \("(.+", "[^"]+"\),)$', re.MULTILINE)


class Copier(BaseHTTPRequestHandler):
    asked: ClassVar[Counter[str]] = Counter()
    lock = threading.Lock()

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = request["messages"][0]["content"]
        examples = EXAMPLE.findall(prompt) or [""]
        with self.lock:
            # The samples of a group share a prompt, and each copies another of its examples.
            text = examples[self.asked[prompt] % len(examples)]
            self.asked[prompt] += 1
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Keeps the requests out of the progress display."""


@contextmanager
def control() -> Iterator[list[str]]:
    """Serves the control, and gives the flags that make it a run's policy."""
    Copier.asked.clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Copier) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # The control answers the prompts that the template keeps for its local policy.
        settings = ["search.local.always=true", "models.policy.server=vllm", "search.evo2.reflections=0"]
        name = f"openai/control@http://127.0.0.1:{server.server_port}/v1"
        try:
            yield ["--policy", name, *(f"--set={setting}" for setting in settings)]
        finally:
            server.shutdown()


if __name__ == "__main__":
    with control() as flags:
        sys.exit(subprocess.run([*sys.argv[1:], *flags], check=False).returncode)
