"""The bridge's HTTP side. It is handed connections, and listens on nothing itself."""

from __future__ import annotations

import json
import socket
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Any

from .._values import Denied, HostError
from . import chat, messages, responses
from .common import Event, Json

# By the path of each API, without its version.
_APIS = {"/chat/completions": chat, "/responses": responses, "/messages": messages}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error"}
_HEARTBEAT_SECONDS = 0.25


@dataclass
class Answer:
    status: int
    text: str
    content_type: str = "application/json"


def _error(status: int, message: str) -> Answer:
    """An error in a form that the clients of both vendors read. None of these statuses is retried."""
    kind = _ERROR_TYPES.get(status, "invalid_request_error")
    return Answer(status, json.dumps({"type": "error", "error": {"type": kind, "message": message}}))


def _event_stream(events: Iterable[Event]) -> Answer:
    lines = []
    for event in events:
        if event.name:
            lines.append(f"event: {event.name}\n")
        lines.append(f"data: {event.data if isinstance(event.data, str) else json.dumps(event.data)}\n\n")
    return Answer(200, "".join(lines), "text/event-stream")


class Bridge:
    """Answers requests with the granted `roles`. With a `key`, it answers only those that bear it."""

    def __init__(
        self, roles: Sequence[str], key: str | None = None, routes: Mapping[str, Callable[[Json], object]] | None = None
    ) -> None:
        self.roles = roles
        self.key = key
        self.routes = {"/models": self._list_models, "/messages/count_tokens": messages.count_tokens, **(routes or {})}

    def start(self, connection: socket.socket, heartbeat: bool = False) -> None:
        """Serves `connection` on a thread of its own.

        With `heartbeat`, the client hears from the bridge while it waits, so that its timeout does not run out.
        """

        def serve() -> None:
            # The client may go at any time.
            with connection, suppress(OSError):
                _Handler(connection, self, heartbeat)

        threading.Thread(target=serve, daemon=True).start()

    def _list_models(self, _: Json) -> Json:
        return {"object": "list", "data": [{"id": role, "object": "model", "type": "model"} for role in self.roles]}

    def _role(self, model: object) -> str:
        """A scorer's or a proposer's sandbox has no executor, and only one role."""
        if model in self.roles:
            return str(model)
        return self.roles[0] if self.roles and "executor" not in self.roles else "executor"

    def answer(self, path: str, data: bytes) -> Answer:
        route = path.partition("?")[0].rstrip("/").removeprefix("/v1")
        try:
            body = json.loads(data or b"{}")
            if route in self.routes:
                return Answer(200, json.dumps(self.routes[route](body)))
            if route not in _APIS:
                return _error(404, f"coevo's bridge serves only chat requests, and has no `{path}`")
            api = _APIS[route]
            response = api.respond(body, self._role(body.get("model")))
            if body.get("stream"):
                return _event_stream(api.stream(response, body))
            return Answer(200, json.dumps(response))
        except HostError as error:
            return _error(403 if isinstance(error, Denied) else 400, str(error))
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            return _error(400, f"the request is not in the API's form ({type(error).__name__}: {error})")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, connection: socket.socket, bridge: Bridge, heartbeat: bool) -> None:
        self.bridge = bridge
        self.heartbeat = heartbeat
        super().__init__(connection, ("", 0), None)  # type: ignore[arg-type]

    def log_message(self, format: str, *args: Any) -> None:
        """Standard error is the guest's own."""

    def _read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def _has_key(self) -> bool:
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.bridge.key in (None, bearer, self.headers.get("X-Api-Key"))

    def _answer_with_heartbeat(self, data: bytes) -> Answer:
        answers: list[Answer] = []
        worker = threading.Thread(target=lambda: answers.append(self.bridge.answer(self.path, data)), daemon=True)
        worker.start()
        while True:
            worker.join(_HEARTBEAT_SECONDS)
            if not worker.is_alive():
                return answers[0]
            # Clients read and skip any number of these.
            self.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def do_POST(self) -> None:
        data = self._read_body()
        if not self._has_key():
            answer = _error(401, "pass the key that `OPENAI_API_KEY` or `ANTHROPIC_API_KEY` holds")
        elif self.heartbeat:
            answer = self._answer_with_heartbeat(data)
        else:
            answer = self.bridge.answer(self.path, data)
        content = answer.text.encode()
        self.send_response(answer.status)
        self.send_header("Content-Type", answer.content_type)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST
