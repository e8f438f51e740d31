"""Turns a harness's arguments into the ABI's requests, so that every host gets the same checked values."""

from __future__ import annotations

from ._values import Invalid, Reply, ToolCall

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise Invalid(f"{what} must be a string, not {type(value).__name__}")
    # Half of a surrogate pair is a Python string, but not UTF-8.
    return value if value.isascii() else value.encode(errors="replace").decode()


def _number(value: Any, what: str) -> float | None:
    if value is None:
        return None
    if not hasattr(value, "__float__") or not 0 <= value < 1e300:
        raise Invalid(f"{what} must be a number that is not negative, not {value!r}")
    return float(value)


def _count(value: Any, what: str, bits: int) -> int | None:
    return None if _number(value, what) is None else min(int(value), (1 << bits) - 1)


def _size(value: Any, what: str) -> int | None:
    if isinstance(value, str):
        digits = value.lower().rstrip("kmgib")
        try:
            value = float(digits) * _UNITS[value[len(digits) :].lower()]
        except (KeyError, ValueError):
            raise Invalid(f'{what} must be a number of bytes or a size such as "64MiB", not {value!r}') from None
    return _count(value, what, 64)


def _fields(value: Any, what: str) -> dict[str, Any]:
    """The fields of a dictionary. OpenAI's form keeps some of them under `function`."""
    if not hasattr(value, "keys"):
        raise Invalid(f"{what} must be a dictionary, not {type(value).__name__}")
    inner = value.get("function")
    return {**value, **inner} if isinstance(inner, dict) else dict(value)


def _tool_call(value: object) -> dict[str, Any]:
    call = vars(value) if isinstance(value, ToolCall) else _fields(value, "a tool call")
    return {
        "id": text(call.get("id", ""), "a tool call's `id`"),
        "name": text(call.get("name"), "a tool call's `name`"),
        "arguments": call.get("arguments", {}),
    }


def _tool_spec(value: object) -> dict[str, Any]:
    spec = _fields(value, "a tool")
    return {
        "name": text(spec.get("name"), "a tool's `name`"),
        "description": text(spec.get("description", ""), "a tool's `description`"),
        "parameters": spec.get("parameters", {"type": "object", "properties": {}}),
    }


def _message(value: object) -> dict[str, Any]:
    message = value.message if isinstance(value, Reply) else _fields(value, "a message")
    content, answers = message.get("content"), message.get("tool_call_id")
    return {
        "role": text(message.get("role"), "a message's `role`"),
        "content": "" if content is None else text(content, "a message's `content`"),
        "tool_calls": [_tool_call(call) for call in message.get("tool_calls") or ()],
        "tool_call_id": None if answers is None else text(answers, "a message's `tool_call_id`"),
    }


def chat(
    prompt: Any,
    *,
    system: object = None,
    model: object = "executor",
    max_tokens: object = None,
    temperature: object = None,
    stop: Any = None,
    prefill: object = None,
    tools: Any = None,
) -> dict[str, Any]:
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if hasattr(prompt, "keys") or not hasattr(prompt, "__iter__"):
        raise Invalid(f"a prompt must be a string or a list of messages, not {type(prompt).__name__}")
    messages = [{"role": "system", "content": system}, *prompt] if system else prompt
    return {
        "model": text(model, "`model`"),
        "messages": [_message(message) for message in messages],
        "max_tokens": _count(max_tokens, "`max_tokens`", 32),
        "temperature": _number(temperature, "`temperature`"),
        "stop": [text(one, "each of `stop`") for one in ([stop] if isinstance(stop, str) else stop or ())],
        "prefill": None if prefill is None else text(prefill, "`prefill`"),
        "tools": [_tool_spec(spec) for spec in tools or ()],
    }


def run(source: object, stdin: object, language: object, files: Any, limits: Any) -> dict[str, Any]:
    if isinstance(source, bytes) and language == "wasi":
        import binascii

        source = binascii.b2a_base64(source, newline=False).decode()
    asked = _fields(limits or {}, "`limits`")
    known = {
        "fuel": _count(asked.pop("fuel", None), "`fuel`", 64),
        "memory": _size(asked.pop("memory", None), "`memory`"),
        "seconds": _number(asked.pop("seconds", None), "`seconds`"),
        "output": _size(asked.pop("output", None), "`output`"),
    }
    if asked:
        raise Invalid(f"a solver's limits are {', '.join(known)}; not {', '.join(map(str, asked))}")
    return {
        "source": text(source, "`source`"),
        "language": text(language, "`language`"),
        "stdin": text(stdin, "`stdin`"),
        "files": {text(k, "a path"): text(v, "a file") for k, v in _fields(files or {}, "`files`").items()},
        "limits": known,
    }
