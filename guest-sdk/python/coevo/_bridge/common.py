"""What the translators of all three APIs share."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .._values import Invalid, ToolCall

Json = dict[str, Any]

_numbers = itertools.count(1)


@dataclass
class Event:
    """One event of a stream."""

    data: Json | str
    name: str | None = None


def named(kind: str, **fields: object) -> Event:
    """An event that bears its type as its name too."""
    return Event({"type": kind, **fields}, kind)


def new_id(prefix: str) -> str:
    """Frameworks merge messages that share an id. A count also keeps a guest's requests the same in each run."""
    return f"{prefix}{next(_numbers):024}"


def refuse_fields(body: Json, names: Iterable[str]) -> None:
    """Refuses a request that would mean something else without one of these fields."""
    for name in names:
        if body.get(name):
            raise Invalid(f"coevo's bridge does not support `{name}`; leave it out")


def unsupported(what: str, kind: object) -> Invalid:
    return Invalid(f"coevo's bridge does not support {what} of the type `{kind}`; leave it out")


def image_part(url: object, detail: object = None) -> Json:
    return {"type": "image_url", "image_url": {"url": url, "detail": detail}}


def tool_spec(name: object, description: object, schema: object) -> Json:
    return {"name": name, "description": description or "", "parameters": schema or {"type": "object"}}


def read_arguments(text: object) -> object:
    """OpenAI's APIs write a call's arguments as JSON in a string. What is not JSON stays as it is."""
    try:
        arguments = json.loads(text) if isinstance(text, str) else text
        # Python reads `NaN` and `1e999`, which the host does not.
        json.dumps(arguments, allow_nan=False)
    except ValueError:
        return text
    return arguments


def write_arguments(call: ToolCall) -> str:
    return call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
