"""A Chat Completions server on loopback whose replies are written by whoever reads its folder.

It lets a model that has no endpoint, or a person, play the policy and see nothing but the prompts.

    relay.py serve FOLDER PORT    put each request into FOLDER as text, and wait for its reply
    relay.py next FOLDER          wait for a request that has no reply, and print it
    relay.py reply FOLDER NUMBER  take that request's reply from standard input, then do `next`

`next` says that the run has ended once FOLDER holds a file named `ended`.
"""

import itertools
import json
import re
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

POLL_SECONDS = 0.5
# `next` gives up after this long, so that a caller with a time limit can simply call it again.
PATIENCE_SECONDS = 540

CALL = re.compile(r'<call name="(\w+)">(.*?)</call>', re.DOTALL)
ARGUMENT = re.compile(r"<(\w+)>\n?(.*?)</\1>", re.DOTALL)
HOW_TO_CALL = """To call a tool, write <call name="TOOL"><ARGUMENT>value</ARGUMENT></call>.
A string is written as it is, with no escapes. Any other value is JSON."""


def as_text(request: Json) -> str:
    """The messages since the model's last turn, and at the start of a conversation its tools."""
    messages = request["messages"]
    own_turns = [index for index, turn in enumerate(messages) if turn["role"] == "assistant"]
    parts = []
    if own_turns:
        last = messages[own_turns[-1]]
        calls = [call["function"] for call in last.get("tool_calls") or []]
        called = " ".join(f"{call['name']}({call['arguments']})" for call in calls)
        start = f"{last.get('content') or ''} {called}".strip()[:200]
        parts.append(f"[This continues the conversation in which you replied: {start} ...]")
        messages = messages[own_turns[-1] + 1 :]
    elif "tools" in request:
        tools = "\n".join(json.dumps(tool["function"]) for tool in request["tools"])
        parts.append(f"[tools]\n{tools}\n{HOW_TO_CALL}")
    parts += [f"[{turn['role']}]\n{turn['content']}" for turn in messages]
    return "\n\n".join(parts)


def as_arguments(written: str, schemas: Json) -> Json:
    arguments = {}
    for name, value in ARGUMENT.findall(written):
        is_string = schemas.get(name, {}).get("type", "string") == "string"
        try:
            arguments[name] = value if is_string else json.loads(value)
        except ValueError:
            # The tool then tells the model what is wrong, as it would behind a vendor.
            arguments[name] = value
    return arguments


def as_choice(reply: str, request: Json, number: int) -> Json:
    functions = [tool["function"] for tool in request.get("tools", [])]
    schemas = {function["name"]: function["parameters"]["properties"] for function in functions}
    calls: list[Json] = []
    for name, written in CALL.findall(reply) if schemas else []:
        arguments = json.dumps(as_arguments(written, schemas.get(name, {})))
        function = {"name": name, "arguments": arguments}
        calls.append({"id": f"call-{number}-{len(calls)}", "type": "function", "function": function})
    if not calls:
        return {"message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
    message = {"role": "assistant", "content": CALL.sub("", reply).strip(), "tool_calls": calls}
    return {"message": message, "finish_reason": "tool_calls"}


def write_whole(path: Path, text: str) -> None:
    """Writes `path` so that a reader never sees a part of it."""
    partial = path.with_suffix(".partial")
    partial.write_text(text, encoding="utf-8")
    partial.rename(path)


def serve(folder: Path, port: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    numbers = itertools.count(1 + len(list(folder.glob("*.request"))))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            number = next(numbers)
            write_whole(folder / f"{number}.request", as_text(request))
            reply = folder / f"{number}.reply"
            while not reply.exists():
                time.sleep(POLL_SECONDS)
            choice = as_choice(reply.read_text(encoding="utf-8"), request, number)
            body = json.dumps({"choices": [choice]}).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


def next_request(folder: Path) -> str:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        if (folder / "ended").exists():
            return "The run has ended."
        for path in sorted(folder.glob("*.request"), key=lambda path: int(path.stem)):
            if not path.with_suffix(".reply").exists():
                return f"Request {path.stem} (also in {path})\n\n{path.read_text(encoding='utf-8')}"
        time.sleep(POLL_SECONDS)
    return "No request yet. Call `next` again."


def main() -> None:
    match sys.argv[1:]:
        case ["serve", folder, port]:
            serve(Path(folder), int(port))
        case ["next", folder]:
            print(next_request(Path(folder)))
        case ["reply", folder, number]:
            write_whole(Path(folder) / f"{int(number)}.reply", sys.stdin.read())
            print(next_request(Path(folder)))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
