"""The calls that the real host refuses as malformed, so that a `FakeHost` refuses them too."""

from __future__ import annotations

import dataclasses
import json
import re
from typing import Any

from ._values import Invalid, Ran, Reply, Response, ToolCall, Usage


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise Invalid(rule)


def plain(value: Any) -> Any:
    """The JSON form of a value that `json` does not know, as a sandbox writes it."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if isinstance(value, (Reply, Ran, Response, ToolCall, Usage)):
        return vars(value)
    raise TypeError(f"a value of type `{type(value).__name__}` has no JSON form")


def check_json(value: object) -> None:
    try:
        json.dumps(value, allow_nan=False, default=plain)
    except (TypeError, ValueError) as error:
        raise Invalid(f"an argument is not JSON: {error}") from None


def check_chat(request: dict[str, Any]) -> None:
    check_json(request)
    _require(request["messages"], "a chat has a message")
    _require(request["max_tokens"] != 0, "`max_tokens` is 1 or more")
    _require((request["temperature"] or 0) <= 2, "`temperature` is 0 to 2")
    _require(request.get("top_p", 0) <= 1, "`top_p` is 0 to 1")
    _require(len(request["stop"]) <= 16 and all(request["stop"]), "`stop` has at most 16 texts, and none is empty")
    offered = [{"name": tool["name"]} for tool in request["tools"]]
    choices = ["auto", "none", *offered, *(["required"] if offered else [])]
    _require(request.get("tool_choice", "auto") in choices, "`tool_choice` asks for one of `tools`")
    for message in request["messages"]:
        role = message["role"]
        _require(role in ("system", "developer", "user", "assistant", "tool"), f"no message has the role `{role}`")
        for image in message.get("images", []):
            _require(role in ("user", "tool"), "images are in `user` and `tool` messages")
            _require(re.match("data:image/.*;base64,", image["url"]), "an image is a `data:image/TYPE;base64,` URL")


def check_solver(request: dict[str, Any]) -> None:
    paths = request["files"]
    _require(request["language"] in ("python", "wasi"), "a solver's language is `python` or `wasi`")
    _require(len(paths) <= 2000, "a solver has at most 2000 files")
    for path in paths:
        has_plain_names = not {"", ".", ".."} & set(path.split("/")) and not {"\\", "\0"} & set(path)
        _require(has_plain_names, "a solver's paths are relative")
        _require(not any(other.startswith(path + "/") for other in paths), "no file is a folder too")


def check_service_request(request: dict[str, Any]) -> None:
    methods = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
    _require(request["method"] in methods, f"a request's method is one of {', '.join(methods)}")
    _require(request["path"].startswith("/"), "a service's path starts with `/`")
    _require(".." not in request["path"].partition("?")[0].split("/"), "a service's path holds no `..`")
