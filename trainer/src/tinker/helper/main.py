"""Makes coevo's requests to a Tinker-API server, each on a thread of its own.

The first line of input is the settings. Each later one is a call of a method of `Server` in `operations.py`:
`{"id", "operation", "arguments"}`. A line of output is an `answer` to a call, a `notice` for the user, or the `end`.
When the input closes, the helper frees what it holds on the server, and ends.
"""

import json
import logging
import os
import re
import sys
import threading
import time
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from operations import Server

# The seconds between two checks that the server is there.
CHECK_INTERVAL = 2.0
# The seconds without an answer after which the user is told.
LONG_WAIT = 300.0
# At the end, the most seconds for the calls under way, and then for freeing what the server holds.
CLOSING_TIME = 15.0


class Output:
    """Keeps standard output for the lines to coevo. Whatever a package prints goes to standard error."""

    def __init__(self) -> None:
        self.file = open(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")  # noqa: SIM115 - open until the end
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        self.lock = threading.Lock()

    def write(self, **line: object) -> None:
        text = json.dumps(line, allow_nan=False, ensure_ascii=False).encode(errors="replace").decode()
        # coevo may have gone.
        with self.lock, suppress(OSError):
            print(text, file=self.file, flush=True)

    def end(self, kind: str, cause: str, hint: str) -> NoReturn:
        self.write(end={"kind": kind, "cause": cause, "hint": hint})
        os._exit(1)


class Notices(logging.Handler):
    """Passes on the SDK's warnings, such as that a job is paused for its bill."""

    def __init__(self, output: Output) -> None:
        super().__init__(logging.WARNING)
        self.output = output

    def emit(self, record: logging.LogRecord) -> None:
        self.output.write(notice=f"the Tinker SDK says: {record.getMessage()}")


class ServerErrors(logging.Handler):
    """Notes the answers with a status of 500 or more, in httpx's log. The SDK asks again, and says nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.latest: str | None = None
        logger = logging.getLogger("httpx")
        logger.setLevel(logging.INFO)
        logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        if match := re.search(r'"HTTP/\S+ (5\d\d)', record.getMessage()):
            self.latest = f"status {match[1]}"

    def take(self) -> str | None:
        latest = self.latest
        self.latest = None
        return latest


class Helper:
    def __init__(self, server: "Server", output: Output, patience: float, timeout: float) -> None:
        self.server = server
        self.output = output
        self.patience = patience
        self.timeout = timeout
        self.pending: set[int] = set()
        # When the helper last had an answer, or had nothing to wait for.
        self.last_answered = time.monotonic()

    def answer(self, id: int, operation: str, arguments: dict[str, Any]) -> None:
        try:
            self.output.write(answer={"id": id, "result": {"Ok": getattr(self.server, operation)(**arguments)}})
        except Exception as error:
            # coevo may try again at once, so it hears of a failure only when the server is there.
            while self.server.why_away():
                time.sleep(CHECK_INTERVAL)
            self.output.write(answer={"id": id, "result": {"Err": self.server.describe(error)}})
        self.last_answered = time.monotonic()
        self.pending.discard(id)

    def watch(self) -> None:
        """Ends the helper if the server stays away, or finishes nothing. The SDK would wait for ever."""
        errors = ServerErrors()
        last_working = time.monotonic()
        while True:
            time.sleep(CHECK_INTERVAL)
            now = time.monotonic()
            error = errors.take()
            if not self.pending:
                self.last_answered = now
            elif reason := self.server.why_away() or error:
                self.wait_for_return(now - max(last_working, self.last_answered), reason)
            else:
                last_working = now
                self.wait_for_answer(now - self.last_answered)

    def wait_for_return(self, waited: float, reason: str) -> None:
        url = self.server.base_url
        if waited > self.patience:
            cause = f"{url} has not worked for {self.patience:g} seconds: {reason}"
            self.output.end(
                "outage", cause, "check the server's log, and restart it with the same database and checkpoints"
            )
        self.output.write(notice=f"{url} does not work ({reason}); waiting up to {self.patience:g} seconds for it")

    def wait_for_answer(self, waited: float) -> None:
        url = self.server.base_url
        if waited > self.timeout:
            cause = f"{url} has finished no request for {self.timeout:g} seconds"
            self.output.end("outage", cause, "check the server's log, or raise the model's `timeout`")
        if waited > LONG_WAIT:
            self.output.write(
                notice=f"{url} is slow; waiting up to {self.timeout:g} seconds for it to finish a request"
            )

    def serve(self) -> None:
        threading.Thread(target=self.watch, daemon=True).start()
        for line in sys.stdin.buffer:
            # A kill may leave half a line.
            if line.endswith(b"\n"):
                call = json.loads(line)
                self.pending.add(call["id"])
                threading.Thread(target=self.answer, kwargs=call, daemon=True).start()
        if not self.server.why_away():
            self.close()

    def close(self) -> None:
        # A state that is being saved is then there for a resume, and a run that is being made can be freed.
        deadline = time.monotonic() + CLOSING_TIME
        while self.pending and time.monotonic() < deadline:
            time.sleep(0.05)
        self.server.close(CLOSING_TIME)


def connect(settings: dict[str, Any], output: Output) -> "Server":
    packages = settings["packages"]
    sys.path.append(packages)
    try:
        # The files beside this one are part of coevo's binary, and so come with the settings.
        for name, source in settings["modules"]:
            sys.modules[name] = ModuleType(name)
            exec(compile(source, f"{name}.py", "exec"), vars(sys.modules[name]))
    except Exception as error:
        hint = f"delete `{packages}`, and it will be installed again"
        output.end("outage", f"the Tinker SDK does not load: {error!r}", hint)
    logging.getLogger("tinker").addHandler(Notices(output))
    server: Server = sys.modules["operations"].Server(settings["base_url"], settings["model"], settings["key"])
    if reason := server.why_away():
        output.end("outage", f"cannot reach {server.base_url}: {reason}", "check the URL, and that the server runs")
    return server


def main() -> None:
    output = Output()
    settings = json.loads(sys.stdin.buffer.readline())
    Helper(connect(settings, output), output, settings["patience"], settings["timeout"]).serve()
    # The SDK's threads would hold up an ordinary exit.
    os._exit(0)


if __name__ == "__main__":
    main()
