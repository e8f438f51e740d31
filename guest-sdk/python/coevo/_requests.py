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


def _content(value: object) -> dict[str, Any]:
    """A message's `content`, and its `images` if it has any. `value` is a text, or a list of OpenAI's parts."""
    if not isinstance(value, (list, tuple)):
        return {"content": "" if value is None else text(value, "a message's `content`")}
    content = ""
    images = []
    follows_text = False
    for part in value:
        part = {"type": "text", "text": part} if isinstance(part, str) else _fields(part, "a part of a message")
        kind = part.get("type")
        if kind == "text":
            content += "\n" * follows_text + text(part.get("text"), "a part's `text`")
        elif kind == "image_url":
            images.append({**_image(part.get("image_url")), "position": len(content)})
        else:
            raise Invalid(f"a part of a message has the type `text` or `image_url`, not {kind!r}")
        follows_text = kind == "text"
    return {"content": content, "images": images} if images else {"content": content}


def _image(value: object) -> dict[str, Any]:
    source = {"url": value} if isinstance(value, str) else _fields(value, "an `image_url`")
    image = {"url": text(source.get("url"), "an image's `url`")}
    if source.get("detail") not in (None, "auto"):
        image["detail"] = text(source["detail"], "an image's `detail`")
    return image


def _message(value: object) -> dict[str, Any]:
    message = value.message if isinstance(value, Reply) else _fields(value, "a message")
    answers = message.get("tool_call_id")
    return {
        "role": text(message.get("role"), "a message's `role`"),
        **_content(message.get("content")),
        "tool_calls": [_tool_call(call) for call in message.get("tool_calls") or ()],
        "tool_call_id": None if answers is None else text(answers, "a message's `tool_call_id`"),
    }


def _tool_choice(value: object) -> object:
    if value in (None, "auto", "none", "required"):
        return value
    if isinstance(value, str):
        raise Invalid(f'`tool_choice` is "auto", "none", "required" or {{"name": ...}}, not {value!r}')
    return {"name": text(_fields(value, "`tool_choice`").get("name"), "the `name` in `tool_choice`")}


def _response_format(value: object) -> dict[str, Any] | None:
    wanted = {"type": "text"} if value is None else _fields(value, "`response_format`")
    kind = wanted.get("type")
    if kind == "text":
        return None
    if kind == "json_object":
        return {"type": kind}
    if kind != "json_schema":
        raise Invalid(f"the `type` of `response_format` is `text`, `json_object` or `json_schema`, not {kind!r}")
    # Chat Completions keeps these fields under `json_schema`, and the Responses API does not.
    wanted = _fields(wanted.get("json_schema", wanted), "`json_schema`")
    if not isinstance(wanted.get("schema"), dict):
        raise Invalid("a `response_format` of the type `json_schema` needs a `schema` that is a dictionary")
    name = text(wanted.get("name", "reply"), "a schema's `name`")
    return {"type": kind, "name": name, "schema": wanted["schema"], "strict": bool(wanted.get("strict"))}


def chat(
    prompt: Any,
    *,
    system: object = None,
    model: object = "executor",
    max_tokens: object = None,
    temperature: object = None,
    top_p: object = None,
    stop: Any = None,
    prefill: object = None,
    tools: Any = None,
    tool_choice: object = None,
    response_format: object = None,
) -> dict[str, Any]:
    if isinstance(prompt, str):
        prompt = [{"role": "user", "content": prompt}]
    if hasattr(prompt, "keys") or not hasattr(prompt, "__iter__"):
        raise Invalid(f"a prompt must be a string or a list of messages, not {type(prompt).__name__}")
    messages = [{"role": "system", "content": system}, *prompt] if system else prompt
    extra = {
        "top_p": _number(top_p, "`top_p`"),
        "tool_choice": _tool_choice(tool_choice),
        "response_format": _response_format(response_format),
    }
    return {
        "model": text(model, "`model`"),
        "messages": [_message(message) for message in messages],
        "max_tokens": _count(max_tokens, "`max_tokens`", 32),
        "temperature": _number(temperature, "`temperature`"),
        "stop": [text(one, "each of `stop`") for one in ([stop] if isinstance(stop, str) else stop or ())],
        "prefill": None if prefill is None else text(prefill, "`prefill`"),
        "tools": [_tool_spec(spec) for spec in tools or ()],
        **{name: value for name, value in extra.items() if value is not None},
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


def _query(params: Any) -> list[list[str]]:
    """A list repeats its name, and None leaves it out."""
    query = []
    for name, given in _fields(params or {}, "`params`").items():
        for value in given if isinstance(given, (list, tuple)) else [given]:
            if value is not None:
                written = str(value).lower() if isinstance(value, bool) else str(value)
                query.append([text(name, "a parameter's name"), text(written, "a parameter")])
    return query


def service(
    name: object, path: object, method: object, params: Any, value: object, body: object, headers: Any
) -> dict[str, Any]:
    named = _fields(headers or {}, "`headers`").items()
    sent = {text(header, "a header's name").lower(): text(words, "a header") for header, words in named}
    if value is not None:
        import json

        if body is not None:
            raise Invalid("a request has `json` or `text`, and not both")
        try:
            body = json.dumps(value, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise Invalid(f"`json` is not JSON: {error}") from None
        sent.setdefault("content-type", "application/json")
    return {
        "service": text(name, "a service's name"),
        "method": text(method or ("GET" if body is None else "POST"), "`method`").upper(),
        "path": text(path, "`path`"),
        "query": _query(params),
        "headers": sent,
        "body": None if body is None else text(body, "`text`"),
    }
