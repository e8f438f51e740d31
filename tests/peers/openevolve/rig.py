"""A scripted model on loopback, and a way to run either tool against it."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

OPENEVOLVE = [sys.executable, "-m", "openevolve.cli"]


class Model:
    """Answers every chat request at once with `script(number)`, and notes when each came."""

    def __init__(self, script: Callable[[int], str]) -> None:
        self.script = script
        self.times: list[float] = []
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(int(head.lower().split(b"content-length:")[1].split()[0]))
                self.times.append(time.perf_counter())
                message = {"role": "assistant", "content": self.script(len(self.times))}
                choice = {"index": 0, "message": message, "finish_reason": "stop"}
                body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}).encode()
                head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
                writer.write(head + body)
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()


def run(command: list[str], folder: Path, more_variables: dict[str, str] | None = None) -> tuple[float, float]:
    """Runs `command` in `folder` with no real key. Gives its seconds, and its largest process's peak megabytes."""
    variables = {name: value for name, value in os.environ.items() if not name.endswith(("_API_KEY", "_BASE_URL"))}
    variables |= {"OPENAI_API_KEY": "none", "VIRTUAL_ENV": sys.prefix} | (more_variables or {})
    with open(folder / ".log", "w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            sys.exit(f"{' '.join(command)} failed:\n{log.read()[-3000:]}")
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
