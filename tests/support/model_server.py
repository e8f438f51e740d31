"""A scripted model on loopback, for tests that are written in Python. It speaks Chat Completions, with no stream."""

import json
import threading
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


def tool_call(name: str, **arguments: object) -> Json:
    """A reply that calls one function."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"content": None, "tool_calls": [{"id": "call_1", "type": "function", "function": function}]}


class ModelServer(ThreadingHTTPServer):
    """`script` turns the body of a request into a reply's text, its whole message, or the status of an error."""

    request_queue_size = 256

    def __init__(self, script: Callable[[Json], str | Json | int]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.requests: list[Json] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def model(self, name: str) -> str:
        return f"openai/{name}@http://127.0.0.1:{self.server_port}/v1"


class _Handler(BaseHTTPRequestHandler):
    server: ModelServer

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(body)
        answer = self.server.script(body)
        reply: Json = {"error": {"message": "scripted"}}
        if not isinstance(answer, int):
            message = {"role": "assistant", **({"content": answer} if isinstance(answer, str) else answer)}
            usage = {"prompt_tokens": 10, "completion_tokens": 5}
            reply = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        with suppress(OSError):
            self.send_response(answer if isinstance(answer, int) else 200)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())
